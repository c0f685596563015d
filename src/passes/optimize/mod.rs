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
use super::engine::{improve, improve_where};
use super::prune::prune;
use crate::ir::{Graph, Rewrite};
use crate::support::diagnostic::Result;

pub use caches::{low_rank_update, stacked_updates};
pub use repeats::{pointwise_first, sub_pixel};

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
    layout::scaled_operand,
    sink::elementwise,
    sink::along_axes,
    repeats::grouped_product,
    repeats::broadcast_operand,
    caches::stacked_updates,
];

/// Gives an optimized graph the forms that one runtime is faster with. They come last, because they hide what
/// the rules above look for.
pub fn finish(graph: &mut Graph, forms: &'static [Rewrite]) -> Result<()> {
    improve_where(graph, forms, |node| node.op.is_pure() && !node.outputs.is_empty())?;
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
