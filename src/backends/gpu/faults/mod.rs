//! Other forms of the nodes that the accelerator gets wrong, one file for each fault. Most only add
//! RESHAPEs. `super::kernels` says which nodes meet them.

mod arg_max;
mod computed_bias;
mod constant_operand;
mod cumsum;
mod embedding;
mod low_rank;
mod pad;
mod repeated_operand;
mod reverse;
mod to_cpu;
pub mod top_k;
mod transpose_conv;

use crate::backends::common::substitute;
use crate::ir::{DType, Rewrite};

pub use computed_bias::{beside_computed_weights, without_bias};
pub use constant_operand::hide_constant;
pub use low_rank::at_rank_four;
pub use pad::pad_by_joining;

/// These add no RESHAPE.
pub const AT_ANY_SIZE: &[Rewrite] = &[
    arg_max::wide_indices,
    substitute::rectifier,
    substitute::whole_power,
    constant_operand::constant_last,
];

pub const REWRITES: &[Rewrite] = &[
    repeated_operand::separate_copies,
    computed_bias::separate_bias,
    constant_operand::stretch_for_constant,
    pad::pad_by_joining,
    |b, node| {
        if node.results[0].dtype == DType::F32 {
            Ok(None)
        } else {
            substitute::mirror_by_gathering(b, node)
        }
    },
    low_rank::at_rank_four,
    cumsum::plain_cumsum,
    reverse::off_the_last_axis,
    pad::off_the_first_axis,
    substitute::unbatched_gather,
    embedding::flat_table,
    transpose_conv::cropped_transpose_conv,
    to_cpu::past_rank_four,
];
