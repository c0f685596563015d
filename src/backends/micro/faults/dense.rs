//! FULLY_CONNECTED with per-channel scales is computed with the first channel's by the releases before
//! June 2024 and by some of ESP-NN's, and is refused by others. CMSIS-NN also asserts on its result's rank.

use super::fault::{Fault, Remedy, gives, is_quantized};
use crate::backends::common::site::Site;
use crate::backends::micro::editor::Editor;
use crate::ir::operators::*;
use crate::ir::rule::{need, one};
use crate::ir::{DType, Dim, Node, Value, element_count};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

pub const PER_CHANNEL: Fault = Fault {
    case: "with per-channel scales, on ESP-NN and older releases",
    is_met: |site| site.code == B::FULLY_CONNECTED && is_quantized(site) && is_per_channel(site),
    remedy: Remedy::Form(as_convolution),
    is_silent: true,
};

pub const RANK: Fault = Fault {
    case: "at this rank, on CMSIS-NN",
    is_met: |site| {
        let most = if gives(site, DType::I8) { 2 } else { 4 };
        site.code == B::FULLY_CONNECTED
            && site.y.is_some_and(|y| !(2..=most).contains(&y.dims().len()))
    },
    remedy: Remedy::Form(as_matrix),
    is_silent: false,
};

fn is_per_channel(site: &Site) -> bool {
    let scales = site.x[FullyConnected::WEIGHTS].tensor().and_then(|weights| weights.scales());
    scales.is_some_and(|scales| scales.values.len() > 1)
}

fn activation(node: &Node) -> Option<Activation> {
    let versioned = node.op.get().map(|AtVersion(dense, _)| dense);
    node.op.get().or(versioned).map(|dense: &FullyConnected| dense.activation)
}

/// A 1x1 CONV_2D has per-channel scales everywhere.
fn as_convolution(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (mut inputs, one_pixel) = (node.inputs.clone(), Dim::Fixed(1));
    let dims = e.dims(inputs[FullyConnected::INPUT]);
    let (&depth, rows) = need!(dims.split_last());
    let image = match *rows {
        [batch, height, width] => [batch, height, width, depth],
        [batch, ref rest @ ..] if batch.fixed().is_none() => {
            [batch, one_pixel, element_count(rest), depth]
        }
        _ => [one_pixel, one_pixel, element_count(rows), depth],
    };
    let units = e.dims(inputs[FullyConnected::WEIGHTS])[0];
    inputs[0] = e.reshaped(inputs[0], &image)?;
    inputs[1] = e.reshaped(inputs[1], &[units, one_pixel, one_pixel, depth])?;
    let op = Conv2d(Window::PLAIN, need!(activation(node)));
    let y = e.add(op, &inputs, node.outputs[0])?;
    one(e.as_result(node, y))
}

fn as_matrix(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    if !e.site(node).has_fixed_shapes() {
        return as_convolution(e, node);
    }
    let op = FullyConnected { activation: need!(activation(node)), keep_dims: false };
    let (mut inputs, dims) = (node.inputs.clone(), e.dims(node.inputs[FullyConnected::INPUT]));
    if dims.len() == 1 {
        inputs[0] = e.with_leading_ones(inputs[0], 2)?;
    }
    let y = e.add(op, &inputs, node.outputs[0])?;
    one(e.as_result(node, y))
}
