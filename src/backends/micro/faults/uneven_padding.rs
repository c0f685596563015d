//! ESP-NN's int8 routines for the ESP32-S3 copy the input with a border, and some get that wrong. An
//! explicit PAD leaves them none to add.

use super::convolution::Convolution;
use super::fault::{Fault, Remedy, gives};
use crate::backends::common::site::Site;
use crate::backends::micro::editor::Editor;
use crate::ir::operators::Padding;
use crate::ir::operators::window_mut;
use crate::ir::rule::{need, one};
use crate::ir::{DType, Node, Value};
use crate::support::diagnostic::Result;

/// Past this many bytes of 16-bit input and filter, the depthwise routine works row by row.
pub const UNTILED_BYTES: i64 = 48 << 10;

/// It puts as many zeros after an axis as before it.
pub const CONVOLUTION: Fault = Fault {
    case: "with more padding after an axis than before it, on ESP-NN",
    is_met: |site| {
        optimized(site).is_some_and(|c| {
            !c.is_depthwise && c.padding().iter().any(|[before, after]| before != after)
        })
    },
    remedy: Remedy::Form(explicit_padding),
    is_silent: true,
};

/// A 3x3 filter overruns its buffer if only one axis is padded in front. Row by row, other filters
/// are padded with the integer 0 in place of the zero point.
pub const DEPTHWISE: Fault = Fault {
    case: "with this padding, on ESP-NN",
    is_met: |site| {
        optimized(site).filter(Convolution::keeps_channels).is_some_and(|c| {
            let ([rows, columns], channels) = (c.padding(), c.input_channels);
            let is_tiled = 2 * (c.taps() + c.pixels()) * channels > UNTILED_BYTES;
            match c.filter {
                [3, 3] => channels % 16 == 0 && rows[0] != columns[0],
                _ => channels % 8 == 0 && is_tiled && rows != [0, 0],
            }
        })
    },
    ..CONVOLUTION
};

fn optimized(site: &Site) -> Option<Convolution> {
    Convolution::of(site).filter(|c| gives(site, DType::I8) && !c.is_dilated())
}

fn explicit_padding(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (mut op, mut inputs) = (node.op.clone(), node.inputs.clone());
    let padding = need!(Convolution::of(&e.site(node))).padding();
    need!(window_mut(&mut op)).padding = Padding::Valid;
    inputs[0] = e.padded(inputs[0], padding)?;
    one(e.add(op, &inputs, node.outputs[0]))
}
