//! `--input-shape` with another batch size for a file that fixes it at 1.
//!
//! Such a file has the size folded into its constants, so to infer the shapes again is not enough. Each
//! tensor that depends on the input must have had a first axis of 1, and lowering checks that it now has
//! the batch there and is otherwise unchanged. Then no operator mixes the rows of the batch.

use crate::frontend::lower::tflite::{BATCHED, FIXED_BATCH, OPERATOR};
use crate::ir::operators::{Custom, ShapeOf};
use crate::ir::source::{Attr, Edge, Function, Module, Writer};
use crate::ir::{Dim, Op};
use crate::options::Options;
use crate::support::diagnostic::{Result, error};

pub fn resize(module: &mut Module, options: &Options) -> Result<()> {
    let is_wanted = |key| options.signatures.is_empty() || options.signatures.contains(key);
    for signature in module.signatures.iter().filter(|signature| is_wanted(&signature.key)) {
        let Some(function) = module.functions.get_mut(&signature.function) else { continue };
        let mut batches = Vec::new();
        for (name, param) in signature.inputs.iter().zip(&mut function.params) {
            let asked = options.input_shapes.get(name).and_then(|sizes| *sizes.first()?);
            batches.push(match (asked, param.shape.as_deref_mut()) {
                (Some(batch @ 2..), Some([first @ Dim::Fixed(1), ..])) => {
                    *first = Dim::Fixed(batch);
                    Some(batch)
                }
                _ => None,
            });
        }
        if batches.iter().any(Option::is_some) {
            mark(function, &batches)?;
            module.container.iter_mut().for_each(|container| container.writer = Writer::Other);
        }
    }
    Ok(())
}

/// `of_params` has the new batch size of each parameter that gets one.
fn mark(function: &mut Function, of_params: &[Option<i64>]) -> Result<()> {
    let Some(mut body) = function.body.take() else { return Ok(()) };
    let mut of_nodes: Vec<Option<i64>> = Vec::new();
    for node in &mut body.nodes {
        let op = node.attrs.get::<&Op>(OPERATOR).ok();
        let batch = node.inputs.iter().find_map(|edge| match *edge {
            Edge::Param(index) => of_params[index],
            Edge::Result { node, .. } => of_nodes[node],
        });
        let batch = batch.filter(|_| op.is_none_or(|op| *op != ShapeOf));
        of_nodes.push(batch);
        let Some(batch) = batch else { continue };
        let has_rows =
            node.results.iter().all(|result| result.dims().first() == Some(&Dim::Fixed(1)));
        if !has_rows || op.map_or(&*node.op != "Identity", Op::is::<Custom>) {
            let error = error!(UnsupportedUse, "{}: {}", node.op, FIXED_BATCH);
            return Err(error.at(&node.origin(function)));
        }
        node.results
            .iter_mut()
            .flat_map(|result| &mut result.shape)
            .for_each(|shape| shape[0] = Dim::Fixed(batch));
        node.attrs.set(BATCHED, Attr::Bool(true));
    }
    function.body = Some(body);
    Ok(())
}
