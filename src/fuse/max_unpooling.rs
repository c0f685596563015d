//! `addons:MaxUnpooling2D` to the custom operator `MaxUnpooling2D`.

use super::custom::CustomOp;
use super::signature::{Call, mismatch, require};
use super::{Checked, Plan};
use crate::ir::{DType, Fact};
use crate::operators::{MaxUnpooling, Padding};

pub fn check(call: &Call) -> Checked<Plan> {
    let [values, indices] = call.arguments(["values", "indices"])?;
    let [unpooled] = call.results(["unpooled"])?;
    let shape = values.sizes(DType::F32)?;
    indices.is(indices.index_type()?, &shape)?;
    let (pool, strides) = (pair(call, "pool_size")?, pair(call, "strides")?);
    let padding = match call.annotation.attrs.get("padding")? {
        "SAME" => Padding::Same,
        "VALID" => Padding::Valid,
        other => return Err(mismatch!("attribute `padding` must be SAME or VALID, not {other}")),
    };
    let op = MaxUnpooling { padding, size: pool, strides };
    let shape = op.result_shape(shape);
    unpooled.may_be(DType::F32, &shape)?;

    let operator = CustomOp::known("MaxUnpooling2D", op, vec![Fact::new(DType::F32, shape)]);
    Ok(operator
        .plan_with_cast(1, DType::I32)
        .note("of values with the same index the last one counts, where TensorFlow adds them")
        .note("the kernel does not check that indices are in range"))
}

/// An attribute that gives a height and a width.
fn pair(call: &Call, name: &str) -> Checked<[i32; 2]> {
    let sizes: Vec<i64> = call.annotation.attrs.get(name)?;
    require!(sizes.len() == 2, "attribute `{name}` must have 2 items, not {}", sizes.len());
    let size = |size| super::signature::positive(name, size);
    Ok([size(sizes[0])?, size(sizes[1])?])
}
