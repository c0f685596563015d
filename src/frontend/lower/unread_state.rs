//! Removes the writes to variables on which no output depends. Keras 3 advances the seed of each
//! recurrent dropout on every call, also in inference, where nothing uses it.

use std::collections::{HashMap, HashSet};

use crate::ir::operators::{AssignVariable, VarHandle};
use crate::ir::source::Name;
use crate::ir::{EntryPoint, Graph, Node, Value};
use crate::passes::prune::prune;

pub fn drop_unread_state(entries: &mut [EntryPoint]) {
    let written: Vec<Vec<Option<Name>>> = entries.iter().map(|e| written_by(&e.graph)).collect();
    if written.iter().flatten().all(Option::is_none) {
        return;
    }
    let observed = observed(entries, &written);
    for (EntryPoint { graph, .. }, written) in entries.iter_mut().zip(written) {
        let mut written = written.into_iter();
        graph.nodes.retain(|_| written.next().flatten().is_none_or(|v| observed.contains(&v)));
        prune(graph);
    }
}

fn variable(handle: &Node) -> Option<Name> {
    handle.op.get().map(|VarHandle { name }| name.clone())
}

/// For each node, the variable that it assigns.
fn written_by(graph: &Graph) -> Vec<Option<Name>> {
    let producers = graph.producers();
    let assigned = |node: &Node| {
        let handle = node.inputs.first().filter(|_| node.op.is::<AssignVariable>())?;
        variable(&graph.nodes[producers[handle.index()]?])
    };
    graph.nodes.iter().map(assigned).collect()
}

/// The variables that reach an output or another effect. Any use in a subgraph counts as one.
fn observed(entries: &[EntryPoint], written: &[Vec<Option<Name>>]) -> HashSet<Name> {
    let producers: Vec<_> = entries.iter().map(|entry| entry.graph.producers()).collect();
    let source = |entry: usize, value: Value| Some((entry, producers[entry][value.index()]?));
    // Nodes, by their entry and their place in it.
    let mut pending: Vec<(usize, usize)> = Vec::new();
    let mut writes: HashMap<&Name, Vec<(usize, usize)>> = HashMap::new();
    for (entry, EntryPoint { graph, .. }) in entries.iter().enumerate() {
        pending.extend(graph.outputs.iter().filter_map(|&output| source(entry, output)));
        for (at, node) in graph.nodes.iter().enumerate() {
            match &written[entry][at] {
                Some(name) => writes.entry(name).or_default().push((entry, at)),
                None => pending.extend(node.has_effect().then_some((entry, at))),
            }
        }
    }
    let (mut observed, mut seen) = (HashSet::new(), HashSet::new());
    while let Some((entry, at)) = pending.pop() {
        if !seen.insert((entry, at)) {
            continue;
        }
        let node = &entries[entry].graph.nodes[at];
        pending.extend(node.operands().filter_map(|operand| source(entry, operand)));
        let mut used = Vec::from_iter(variable(node));
        for inner in node.op.subgraphs() {
            inner.walk(&mut |_, node| used.extend(variable(node)));
        }
        for name in used {
            pending.extend(writes.remove(&name).unwrap_or_default());
            observed.insert(name);
        }
    }
    observed
}
