//! Loops, and the recurrent layers among them.
//!
//! Each loop is first read as a [`Scan`]. If its step computes an LSTM or a simple RNN cell, it
//! becomes a [`Layer`], which is where annotated functions and op hints arrive too. Any other loop
//! is written again in a faster form, or unrolled.

mod affine;
mod cell;
mod counter;

mod layer;
mod reads;
mod scan;
#[cfg(test)]
mod tests;
mod unroll;
mod windows;

pub use layer::{Gate, Layer, check_form, summary};

use crate::decision::Decision;
use crate::diagnostic::Result;
use crate::ir::{Builder, Copier, Graph, Node, Value};
use crate::operators::While;
use crate::options::RnnForm;
use crate::prune::prune;
use scan::Scan;

pub fn rewrite_loops(
    graph: &mut Graph,
    form: RnnForm,
    decisions: &mut Vec<Decision>,
) -> Result<()> {
    for inner in graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut()) {
        rewrite_loops(inner, form, decisions)?;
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
            .and_then(|scan| rewrite(&mut b, scan, node, form, decisions))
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
    form: RnnForm,
    decisions: &mut Vec<Decision>,
) -> Result<Vec<Value>> {
    if cell::is_recurrent(&scan) {
        let recognised = cell::recognise(b, &scan, form);
        let outcome =
            recognised.as_ref().map(|cell| cell.layer.summary(form)).map_err(Clone::clone);
        decisions.push(Decision::on_layer(&node.origin, "", outcome));
        if let Ok(cell) = recognised {
            return cell.emit(b, &scan, form);
        }
    }
    scan.hoist_projections(b)?;
    match form {
        RnnForm::Unrolled => unroll::emit(b, &scan),
        _ => windows::emit(b, &scan),
    }
}
