//! Faults of runtimes, one file for each: the fault, who has it, and the way around it.

mod conv_without_bias;
mod empty_batch;
mod empty_extreme;
mod empty_product;
mod empty_reverse;
mod empty_scatter;
mod empty_softmax;
mod low_rank_update;
mod old_kernels;
mod own_outputs;
mod resizable_variables;
mod shared_memory;
mod short_window;
mod slice_bounds;
mod transposed_square;

use crate::ir::{Graph, Rewrite};

pub const REWRITES: &[Rewrite] = &[
    short_window::avoid,
    conv_without_bias::avoid,
    empty_extreme::avoid,
    empty_product::avoid,
    empty_reverse::of_an_axis,
    empty_reverse::of_sequences,
    empty_scatter::avoid,
    empty_softmax::avoid,
    low_rank_update::avoid,
    low_rank_update::carry_reshaped,
    old_kernels::sign_of_nan,
    old_kernels::spectrogram_channels,
    old_kernels::split_of_int64,
    resizable_variables::read,
    resizable_variables::assign,
    slice_bounds::avoid,
    transposed_square::avoid,
];

/// Avoids the faults in how the runtime shares memory among tensors. It must run last, because it
/// adds nodes that nothing reads.
pub fn guard_memory(graph: &mut Graph) {
    empty_batch::restore_shapes(graph);
    own_outputs::separate_outputs(graph);
    shared_memory::guard_shared_memory(graph);
}
