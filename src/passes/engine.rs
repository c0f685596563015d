//! Builds a graph again front to back, and offers each node to a list of [`Rewrite`]s on the way.
//!
//! Rewrites look at the new graph, so they see the results of earlier ones. They never delete: what they
//! bypass is left for pruning. Nodes that stay are moved, not copied, and each is visited once.
//!
//! | | [`rewrite`], for what a target needs | [`improve`], for what is optional |
//! |---|---|---|
//! | Offers | The nodes that pass a filter | Pure, unquantized nodes with one result |
//! | Offers again | Each node that a rewrite adds | Only what it adds with [`Builder::emit`] |
//! | An error | Makes the node a [`Refused`] one | Ends the pass |

use std::collections::HashMap;

use super::prune::prune;
use super::readers::{Readers, is_plain};
use crate::ir::operators::{Refused, ShapeOf};
use crate::ir::{Builder, Dim, Fact, Graph, Node, Rewrite, Value};
use crate::support::diagnostic::Result;

pub type Filter<'a> = &'a dyn Fn(&Node) -> bool;

/// Gives what stands for the results of a node, or `None` to keep it. `S` is a state for each graph.
type Step<'a, S> = &'a mut dyn FnMut(&mut Builder, &mut S, &mut Node) -> Option<Vec<Value>>;

/// Offers each node that passes the filter to `rewrites`, also in loops and branches.
pub fn rewrite(graph: &mut Graph, rewrites: &'static [Rewrite], is_offered: Filter) {
    run(graph, rewrites, false, &mut |b, (), node| {
        offer(b, node, is_offered(node)).unwrap_or_else(|reason| {
            let reason = Some(reason.within(node.origin.op()).at(&node.origin));
            let results = b.facts(&node.outputs).iter().map(|result| result.dtype).collect();
            node.op = Refused { reason, results, must_run: node.has_effect() }.into();
            None
        })
    });
}

/// Applies `rules` that keep each result's type, shape and value, up to float rounding.
pub fn improve(graph: &mut Graph, rules: &'static [Rewrite]) -> Result<()> {
    improve_where(graph, rules, is_plain)
}

/// Likewise for the nodes that pass a filter.
pub fn improve_where(
    graph: &mut Graph,
    rules: &'static [Rewrite],
    takes: fn(&Node) -> bool,
) -> Result<()> {
    let mut outcome = Ok(());
    run(graph, rules, true, &mut |b, (), node| {
        // A quantized value is rounded to its own scale, which a rule would lose.
        let mut values = node.operands().chain(node.outputs.iter().copied());
        let is_offered =
            outcome.is_ok() && takes(node) && values.all(|x| b.fact(x).quant.is_none());
        offer(b, node, is_offered).map_err(|error| outcome = Err(error)).ok()?
    });
    outcome
}

/// Hands each node of a finished graph to `step`, which adds nodes with [`Builder::keep`]. Nothing is folded
/// or merged, because nodes that look equal may differ in their quantization parameters.
pub fn edit<S: Default>(graph: &mut Graph, step: Step<S>) {
    run(graph, &[], false, step);
}

/// What a rewrite gives for the node, or else the results of an equal one.
fn offer(b: &mut Builder, node: &Node, is_offered: bool) -> Result<Option<Vec<Value>>> {
    let values = if is_offered { b.replacement_of(node)? } else { None };
    Ok(values.or_else(|| b.equal_node(&node.op, &node.inputs)))
}

fn run<S: Default>(
    graph: &mut Graph,
    rewrites: &'static [Rewrite],
    are_optional: bool,
    step: Step<S>,
) {
    if sweep(graph, rewrites, are_optional, step) {
        prune(graph);
    }
}

/// Says whether anything changed.
fn sweep<S: Default>(
    graph: &mut Graph,
    rewrites: &'static [Rewrite],
    are_optional: bool,
    step: Step<S>,
) -> bool {
    let mut changed = false;
    for inner in graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut()) {
        changed |= sweep(inner, rewrites, are_optional, step);
    }
    let (mut outputs, value_count) = (graph.outputs.clone(), graph.value_count());
    let (mut b, nodes) = Builder::reopen(std::mem::take(graph), rewrites, are_optional);
    b.count_readers(&nodes, &outputs);
    let (mut replaced, mut state) = (Replaced::default(), S::default());
    for mut node in nodes {
        replaced.translate(&mut node.inputs);
        node.outputs.iter().for_each(|&output| replaced.rename(b.fact_mut(output)));
        let first_added = b.node_count();
        let values = step(&mut b, &mut state, &mut node);
        b.note_added(first_added);
        let Some(values) = values else {
            b.note_kept(&node);
            b.keep(node);
            continue;
        };
        changed = true;
        b.note_replaced(&node, &values);
        node.outputs.iter().zip(values).for_each(|(&old, new)| replaced.add(&b, old, new));
    }
    replaced.translate(&mut outputs);
    let amended = std::mem::take(&mut b.rewriting.amended);
    *graph = b.finish(outputs);
    measure_amended(graph, &amended);
    changed || graph.value_count() != value_count
}

/// What stands for the results of the replaced nodes, and for the symbols that only they had.
#[derive(Default)]
struct Replaced {
    values: HashMap<Value, Value>,
    symbols: HashMap<u64, Dim>,
}

impl Replaced {
    fn add(&mut self, b: &Builder, old: Value, new: Value) {
        self.values.insert(old, new);
        for (&before, &after) in b.fact(old).dims().iter().zip(b.fact(new).dims()) {
            if let (Dim::Symbol(symbol), None) = (before, b.symbol_axis(before)) {
                self.symbols.entry(symbol).or_insert(after);
            }
        }
    }

    fn translate(&self, values: &mut [Value]) {
        values.iter_mut().for_each(|value| *value = *self.values.get(value).unwrap_or(value));
    }

    fn rename(&self, fact: &mut Fact) {
        for dim in fact.sizes_mut() {
            if let Dim::Symbol(symbol) = dim {
                *dim = self.symbols.get(symbol).copied().unwrap_or(*dim);
            }
        }
    }
}

/// Moves each amended node up to its original, and has SHAPE measure it instead, so that no layer
/// runs a second time just for its shape.
fn measure_amended(graph: &mut Graph, amended: &[[Value; 2]]) {
    if amended.is_empty() {
        return;
    }
    let mut places = graph.producers();
    let mut latest = HashMap::new();
    for [before, after] in amended {
        places[after.index()] = places[after.index()].min(places[before.index()]);
    }
    for [before, after] in amended.iter().rev() {
        latest.insert(*before, *latest.get(after).unwrap_or(after));
    }
    let mut nodes: Vec<(usize, Node)> = graph.nodes.drain(..).enumerate().collect();
    for (place, node) in &mut nodes {
        *place = node.outputs.first().and_then(|output| places[output.index()]).unwrap_or(*place);
        if node.op == ShapeOf {
            node.inputs[0] = *latest.get(&node.inputs[0]).unwrap_or(&node.inputs[0]);
        }
    }
    nodes.sort_by_key(|(place, _)| *place);
    graph.nodes.extend(nodes.into_iter().map(|(_, node)| node));
}
