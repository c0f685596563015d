//! Runs rewrites over a graph and its subgraphs.

use crate::ir::operators::Refused;
use crate::ir::{Builder, Graph, Node, Rewrite};
use crate::passes::prune::prune;

pub type Filter<'a> = &'a dyn Fn(&Node) -> bool;

/// Offers each node that passes the filter to `rewrites`, also in loops and branches.
pub fn rewrite(graph: &mut Graph, rewrites: &'static [Rewrite], is_offered: Filter) {
    if rewrite_nested(graph, rewrites, is_offered) {
        prune(graph);
    }
}

/// Says whether anything changed.
fn rewrite_nested(graph: &mut Graph, rewrites: &'static [Rewrite], is_offered: Filter) -> bool {
    let subgraphs = graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut());
    let inner_changed = subgraphs
        .fold(false, |changed, inner| rewrite_nested(inner, rewrites, is_offered) | changed);
    let before = (graph.value_count(), graph.nodes.len());
    let (rewritten, failures) = Builder::rewritten(std::mem::take(graph), rewrites, is_offered);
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
