//! Faults of runtimes, one file for each: the fault, who has it, and the way around it.

mod conv_without_bias;
mod empty_batch;
mod empty_broadcast;
mod empty_extreme;
mod empty_filter;
mod empty_pad;
mod empty_product;
mod empty_reverse;
mod empty_scatter;
mod empty_softmax;
mod low_rank_update;
mod old_kernels;
mod own_outputs;
mod resizable_variables;
mod scalar_reshape;
mod scalar_variables;
mod shared_memory;
mod short_window;
mod slice_bounds;
mod stale_shape;
mod transposed_square;

use crate::ir::{Graph, Program, Rewrite};

pub use empty_reverse::reverse_by_gathering;
pub use own_outputs::OutputBuffers;

pub const REWRITES: &[Rewrite] = &[
    empty_pad::avoid,
    short_window::avoid,
    conv_without_bias::avoid,
    empty_broadcast::avoid,
    empty_extreme::avoid,
    empty_filter::avoid,
    empty_product::avoid,
    empty_reverse::of_an_axis,
    empty_reverse::of_sequences,
    empty_scatter::avoid,
    empty_softmax::avoid,
    old_kernels::sign_of_nan,
    old_kernels::spectrogram_channels,
    old_kernels::split_of_int64,
    resizable_variables::read,
    resizable_variables::assign,
    slice_bounds::avoid,
    transposed_square::avoid,
];

/// For the files that the GPU accelerator may load.
pub const OF_GPU: &[Rewrite] = &[
    low_rank_update::avoid,
    low_rank_update::carry_reshaped,
    scalar_variables::read,
    scalar_variables::assign,
];

/// Avoids the faults in how the runtime shares memory among tensors. It must run last, because it
/// adds nodes that nothing reads. `add_copies` is for a target's own faults of that kind.
pub fn guard_memory(program: &mut Program, buffers: OutputBuffers, add_copies: fn(&mut Graph)) {
    for graph in program.graphs_mut() {
        empty_batch::restore_shapes(graph);
        own_outputs::separate_outputs(graph, buffers);
        add_copies(graph);
        scalar_reshape::drop_empty_shapes(graph);
        stale_shape::make_operands_dynamic(graph);
        shared_memory::guard_shared_memory(graph);
    }
}
