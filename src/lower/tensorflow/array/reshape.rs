//! Ops that keep every element in its place.

use crate::compose::Reshapes;
use crate::diagnostic::{Result, ensure};
use crate::ir::{Dim, Dims, fixed_dims, resolve_axis};
use crate::lower::tensorflow::{SourceOp, op};

pub const ENTRIES: &[SourceOp] = &[
    op("Reshape", |b, args| {
        let [x, shape] = args.operands()?;
        b.reshape(x, shape)
    }),
    op("ExpandDims", |b, args| {
        let [x, axis] = args.operands()?;
        b.expand_dims(x, resolve_axis(b.const_int(axis, "the axis")?, b.rank(x) + 1)?)
    }),
    op("Squeeze", |b, args| {
        let [x] = args.operands()?;
        let listed: Vec<i64> = args.attrs.get_or("squeeze_dims", Vec::new())?;
        let axes = listed.iter().map(|&axis| resolve_axis(axis, b.rank(x)));
        let axes = if listed.is_empty() { unit_axes(&b.shape(x)) } else { axes.collect() }?;
        b.squeeze(x, &axes)
    })
    .note("Needs its axes listed if a dimension is free."),
];

fn unit_axes(shape: &[Dim]) -> Result<Vec<usize>> {
    ensure!(
        fixed_dims(shape).is_some(),
        UnsupportedUse,
        "without a list of axes, the rank of the result depends on the free sizes in {}",
        Dims(shape)
    );
    Ok((0..shape.len()).filter(|&axis| shape[axis].is(1)).collect())
}
