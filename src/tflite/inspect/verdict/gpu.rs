//! LiteRT's WebGPU accelerator, beyond what holds for `CompiledModel`.
//!
//! Many of its faults depend on options and on the values of weights. So only the plain
//! forms of common layers pass, in which `target/gpu/kernels.rs` knows of no fault.

use std::collections::{BTreeSet, HashSet};

use super::{Findings, shapes};
use crate::ir::DType;
use crate::tflite::inspect::node::Node;
use crate::tflite::read::model::{Model, Tensor};

const MAX_RANK: usize = 4;

pub fn judge(model: &Model, mut found: Findings) -> Findings {
    shapes::need_fixed(model, &mut found);
    let mut others = BTreeSet::new();
    for graph in &model.subgraphs {
        let (mut padded, outputs) =
            (HashSet::<usize>::new(), HashSet::<_>::from_iter(&graph.outputs));
        for node in model.nodes_of(graph) {
            let mut operands = node.operator.inputs.iter().flatten();
            let is_padded = operands.clone().any(|x| padded.contains(x));
            if node.builtin() == "PAD" || node.builtin() == "RESHAPE" && is_padded {
                padded.extend(&node.operator.outputs);
            }
            // It may merge the node with the one before, and then not write that output.
            if operands.any(|x| outputs.contains(x)) || !is_plain(model, node, is_padded) {
                others.insert(node.builtin());
            }
        }
    }
    if !others.is_empty() {
        let names = Vec::from_iter(others).join(", ");
        found.doubt(format!("it is not known to get these operators right in this form: {names}"));
    }
    found
}

fn is_plain(model: &Model, node: Node, is_padded: bool) -> bool {
    let (Some(x), Some(y)) = (node.input(0), node.outputs().next()) else { return false };
    let is_real =
        |tensor: &Tensor| tensor.kind.dtype() == DType::F32 && !tensor.shape.contains(&Some(0));
    let others = || node.inputs().skip(1);
    let has_weights = others().all(|weights| weights.is_constant && is_real(weights));
    let has_sizes = others().all(|sizes| sizes.is_constant);
    let is_like_result = |other: &Tensor| !other.is_constant && other.shape == y.shape;
    let is_row = |other: &Tensor| {
        other.is_constant
            && (other.shape.is_empty()
                || y.shape.len() > 1 && other.shape == y.shape[y.shape.len() - 1..])
    };
    // These can leave a NaN beyond the last channel, which a later sum takes in.
    let fills_lanes = y.shape.last().is_some_and(|last| last.is_some_and(|size| size % 4 == 0));
    let has_multiplier = x.shape.last() != y.shape.last() && x.shape.last() != Some(&Some(1));
    let is_one_tap = node.input(1).is_some_and(|filter| match filter.shape[..] {
        [_, Some(1), Some(1), depth] => node.builtin() == "DEPTHWISE_CONV_2D" || depth == Some(1),
        _ => false,
    });
    let fits = match node.builtin() {
        "SQRT" | "RSQRT" | "EXP" | "LOG" | "DIV" if !fills_lanes => false,
        "RELU" | "RELU6" | "RELU_N1_TO_1" | "LOGISTIC" | "TANH" | "HARD_SWISH" | "ELU" | "GELU" => {
            true
        }
        "ABS" | "NEG" | "SQUARE" | "SQRT" | "RSQRT" | "EXP" | "LOG" | "SIN" | "COS" => true,
        "CONV_2D" | "DEPTHWISE_CONV_2D" => has_weights && !(is_one_tap && has_multiplier),
        "FULLY_CONNECTED" => has_weights && x.shape.len() > 1,
        "SOFTMAX" => x.shape.len() > 1,
        "AVERAGE_POOL_2D" | "MAX_POOL_2D" => !is_padded,
        "RESHAPE" | "TRANSPOSE" | "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" => has_sizes,
        "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" => has_sizes,
        "PAD" => x.shape.len() == MAX_RANK && shapes::leaves_first_axis(model, node),
        "CONCATENATION" => others().all(|other| !other.is_constant && is_real(other)),
        "ADD" | "SUB" | "MUL" | "DIV" | "MAXIMUM" | "MINIMUM" => {
            is_like_result(x) && others().all(|other| is_like_result(other) || is_row(other))
        }
        _ => false,
    };
    fits && !x.is_constant && is_real(x) && is_real(y) && node.rank() <= MAX_RANK
}
