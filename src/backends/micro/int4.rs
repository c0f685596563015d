//! The layers whose weights may have 4 bits.

use crate::backends::common::site::Site;
use crate::ir::operators::{Conv2d, FullyConnected};
use crate::ir::{Bits, Dim};

/// Whether the reference kernels, CMSIS-NN and ESP-NN all take int4 weights for a layer with these activations.
///
/// CMSIS-NN has other routines for rows that end inside a byte. The filters of depthwise layers are too small to matter.
pub fn takes_int4(site: &Site, bits: Bits) -> bool {
    let is_layer = match site.op.get() {
        Some(Conv2d(window, _)) => window.dilations == [1, 1],
        None => site.op.is::<FullyConnected>(),
    };
    let depth = |slot: usize| site.x[slot].dims().last().copied();
    is_layer
        && bits == Bits::Eight
        && depth(0) == depth(1)
        && depth(1).and_then(Dim::fixed).is_some_and(|depth| depth % 2 == 0)
}
