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
mod reads;
mod scan;
#[cfg(test)]
mod tests;
mod unroll;
mod windows;

pub use layer::{Gate, LACKED_BY_MICRO, Layer, Variant, check_form, summary};
pub use plain::step;

use std::collections::HashSet;

use crate::decision::Decision;
use crate::diagnostic::{Origin, Result};
use crate::ir::{Builder, Copier, Graph, Node, Value};
use crate::operators::While;
use crate::options::RnnForm;
use crate::profile::{LoopStyle, Recurrence};
use crate::prune::prune;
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
    if !graph.nodes.iter().any(|node| node.op.is::<While>()) {
        return Ok(());
    }
    let facts: Vec<_> = graph.inputs.iter().map(|&input| graph.fact(input).clone()).collect();
    let (mut b, inputs) = Builder::default().subgraph(&facts)?;
    let mut copier = Copier::new(graph);
    graph.inputs.iter().zip(inputs).for_each(|(&old, new)| copier.bind(&b, old, new));
    for node in &graph.nodes {
        let Some(While { cond, body }) = node.op.get() else {
            copier.copy(&mut b, node)?;
            continue;
        };
        b.origin = node.origin.clone();
        let initial = copier.values(&mut b, &node.inputs);
        let results = Scan::new(&mut b, cond, body, initial)
            .and_then(|scan| rewrite(&mut b, scan, node, form, findings))
            .map_err(|error| error.at(&node.origin))?;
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
    form: Recurrence,
    findings: &mut Findings,
) -> Result<Vec<Value>> {
    if kind::is_recurrent(&scan) {
        let recognised = cell::recognise(b, &scan, form)
            .and_then(|cell| Ok((cell.layer.summary(b, form)?, cell)));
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
    match unrolls || form.is(RnnForm::Unrolled) {
        true => unroll::emit(b, &scan),
        false => windows::emit(b, &scan, style),
    }
}
