//! Loops, and the recurrent layers among them.
//!
//! Each loop is first read as a [`Scan`]. If its step computes an LSTM or a simple RNN cell, it
//! becomes a [`Layer`], which is where annotated functions and op hints arrive too. Any other loop
//! is written again in a faster form, or unrolled.

mod affine;
mod cell;
mod counter;
mod kind;
mod layer;
mod plain;
mod queues;
mod reads;
mod scan;
mod stepped;
#[cfg(test)]
mod tests;
mod unroll;
mod windows;

pub use layer::{Gate, LACKED_BY_MICRO, Layer, Variant, check_form, summary};
pub use plain::step;
pub use stepped::Stepped;

use std::collections::HashSet;

use crate::backends::LoopStyle;
use crate::fuse::decision::Decision;
use crate::ir::operators::{Lstm, Recurrent, Steps, While};
use crate::ir::rule::need;
use crate::ir::{Builder, Copier, Graph, Node, Op, Value};
use crate::options::RnnForm;
use crate::options::profile::Recurrence;
use crate::passes::prune::prune;
use crate::support::diagnostic::{Origin, Result};
use scan::Scan;

/// What rewriting the loops has shown.
#[derive(Default)]
pub struct Findings {
    pub decisions: Vec<Decision>,
    /// The nodes of the recurrent cells that were not fused.
    pub steps: HashSet<Origin>,
}

pub fn rewrite_loops(graph: &mut Graph, form: Recurrence, findings: &mut Findings) -> Result<()> {
    for inner in graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut()) {
        rewrite_loops(inner, form, findings)?;
    }
    if form.fuses_only_from_zeros() {
        replace(graph, Op::is::<Recurrent<Lstm>>, |b, node, operands, are_read| {
            let Some(Recurrent { kernel: lstm @ Lstm { .. }, .. }) = node.op.get() else {
                return Ok(None);
            };
            let time_major = lstm.steps == Steps::TimeMajor;
            let layer = Layer {
                quants: None,
                operands,
                time_major,
                activation: lstm.activation,
                cell_clip: lstm.cell_clip,
            };
            let declined = need!(layer.check_state(b, form, are_read[2]).err());
            findings.decisions.push(Decision::on_layer(&node.origin, "", Err(declined)));
            let outputs = layer.emit_loop(b, form)?;
            Ok(Some([vec![outputs.sequence], outputs.states].concat()))
        })?;
    }
    replace(graph, Op::is::<While>, |b, node, initial, are_read| {
        let While { cond, body } = need!(node.op.get());
        let mut scan = Scan::new(b, cond, body, initial)?;
        scan.reads = reads::find(b, &scan)?;
        rewrite(b, scan, node, are_read, form, findings).map(Some)
    })
}

/// Copies a graph, with what `replacement` gives for the nodes that are chosen. It gets a node's
/// operands in the new graph, and whether each of its results is read.
fn replace(
    graph: &mut Graph,
    is_chosen: fn(&Op) -> bool,
    mut replacement: impl FnMut(&mut Builder, &Node, Vec<Value>, &[bool]) -> Result<Option<Vec<Value>>>,
) -> Result<()> {
    if !graph.nodes.iter().any(|node| is_chosen(&node.op)) {
        return Ok(());
    }
    let ((mut b, mut copier), uses) = (Copier::with_inputs(graph)?, graph.use_counts());
    for node in &graph.nodes {
        let mut results = None;
        if is_chosen(&node.op) {
            b.origin = node.origin.clone();
            let operands = copier.values(&mut b, &node.inputs);
            let are_read = Vec::from_iter(node.outputs.iter().map(|y| uses[y.index()] > 0));
            results = replacement(&mut b, node, operands, &are_read)
                .map_err(|error| error.at(&node.origin))?;
        }
        let Some(results) = results else {
            copier.copy(&mut b, node)?;
            continue;
        };
        node.outputs.iter().zip(results).for_each(|(&old, new)| copier.bind(&b, old, new));
    }
    let outputs = copier.values(&mut b, &graph.outputs);
    *graph = b.finish(outputs);
    prune(graph);
    Ok(())
}

fn rewrite(
    b: &mut Builder,
    mut scan: Scan,
    node: &Node,
    are_read: &[bool],
    form: Recurrence,
    findings: &mut Findings,
) -> Result<Vec<Value>> {
    if kind::is_recurrent(&scan) {
        let recognised = cell::recognise(b, &scan, form).and_then(|cell| {
            let fused = cell.layer.summary(b, form)?;
            cell.layer.check_state(b, form, cell.gives_cell_state(are_read))?;
            Ok((fused, cell))
        });
        let outcome = recognised.as_ref().map(|(fused, _)| fused.clone()).map_err(Clone::clone);
        if outcome.is_ok() || kind::is_layer(&scan) {
            findings.decisions.push(Decision::on_layer(&node.origin, "", outcome));
        }
        if let Ok((_, cell)) = recognised {
            return cell.emit(b, &scan, form);
        }
        findings.steps.extend(scan.step.nodes.iter().chain([node]).map(|node| node.origin.clone()));
    }
    let style = form.target.profile().loops;
    if style != LoopStyle::Small {
        scan.hoist_projections(b)?;
    }
    let unrolls =
        style == LoopStyle::Unrolled && !form.is(RnnForm::Loop) && unroll::is_short(b, &scan);
    let is_small = style == LoopStyle::Small;
    match queues::length(b, &scan) {
        _ if unrolls || form.is(RnnForm::Unrolled) => unroll::emit(b, &scan),
        // A streaming layer takes one step in each call.
        Some(1) if form.asked.is_none() && (is_small || form.bits.is_some()) => {
            unroll::emit(b, &scan)
        }
        Some(length) if is_small => queues::emit(b, &scan, length),
        _ => windows::emit(b, &scan, style),
    }
}
