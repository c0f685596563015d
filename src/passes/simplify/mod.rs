//! Local rewrites that leave fewer or faster operators.
//!
//! Every rule keeps the result's type, shape and value, up to float rounding. Rules add only pure
//! operators and move nothing else, so state and the order of effects stay as they are.

mod activations;
mod arithmetic;
mod dilation;
mod layers;
mod layout;
mod normalization;
mod rewriter;
mod sink;

use rewriter::{Rule, rewrite};

use super::prune;
use crate::diagnostic::Result;
use crate::ir::Graph;

/// Rules that find one function spelled out in many operators. They get a pass of their own,
/// before the others change those spellings.
const RECOGNIZE: &[Rule] = &[
    activations::gated,
    activations::leaky_sum,
    activations::leaky_maximum,
    normalization::l2,
    normalization::softmax,
    normalization::centre_first,
    dilation::dilated_convolution,
];

const MERGE: &[Rule] = &[
    layers::scale_or_shift,
    layers::distant_scale,
    layers::clip,
    layers::same_padding,
    layers::scaled_input,
    layout::reshapes,
    layout::flattened_input,
    layout::kept_dims,
    layout::transposes,
    layout::transposed_operand,
    layout::transposed_square,
    sink::elementwise,
    sink::along_axes,
];

pub fn simplify(mut graph: Graph) -> Result<Graph> {
    for rules in [RECOGNIZE, MERGE] {
        prune(&mut graph);
        graph = rewrite(graph, rules)?;
    }
    prune(&mut graph);
    Ok(graph)
}
