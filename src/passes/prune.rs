//! Removes what no output and no side effect needs: nodes, loop variables, and the inputs and
//! results of branches.

use crate::ir::operators::{If, While};
use crate::ir::{Graph, Node, Value};

pub fn prune(graph: &mut Graph) {
    prune_to_live(graph);
}

/// Returns, for each input, whether it is still used.
fn prune_to_live(graph: &mut Graph) -> Vec<bool> {
    let mut live = vec![false; graph.value_count()];
    graph.outputs.iter().for_each(|output| live[output.index()] = true);
    let mut kept = Vec::with_capacity(graph.nodes.len());
    for mut node in std::mem::take(&mut graph.nodes).into_iter().rev() {
        let used = flags(&live, &node.outputs);
        if used.contains(&true) || node.has_effect() {
            narrow(&mut node, &used);
            node.operands().for_each(|input| live[input.index()] = true);
            kept.push(node);
        }
    }
    kept.reverse();
    graph.nodes = kept;
    flags(&live, &graph.inputs)
}

/// Drops the operands and results of a control-flow node that its `used` results do not need.
fn narrow(node: &mut Node, used: &[bool]) {
    if let Some(If { then, otherwise }) = node.op.get_mut() {
        let [in_then, in_otherwise] = [&mut *then, &mut *otherwise].map(|branch| {
            retain(&mut branch.outputs, used);
            prune_to_live(branch)
        });
        let mut needed: Vec<bool> = in_then.iter().zip(in_otherwise).map(|(a, b)| a | b).collect();
        retain(&mut then.inputs, &needed);
        retain(&mut otherwise.inputs, &needed);
        needed.insert(0, true);
        retain(&mut node.inputs, &needed);
        retain(&mut node.outputs, used);
    } else if let Some(While { cond, body }) = node.op.get_mut() {
        let in_cond = prune_to_live(cond);
        let needed = carried(body, used.iter().zip(in_cond).map(|(a, b)| a | b).collect());
        retain(&mut body.outputs, &needed);
        prune_to_live(body);
        for values in [&mut cond.inputs, &mut body.inputs, &mut node.inputs, &mut node.outputs] {
            retain(values, &needed);
        }
    }
}

/// Extends the `needed` loop variables by those that their next values and the effects depend on.
fn carried(body: &Graph, mut needed: Vec<bool>) -> Vec<bool> {
    let producers = body.producers();
    let mut variable_of = vec![None; body.value_count()];
    body.inputs
        .iter()
        .enumerate()
        .for_each(|(slot, input)| variable_of[input.index()] = Some(slot));
    let effects = body.nodes.iter().filter(|node| node.has_effect()).flat_map(Node::operands);
    let roots =
        body.outputs.iter().zip(&needed).filter_map(|(&next, needed)| needed.then_some(next));
    let mut pending: Vec<Value> = roots.chain(effects).collect();
    let mut seen = vec![false; body.value_count()];
    while let Some(value) = pending.pop() {
        if std::mem::replace(&mut seen[value.index()], true) {
            continue;
        }
        if let Some(slot) = variable_of[value.index()] {
            needed[slot] = true;
            pending.push(body.outputs[slot]);
        }
        pending
            .extend(producers[value.index()].into_iter().flat_map(|at| body.nodes[at].operands()));
    }
    needed
}

fn flags(live: &[bool], values: &[Value]) -> Vec<bool> {
    values.iter().map(|value| live[value.index()]).collect()
}

fn retain(values: &mut Vec<Value>, keep: &[bool]) {
    let mut keep = keep.iter();
    values.retain(|_| keep.next() == Some(&true));
}
