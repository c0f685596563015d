//! `addons:MaxUnpooling2D` to the custom operator `MaxUnpooling2D`.

use super::custom::CustomOp;
use super::signature::{Call, mismatch, require};
use super::{Argument, Checked, Plan, Probe};
use crate::ir::operators::{MaxUnpooling, Padding};
use crate::ir::{DType, Dim, Fact, Tensor, fixed_dims};
use crate::support::diagnostic::ensure;

pub fn check(call: &Call) -> Checked<Plan> {
    let [values, indices] = call.arguments(["values", "indices"])?;
    let [unpooled] = call.results(["unpooled"])?;
    let shape = values.sizes(DType::F32)?;
    indices.is(indices.index_type()?, &shape)?;
    let (pool, strides) = (pair(call, "pool_size")?, pair(call, "strides")?);
    let padding = match call.annotation.attrs.get("padding")? {
        "SAME" => Padding::Same,
        // Both give the same here, and XNNPACK takes VALID for MediaPipe's operator and fails.
        "VALID" if pool == strides => Padding::Same,
        "VALID" => Padding::Valid,
        other => return Err(mismatch!("attribute `padding` must be SAME or VALID, not {other}")),
    };
    require!(
        pool.iter().zip(strides).all(|(&size, stride)| size <= stride),
        "its windows of {pool:?} overlap at strides of {strides:?}, so an index can repeat, \
         and the kernel keeps the last such value where the source adds them"
    );
    let op = MaxUnpooling { padding, size: pool, strides };
    let probe = probe(op, shape, indices.fact.dtype);
    let shape = op.result_shape(shape);
    unpooled.may_be(DType::F32, &shape)?;

    let operator = CustomOp::known("MaxUnpooling2D", op, vec![Fact::new(DType::F32, shape)]);
    Ok(operator
        .plan_with_cast(1, DType::I32)
        .probe(probe)
        .note("each index must lie in its own window, as those of a max pool do"))
}

/// No index repeats within an image, as with windows that do not overlap.
fn probe(op: MaxUnpooling, shape: [Dim; 4], index_type: DType) -> Probe {
    Probe::new(shape, 1, move |sizes, draw| {
        let result = op.result_shape(std::array::from_fn(|axis| Dim::Fixed(sizes[axis])));
        let (places, given) =
            (draw.count(&fixed_dims(&result[1..]).unwrap_or_default())?, draw.count(&sizes[1..])?);
        ensure!(given <= places, UnsupportedUse, "there are more values than places for them");
        let values = draw.reals(sizes, 100.0)?;
        let indices =
            (0..sizes[0]).flat_map(|_| draw.shuffled(places).into_iter().take(given as usize));
        Ok(vec![
            Argument::Drawn(values),
            Argument::Drawn(Tensor::from_ints(index_type, sizes, indices)?),
        ])
    })
}

/// An attribute that gives a height and a width.
fn pair(call: &Call, name: &str) -> Checked<[i32; 2]> {
    let sizes: Vec<i64> = call.annotation.attrs.get(name)?;
    require!(sizes.len() == 2, "attribute `{name}` must have 2 items, not {}", sizes.len());
    let size = |size| super::signature::positive(name, size);
    Ok([size(sizes[0])?, size(sizes[1])?])
}
