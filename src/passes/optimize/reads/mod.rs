//! Computes only the part of a tensor that is read, such as the last token's logits or a cropped image.
//!
//! A walk from the outputs finds that part of each value, by the operators' axis maps. The products and convolutions
//! that shrink by it, and what lies between them and the slice or gather, are then computed on parts.

mod parts;
mod rebuild;
mod span;

use crate::ir::Graph;
use crate::ir::operators::BatchMatMul;
use crate::support::diagnostic::Result;
use span::{Reading, share};

/// The graph must lose so much of its products, to pay for the slices.
const LEAST_SAVED: f64 = 0.02;

/// Says whether anything changed.
pub fn narrow(graph: &mut Graph) -> Result<bool> {
    if !graph.nodes.iter().any(|node| Reading::of(graph, node).is_some()) {
        return Ok(false);
    }
    let mut parts = parts::computed(graph);
    let (mut total, mut saved) = (0.0, 0.0);
    for node in graph.nodes.iter().filter(|node| node.outputs.len() == 1) {
        let (y, work) = (node.outputs[0], graph.work(node).multiply_adds as f64);
        let is_layer = node.op.weights().is_some() || node.op.is::<BatchMatMul>();
        if !is_layer && !node.operands().any(|x| parts.contains_key(&x)) {
            parts.remove(&y);
        }
        let shares = parts
            .get(&y)
            .into_iter()
            .flatten()
            .zip(graph.fact(y).dims())
            .map(|(span, &size)| share(span.as_ref(), size));
        (total, saved) = (total + work, saved + work * (1.0 - shares.product::<f64>()));
    }
    if saved <= LEAST_SAVED * total {
        return Ok(false);
    }
    // A reshape of a part may need a dynamic size that no tensor has any more.
    let Ok(narrowed) = rebuild::on_parts(graph, &parts) else { return Ok(false) };
    *graph = narrowed;
    Ok(true)
}
