//! What a runtime needs, as opposed to what operators mean.
//!
//! - `kernels` says which types and ranks each builtin's kernel takes.
//! - `legalize` writes virtual operators, and those that their kernel does not take, in others.
//! - `quirks` avoids faults: cases that a kernel accepts and then gets wrong.

mod kernels;
mod largest;
mod legalize;
mod quirks;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use crate::ir::{Builder, Graph, Rewrite};
use crate::operators::Refused;
use crate::prune::prune;

pub use largest::LargestSizes;
pub use quirks::guard_memory;

static REWRITES: LazyLock<Vec<Rewrite>> =
    LazyLock::new(|| [legalize::REWRITES, quirks::REWRITES].concat());

/// Leaves only nodes that LiteRT runs rightly, and [`Refused`] ones.
pub fn legalize(graph: &mut Graph) {
    rewrite(graph, &REWRITES);
}

fn rewrite(graph: &mut Graph, rewrites: &'static [Rewrite]) {
    if rewrite_nested(graph, rewrites) {
        prune(graph);
    }
}

/// Says whether anything changed.
fn rewrite_nested(graph: &mut Graph, rewrites: &'static [Rewrite]) -> bool {
    let subgraphs = graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut());
    let inner_changed =
        subgraphs.fold(false, |changed, inner| rewrite_nested(inner, rewrites) | changed);
    let before = (graph.value_count(), graph.nodes.len());
    let (rewritten, failures) = Builder::rewritten(std::mem::take(graph), rewrites);
    *graph = rewritten;
    let changed =
        inner_changed || !failures.is_empty() || before != (graph.value_count(), graph.nodes.len());
    for (index, reason) in failures {
        let node = &graph.nodes[index];
        let reason = Some(reason.within(node.origin.op()).at(&node.origin));
        let results = graph.facts(&node.outputs).iter().map(|result| result.dtype).collect();
        graph.nodes[index].op = Refused { reason, results, must_run: node.has_effect() }.into();
    }
    changed
}
