//! Local rewrites that leave fewer or faster operators. They are optional, and know no runtime.
//!
//! Every rule keeps the result's type, shape and value, up to float rounding. Rules add only pure
//! operators and move nothing else, so state and the order of effects stay as they are.

mod activations;
mod arithmetic;
mod dilation;
mod integer_products;
mod layers;
mod layout;
mod normalization;
mod rewriter;
mod sink;
#[cfg(test)]
mod tests;

use crate::ir::{Graph, verify_after};
use crate::passes::prune::prune;
use crate::support::diagnostic::Result;
use rewriter::{Rule, rewrite};

/// Rules that find one function spelled out in many operators. They get a pass of their own,
/// before the others change those spellings.
const RECOGNIZE: &[Rule] = &[
    activations::small_power,
    activations::gated,
    activations::leaky_sum,
    activations::leaky_maximum,
    normalization::l2,
    normalization::softmax,
    normalization::centre_first,
    dilation::dilated_convolution,
    integer_products::as_float,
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
    sink::elementwise,
    sink::along_axes,
];

pub fn optimize(mut graph: Graph) -> Result<Graph> {
    for rules in [RECOGNIZE, MERGE] {
        prune(&mut graph);
        graph = rewrite(graph, rules)?;
        verify_after("a round of rules", &graph);
    }
    prune(&mut graph);
    Ok(graph)
}
