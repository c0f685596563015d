//! The last changes to a program that the accelerator may get.

use super::nodes::fault;
use super::{lanes, merges};
use crate::backends::common::on_cpu::{delegated_subgraphs_mut, move_to_cpu};
use crate::ir::operators::Attention;
use crate::ir::{Graph, Program};
use crate::support::diagnostic::Result;

/// Avoids the faults that no rewrite of one node could. It adds nodes that nothing reads.
pub fn guard(program: &mut Program, is_for_gpu: bool) -> Result<()> {
    let (entries, has_initializer) = (program.entries.len(), program.initializer.is_some());
    let mut graphs = program.graphs_mut().enumerate();
    graphs
        .try_for_each(|(at, graph)| guard_graph(graph, has_initializer && at < entries, is_for_gpu))
}

fn guard_graph(graph: &mut Graph, starts_on_cpu: bool, is_for_gpu: bool) -> Result<()> {
    for inner in graph.nodes.iter_mut().flat_map(delegated_subgraphs_mut) {
        guard_graph(inner, false, is_for_gpu)?;
    }
    let mut reasons = lanes::clear(graph, is_for_gpu);
    for (node, reason) in graph.nodes.iter().zip(&mut reasons) {
        // XNNPACK would lose its fast kernel for attention.
        if fault(graph, node).is_some() && !node.op.is::<Attention>() {
            *reason = Some("its kernel gets this form wrong");
        }
    }
    move_to_cpu(graph, &reasons)?;
    merges::keep_apart(graph, starts_on_cpu, is_for_gpu);
    Ok(())
}
