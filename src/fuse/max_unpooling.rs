//! `addons:MaxUnpooling2D` to the custom operator `MaxUnpooling2D`.

use super::signature::{Call, mismatch, require};
use super::{Checked, Plan};
use crate::ir::{DType, Dim, Fact};

pub fn check(call: &Call) -> Checked<Plan> {
    let [values, indices] = call.arguments(["values", "indices"])?;
    let [unpooled] = call.results(["unpooled"])?;
    let shape @ [batch, height, width, channels] = values.sizes(DType::F32)?;
    indices.is(indices.index_type()?, &shape)?;
    let (pool, strides) = (pair(call, "pool_size")?, pair(call, "strides")?);
    let (padding, last_window) = match call.annotation.attrs.get("padding")? {
        "SAME" => (1, strides),
        "VALID" => (2, pool),
        other => return Err(mismatch!("attribute `padding` must be SAME or VALID, not {other}")),
    };
    let side = |size: Dim, axis: usize| {
        size.map(|size| (size - 1) * i64::from(strides[axis]) + i64::from(last_window[axis]))
    };
    let shape = [batch, side(height, 0), side(width, 1), channels];
    unpooled.may_be(DType::F32, &shape)?;

    // The kernel casts its options to a `TfLitePoolParams`, whose last five fields it ignores.
    let fields = [padding, strides[1], strides[0], pool[1], pool[0], 0, 0, 0, 0, 0];
    let options = fields.map(i32::to_le_bytes).concat();
    let operator = call.custom("MaxUnpooling2D", options, vec![Fact::new(DType::F32, shape)]);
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
