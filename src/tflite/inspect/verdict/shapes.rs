//! For the targets that take each shape as the file declares it, with 1 for a free size.

use super::Findings;
use crate::tflite::inspect::node::Node;
use crate::tflite::read::model::{Model, Tensor};

pub fn need_fixed(model: &Model, found: &mut Findings) {
    let first = &model.subgraphs[0];
    let has_free_batch = first.inputs.iter().any(|&input| first.tensors[input].has_free_size());
    let mut sizes = model.tensors().flat_map(|x| x.shape.iter().skip(has_free_batch.into()));
    if sizes.any(Option::is_none) || !model.nodes().all(|node| keeps_batch(model, node)) {
        found.doubt("it needs fixed shapes, and some sizes other than the batch are free");
    }
    // TensorFlow gives an LSTM's intermediates no elements, and those do not count.
    let inputs = first.inputs.iter().map(|&input| &first.tensors[input]);
    let mut used = model.nodes().flat_map(|node| node.inputs().chain(node.outputs())).chain(inputs);
    if used.any(|tensor| !tensor.is_constant && tensor.shape.contains(&Some(0))) {
        found.doubt("it may not take an empty tensor");
    }
}

/// Whether a free first size of its results is still that of the batch.
fn keeps_batch(model: &Model, node: Node) -> bool {
    if !node.outputs().any(Tensor::has_free_size) {
        return true;
    }
    match node.builtin() {
        "RESHAPE" | "SPLIT" | "SPLIT_V" => count(node.data()) == count(node.outputs()),
        "CONCATENATION" => count(node.inputs()) == count(node.outputs()),
        "PAD" | "PADV2" | "MIRROR_PAD" => leaves_first_axis(model, node),
        "SLICE" | "STRIDED_SLICE" | "TILE" | "IF" | "WHILE" => false,
        "SPACE_TO_BATCH_ND" | "BATCH_TO_SPACE_ND" => false,
        _ => true,
    }
}

fn count<'m, 'a: 'm>(tensors: impl IntoIterator<Item = &'m Tensor<'a>>) -> i64 {
    let elements =
        |tensor: &Tensor| tensor.shape.iter().flatten().copied().fold(1, i64::saturating_mul);
    tensors.into_iter().map(elements).fold(0, i64::saturating_add)
}

/// Whether a pad's first two widths are 0.
pub fn leaves_first_axis(model: &Model, pad: Node) -> bool {
    let widths = pad.input(1).and_then(|widths| model.short_list(widths));
    widths.is_some_and(|widths| widths.starts_with(&[0, 0]))
}
