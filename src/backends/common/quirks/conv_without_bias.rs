//! Without a bias, CONV_2D fails, and XNNPACK takes neither it nor DEPTHWISE_CONV_2D. So they get zeros.

use crate::ir::build::Fills;
use crate::ir::operators::{Conv2d, DepthwiseConv2d};
use crate::ir::rule::require;
use crate::ir::{Builder, DType, Pending, Value};
use crate::support::diagnostic::Result;

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(node.op.is::<Conv2d>() || node.op.is::<DepthwiseConv2d>());
    require!(b.facts(node.inputs).get(Conv2d::BIAS).is_none());
    let bias = b.zeros(DType::F32, &node.results[0].dims()[3..])?;
    let inputs = [node.inputs[Conv2d::INPUT], node.inputs[Conv2d::FILTER], bias];
    node.pass_on(b, node.op.clone(), &inputs, node.results.to_vec()).map(Some)
}
