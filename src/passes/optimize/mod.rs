//! Local rewrites that leave fewer or faster operators. They are optional, and know no runtime.
//!
//! Every rule keeps the result's type, shape and value, up to float rounding. Rules add only pure
//! operators and move nothing else, so state and the order of effects stay as they are.

mod axis_order;
mod caches;
mod layers;
mod layout;
mod reads;
mod repeats;
mod sink;

use super::canonicalize::named_clip;
use super::engine::improve;
use super::prune::prune;
use crate::ir::{Graph, Rewrite};
use crate::support::diagnostic::Result;

const RULES: &[Rewrite] = &[
    layers::scale_or_shift,
    layers::distant_scale,
    layers::activation,
    // Two clips may meet once a reshape between them has moved.
    named_clip,
    layers::picked_channels,
    layers::same_padding,
    layers::scaled_input,
    layout::reshapes,
    layout::flattened_input,
    layout::kept_dims,
    layout::transposes,
    layout::transposed_operand,
    sink::elementwise,
    sink::along_axes,
    repeats::grouped_product,
    caches::stacked_updates,
];

/// These change operators that the rules above look for, so they come once those are done.
const LAST_RULES: &[Rewrite] = &[repeats::pointwise_first, caches::low_rank_update];

/// In their place for XNNPACK in float32, where larger weights cost little and each reshape is a copy.
const LAST_RULES_FOR_XNNPACK: &[Rewrite] =
    &[repeats::pointwise_first, repeats::sub_pixel, caches::gathered_layer];

/// For a graph that has been optimized.
pub fn finish(graph: &mut Graph, is_for_xnnpack: bool) -> Result<()> {
    improve(graph, if is_for_xnnpack { LAST_RULES_FOR_XNNPACK } else { LAST_RULES })?;
    graph.renumber();
    Ok(())
}

pub fn optimize(mut graph: Graph) -> Result<Graph> {
    prune(&mut graph);
    improve(&mut graph, RULES)?;
    if axis_order::assign(&mut graph)? | reads::narrow(&mut graph)? {
        improve(&mut graph, RULES)?;
    }
    graph.renumber();
    Ok(graph)
}
