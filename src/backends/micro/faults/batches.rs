//! Before June 2026, CMSIS-NN pools only the first image of a batch, and its int8 DEPTHWISE_CONV_2D
//! asserts that there is just one.

use super::fault::{Fault, Remedy, gives, is_quantized};
use crate::backends::common::site::Site;
use crate::backends::micro::editor::{Editor, declared};
use crate::ir::operators::{DepthwiseConv2d, Pool};
use crate::ir::rule::{need, one};
use crate::ir::{DType, Dim, Node, Value};
use crate::support::diagnostic::Result;

pub const POOL: Fault = Fault {
    case: "for a batch of images, on CMSIS-NN",
    is_met: |site| site.op.is::<Pool>() && is_quantized(site) && has_batch(site),
    remedy: Remedy::Form(single_images),
    is_silent: true,
};

pub const DEPTHWISE: Fault = Fault {
    is_met: |site| site.op.is::<DepthwiseConv2d>() && gives(site, DType::I8) && has_batch(site),
    is_silent: false,
    ..POOL
};

fn has_batch(site: &Site) -> bool {
    declared(&site.x[0])[0] > 1
}

/// One tall image if no window would then lie on two of them, and else an operator for each.
fn single_images(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (x, mut inputs) = (node.inputs[0], node.inputs.clone());
    let (window, height) = match node.op.get() {
        Some(&Pool { window, size, .. }) => (window, size[0]),
        None => (need!(node.op.get::<DepthwiseConv2d>()).0, e.sizes(inputs[1])[1]),
    };
    let (sizes, dims, stride) = (e.sizes(x), e.dims(x), window.strides[0]);
    let extent = window.extent(0, height);
    if sizes[1] % stride == 0 && (extent == stride || extent == 1) {
        inputs[0] = e.reshaped(x, &[Dim::Fixed(1), dims[0] * dims[1], dims[2], dims[3]])?;
        let y = e.repeat(node, &inputs)?;
        return one(e.as_result(node, y));
    }
    let results = e.split(x, 0, sizes[0])?.into_iter().map(|image| {
        inputs[0] = image;
        e.repeat(node, &inputs)
    });
    let results = results.collect::<Result<_>>()?;
    one(e.joined(results, 0))
}
