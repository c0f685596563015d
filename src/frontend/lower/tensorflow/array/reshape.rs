//! Ops that keep every element in its place.

use crate::frontend::lower::source_op::{Args, SourceOp, check_data, op};
use crate::ir::build::{AnyAxis, Reshapes};
use crate::ir::operators::Reduce;
use crate::ir::{Builder, Dim, Dims, Value, fixed_dims, resolve_axis};
use crate::support::diagnostic::{Result, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("Reshape", reshape).taking_anything(),
    op("ExpandDims", |b, args| {
        let [x, axis] = args.operands()?;
        if let Some(axis) = b.known_axis(axis, b.rank(x) + 1)? {
            return b.expand_dims(x, axis);
        }
        let axis = b.axis_from_front(axis, b.rank(x) + 1)?;
        let sizes = b.spliced_sizes(x, axis, 0, &[Dim::Fixed(1)])?;
        b.reshape(x, sizes)
    }),
    op("Squeeze", |b, args| {
        let [x] = args.operands()?;
        let listed: Vec<i64> = args.attrs.get_or("squeeze_dims", Vec::new())?;
        let axes = listed.iter().map(|&axis| resolve_axis(axis, b.rank(x)));
        let axes = if listed.is_empty() { unit_axes(&b.shape(x)) } else { axes.collect() }?;
        b.squeeze(x, &axes)
    })
    .note("Needs its axes listed if a dimension is dynamic."),
];

fn reshape(b: &mut Builder, args: &Args) -> Result<Value> {
    let [mut x, shape] = args.operands()?;
    // Gradients sum over a dynamic number of axes, which leaves the rank unknown, and then reshape.
    if let (None, Some((&sum, operands))) = (b.fact(x).rank(), b.made_by::<Reduce>(x)) {
        let operands = operands.to_vec();
        x = b.push(Reduce { keep_dims: true, ..sum }, &operands)?;
    }
    [x, shape].into_iter().try_for_each(|operand| check_data(b, operand, "an operand"))?;
    b.reshape(x, shape)
}

fn unit_axes(shape: &[Dim]) -> Result<Vec<usize>> {
    ensure!(
        fixed_dims(shape).is_some(),
        UnsupportedUse,
        "without a list of axes, the rank of the result depends on the dynamic dimensions in {}",
        Dims(shape)
    );
    Ok((0..shape.len()).filter(|&axis| shape[axis].is(1)).collect())
}
