//! CMSIS-NN ignores the groups of a 16-bit CONV_2D, and before February 2024 those of an int8 one.
//! ESP-NN asserts. So each group gets an operator.

use super::fault::{Fault, Remedy, is_quantized};
use crate::backends::micro::editor::Editor;
use crate::ir::operators::Conv2d;
use crate::ir::rule::one;
use crate::ir::tensor::Scales;
use crate::ir::{Fact, Node, Tensor, Value};
use crate::support::diagnostic::Result;

pub const FAULT: Fault = Fault {
    case: "with groups, on CMSIS-NN and ESP-NN",
    is_met: |site| {
        site.op.is::<Conv2d>()
            && is_quantized(site)
            && site.x[Conv2d::INPUT].dims()[3] != site.x[Conv2d::FILTER].dims()[3]
    },
    remedy: Remedy::Form(one_by_one),
    is_silent: true,
};

fn one_by_one(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let [x, filter, bias] = [Conv2d::INPUT, Conv2d::FILTER, Conv2d::BIAS].map(|at| node.inputs[at]);
    let groups = e.sizes(x)[3] / e.sizes(filter)[3];
    let (filters, biases) = (parted(e, filter, groups)?, parted(e, bias, groups)?);
    let operands = e.split(x, 3, groups)?.into_iter().zip(filters).zip(biases);
    let results = operands.map(|((x, filter), bias)| e.repeat(node, &[x, filter, bias]));
    let results = results.collect::<Result<_>>()?;
    one(e.joined(results, 3))
}

/// Cuts a constant with per-channel scales along its first axis.
fn parted(e: &mut Editor, constant: Value, count: i64) -> Result<Vec<Value>> {
    let ((integers, scales), mut shape) = (e.quantized(constant)?, e.sizes(constant));
    let dtype = e.fact(constant).stored_type();
    shape[0] /= count;
    let parts = integers.chunks(integers.len() / count as usize);
    let part = |(integers, values): (&[i64], &[f32])| {
        let tensor = Tensor::from_ints(dtype, &shape, integers.iter().copied())?;
        Ok(e.constant(Fact::quantized(tensor, Scales { values: values.to_vec(), ..scales })))
    };
    parts.zip(scales.values.chunks(shape[0] as usize)).map(part).collect()
}
