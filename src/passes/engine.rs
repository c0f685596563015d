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
use crate::support::diagnostic::{Diagnostic, Result};

pub type Filter<'a> = &'a dyn Fn(&Node) -> bool;

/// Offers each node that passes the filter to `rewrites`, also in loops and branches.
pub fn rewrite(graph: &mut Graph, rewrites: &'static [Rewrite], is_offered: Filter) {
    let is_offered = &|_: &Builder, node: &Node| is_offered(node);
    Pass { rewrites, is_optional: false, is_offered, first_error: None }.run(graph);
}

/// Applies `rules` that keep each result's type, shape and value, up to float rounding.
pub fn improve(graph: &mut Graph, rules: &'static [Rewrite]) -> Result<()> {
    // A quantized value is rounded to its own scale, which a rule would lose.
    let is_offered = &|b: &Builder, node: &Node| {
        let mut values = node.operands().chain(node.outputs.iter().copied());
        is_plain(node) && values.all(|value| b.fact(value).quant.is_none())
    };
    let mut pass = Pass { rewrites: rules, is_optional: true, is_offered, first_error: None };
    pass.run(graph);
    pass.first_error.map_or(Ok(()), Err)
}

struct Pass<'a> {
    rewrites: &'static [Rewrite],
    is_optional: bool,
    is_offered: &'a dyn Fn(&Builder, &Node) -> bool,
    first_error: Option<Diagnostic>,
}

impl Pass<'_> {
    fn run(&mut self, graph: &mut Graph) {
        if self.sweep(graph) {
            prune(graph);
        }
    }

    /// Says whether anything changed.
    fn sweep(&mut self, graph: &mut Graph) -> bool {
        let subgraphs = graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut());
        let mut changed = subgraphs.fold(false, |changed, inner| self.sweep(inner) | changed);
        let (mut outputs, value_count) = (graph.outputs.clone(), graph.value_count());
        let (mut b, nodes) =
            Builder::reopen(std::mem::take(graph), self.rewrites, self.is_optional);
        b.count_readers(&nodes, &outputs);
        let mut replaced = Replaced::default();
        for mut node in nodes {
            replaced.translate(&mut node.inputs);
            node.outputs.iter().for_each(|&output| replaced.rename(b.fact_mut(output)));
            let first_added = b.nodes().len();
            let values = self.replacement(&mut b, &mut node);
            b.note_added(first_added);
            changed |= !matches!(values, Ok(None));
            match values {
                Ok(Some(values)) => {
                    b.note_replaced(&node, &values);
                    node.outputs
                        .iter()
                        .zip(values)
                        .for_each(|(&old, new)| replaced.add(&b, old, new));
                }
                Ok(None) | Err(()) => {
                    b.note_kept(&node);
                    b.keep(node);
                }
            }
        }
        replaced.translate(&mut outputs);
        let amended = std::mem::take(&mut b.rewriting.amended);
        *graph = b.finish(outputs);
        measure_amended(graph, &amended);
        changed || graph.value_count() != value_count
    }

    /// What a rewrite gives for the node, or else the results of an equal one.
    fn replacement(&mut self, b: &mut Builder, node: &mut Node) -> Result<Option<Vec<Value>>, ()> {
        let offered = (self.is_offered)(b, node) && self.first_error.is_none();
        match if offered { b.replacement_of(node) } else { Ok(None) } {
            Ok(values) => return Ok(values.or_else(|| b.equal_node(&node.op, &node.inputs))),
            Err(error) if self.is_optional => self.first_error = Some(error),
            Err(reason) => {
                let reason = Some(reason.within(node.origin.op()).at(&node.origin));
                let results = b.facts(&node.outputs).iter().map(|result| result.dtype).collect();
                node.op = Refused { reason, results, must_run: node.has_effect() }.into();
            }
        }
        Err(())
    }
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
