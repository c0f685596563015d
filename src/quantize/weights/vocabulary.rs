//! Finds the weights that give logits over a vocabulary, which get 8 bits where others get 4.
//!
//! No later layer averages their errors out, and of many logits some always err by enough to win.

use std::collections::HashSet;

use super::prepare::matrix;
use crate::ir::operators::{BatchMatMul, EmbeddingLookup, FullyConnected, Gather};
use crate::ir::{Graph, Node, Program, Tensor};
use crate::support::diagnostic::Origin;

/// A last layer that widens to this many units is taken for one, also if no table has as many rows.
const MIN_WORDS: i64 = 1000;

#[derive(Default)]
pub struct Vocabulary(Vec<Tensor>);

impl Vocabulary {
    pub fn of(program: &Program) -> Self {
        let (mut tables, mut layers, mut last) = (Vec::new(), Vec::new(), Vec::new());
        for graph in program.graphs() {
            graph.walk(&mut |graph, node| {
                tables.extend(table(graph, node));
                layers.extend(dense(graph, node));
            });
            add_last_layers(graph, &mut last);
        }
        let gives_logits = |weights: &&Tensor| {
            let [units, inputs] = [0, 1].map(|axis| weights.shape()[axis]);
            units > inputs && units >= MIN_WORDS
                || tables.iter().any(|table| table.shape()[0] == units && units != inputs)
        };
        let is_tied = |table: &&Tensor| layers.iter().any(|weights| are_same(table, weights));
        let tied = tables.iter().copied().filter(is_tied);
        Self(tied.chain(last.into_iter().filter(gives_logits)).cloned().collect())
    }

    /// It goes by the values, so that all readers of a matrix share one copy.
    pub fn has(&self, weights: &Tensor) -> bool {
        self.0.iter().any(|own| are_same(own, weights))
    }

    pub fn readers(&self, program: &Program) -> HashSet<Origin> {
        let mut readers = HashSet::new();
        for graph in program.graphs() {
            graph.walk(&mut |graph, node| {
                if table(graph, node).or(dense(graph, node)).is_some_and(|found| self.has(found)) {
                    readers.insert(node.origin.clone());
                }
            });
        }
        readers
    }
}

/// Weights that cannot be read are reported when they are narrowed.
fn are_same(first: &Tensor, second: &Tensor) -> bool {
    first.shape() == second.shape() && first.has_same_elements(second).unwrap_or(false)
}

fn table<'a>(graph: &'a Graph, node: &Node) -> Option<&'a Tensor> {
    let lookup = (node.op == EmbeddingLookup).then_some(EmbeddingLookup::TABLE);
    let slot = lookup.or((node.op == Gather::ROWS).then_some(Gather::INPUT))?;
    matrix(graph.fact(node.inputs[slot]).tensor())
}

fn dense<'a>(graph: &'a Graph, node: &Node) -> Option<&'a Tensor> {
    let slot = node.op.is::<FullyConnected>().then_some(FullyConnected::WEIGHTS)?;
    matrix(graph.fact(node.inputs[slot]).tensor())
}

/// Adds the weights of the dense layers whose results reach no other layer, except as the integers
/// with which a decoder looks up its next word. Says whether the graph has any layer.
fn add_last_layers<'a>(graph: &'a Graph, last: &mut Vec<&'a Tensor>) -> bool {
    let (mut feeding, mut has_layer) = (HashSet::new(), false);
    for node in graph.nodes.iter().rev() {
        let mut is_layer = node.op.weights().is_some() || node.op.is::<BatchMatMul>();
        node.op.subgraphs().for_each(|inner| is_layer |= add_last_layers(inner, last));
        let feeds = node.outputs.iter().any(|y| feeding.contains(y));
        last.extend(dense(graph, node).filter(|_| !feeds));
        if is_layer || feeds {
            feeding.extend(node.operands().filter(|&x| graph.fact(x).dtype.is_float()));
        }
        has_layer |= is_layer;
    }
    has_layer
}
