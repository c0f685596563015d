//! XNNPACK, to which LiteRT hands what it can on a CPU. The rest runs on LiteRT's own kernels, on one thread,
//! and some of those are many times slower.
//!
//! - `blocks`, `products` and `forms` write large operators in the forms that measured faster.
//! - `updates` lets a cache be written in place.
//! - `in_time` orders the copies of a cache.
//! - `outside` knows what XNNPACK does not take.

mod blocks;
mod forms;
mod in_time;
mod outside;
mod products;
#[cfg(test)]
mod tests;
mod updates;

use crate::backends::figures::Device;
use crate::backends::profile::FasterForms;
use crate::ir::Program;
use crate::passes::optimize::{pointwise_first, stacked_updates, sub_pixel};
use crate::support::diagnostic::Result;

pub use outside::{slow_operators, takes};

pub const FASTER_FORMS: FasterForms = FasterForms {
    float_caches: &[
        updates::scattered_row,
        updates::conditional_update,
        updates::slice_of_updates,
        updates::rearranged_update,
        stacked_updates,
    ],
    always: &[
        pointwise_first,
        blocks::gathered_once,
        forms::slice_and_reshape,
        forms::split_by_slicing,
        forms::mirror_by_joining,
    ],
    float_activations: &[
        products::by_elements,
        forms::broadcast_by_multiplying,
        forms::interleave_by_transposing,
        forms::log_softmax,
    ],
    // Its filters are larger.
    float_weights: &[sub_pixel],
    integers: &[products::softmax_on_the_left, forms::square_of_difference],
};

pub fn fit_device(program: &mut Program, device: &Device) -> Result<()> {
    program.graphs_mut().filter(|_| device.optimizes).try_for_each(in_time::delay_gathers)
}
