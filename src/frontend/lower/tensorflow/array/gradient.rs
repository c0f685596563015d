//! The gradients of broadcasts, joins, slices and borders.

use super::scatter::Scatters;
use super::search::Searches;
use super::strided::Subscripts;
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::build::{
    AnyAxis, Arithmetic, Casts, Fills, Formulas, Joins, Lookups, Pads, Reshapes, Sizes, Slices,
};
use crate::ir::operators::{Binary, Cut, borders, broadcast_shape};
use crate::ir::{Builder, DType, Dim, Tensor, Value};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    multi("BroadcastGradientArgs", stretched_axes).outputs(&["r0", "r1"]).note(
        "With dynamic dimensions, it may differ in axes that are 1 in both shapes, over which a sum changes \
         nothing.",
    ),
    multi("ConcatOffset", concat_offsets),
    op("MirrorPadGrad", fold_borders),
    op("StridedSliceGrad", unslice),
];

/// For each of two shapes, the axes along which broadcasting repeats it.
fn stretched_axes(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let operands: [Value; 2] = args.operands()?;
    let [first, second] = operands.map(|shape| b.vector_elements(shape, "each shape"));
    let (shapes, dtype) = ([first?, second?], b.common_dtype(&operands)?);
    let rank = broadcast_shape(shapes.iter().map(Vec::as_slice))?.len();
    if shapes[0] == shapes[1] {
        return Ok(vec![b.constant(Tensor::zeros(dtype, &[0])?); 2]);
    }
    let full =
        shapes.clone().map(|shape| [vec![Dim::Fixed(1); rank - shape.len()], shape].concat());
    let axes_of = |side: usize| {
        let is_settled =
            |(own, other): (&Dim, &Dim)| own.fixed().is_some() || own == other || other.is(1);
        if full[side].iter().zip(&full[1 - side]).all(is_settled) {
            let axes =
                Vec::from_iter((0..rank as i64).filter(|&axis| full[side][axis as usize].is(1)));
            return Ok(b.constant(Tensor::from_ints(dtype, &[axes.len() as i64], axes)?));
        }
        let (sizes, one) = (b.int32_vector(operands[side])?, b.int(1));
        let sizes = b.pad(sizes, &[[(rank - shapes[side].len()) as i64, 0]], Some(one))?;
        let is_one = b.binary(Binary::Equal, sizes, one)?;
        let axes = b.true_places(is_one)?;
        let axes = b.flatten(axes)?;
        b.cast(axes, dtype)
    };
    (0..2).map(axes_of).collect()
}

/// The corner of each part in the joined tensor.
fn concat_offsets(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let &[axis, first, ..] = args.inputs else { bail!(InvalidModel, "takes an axis and shapes") };
    let rank = b.vector_elements(first, "each shape")?.len();
    let Some(axis) = b.known_axis(axis, rank)? else {
        bail!(UnsupportedUse, "the axis must be an integer constant");
    };
    let mut corner = vec![b.scalar_like(first, 0.0)?; rank];
    let offset = |&shape: &Value| {
        let sizes = b.size_list(shape)?;
        ensure!(sizes.len() == rank, InvalidModel, "the shapes differ in rank");
        let offset = b.pack(&corner, 0)?;
        corner[axis] = b.add(corner[axis], sizes[axis])?;
        Ok(offset)
    };
    args.inputs[1..].iter().map(offset).collect()
}

/// Adds each element of a mirrored border to the one that it copies.
fn fold_borders(b: &mut Builder, args: &Args) -> Result<Value> {
    let [mut gradient, paddings] = args.operands()?;
    let edge = f64::from(args.attrs.get::<&str>("mode")? == "SYMMETRIC");
    for (axis, border) in borders(b.rank(gradient), b.fact(paddings))?.into_iter().enumerate() {
        if border == [Dim::Fixed(0); 2] {
            continue;
        }
        let border = b.index_axis(paddings, 0, axis as i64)?;
        let border = b.int32(border)?;
        let [before, after] = [b.index_axis(border, 0, 0)?, b.index_axis(border, 0, 1)?];
        let padded = b.dim(gradient, axis)?;
        let size =
            b.formula([padded, before, after], |[all, before, after]| all - before - after)?;
        let at = b.iota(size)?;
        let copies = [
            b.add(at, before)?,
            b.formula([at, before], |[at, before]| {
                let copy = before - at - edge;
                copy.when(copy.lt(before), -1.0)
            })?,
            b.formula([at, before, size], |[at, before, size]| {
                let copy = size + size - at + (edge - 2.0);
                (copy + before).when(copy.gt(size - 1.0), -1.0)
            })?,
        ];
        let copies = b.pack(&copies, 1)?;
        gradient = b.sum_at(gradient, axis, copies)?;
    }
    Ok(gradient)
}

/// Zeros of a shape, with the gradient where the slice lies.
fn unslice(b: &mut Builder, args: &Args) -> Result<Value> {
    let [shape, begin, end, strides, gradient] = args.operands()?;
    let shape = b.int32_vector(shape)?;
    let sizes = b.size_list(shape)?;
    let (cuts, new_axes) = b.subscript_cuts(sizes.len(), [begin, end, strides], args.attrs)?;
    let mut spread = b.squeeze(gradient, &new_axes)?;
    for axis in (0..cuts.len()).filter(|&axis| matches!(cuts[axis], Cut::Index(_))) {
        spread = b.expand_dims(spread, axis)?;
    }
    let fits = b.rank(spread) == sizes.len();
    ensure!(fits, InvalidModel, "the gradient {} does not fit the slice", b.fact(gradient));
    for (axis, (cut, size)) in cuts.into_iter().zip(sizes).enumerate() {
        if cut == Cut::WHOLE {
            continue;
        }
        let all = b.iota(size)?;
        let taken = b.cut_axis(all, 0, cut)?;
        let taken = b.flatten(taken)?;
        let fits = b.shape(taken)[0].may_equal(b.shape(spread)[axis]);
        ensure!(fits, InvalidModel, "the gradient {} does not fit the slice", b.fact(gradient));
        let sources = match b.ints(taken).as_deref() {
            Some(known @ &[first, ..])
                if known.iter().copied().eq(first..first + known.len() as i64) =>
            {
                b.with_scalar(Binary::Sub, all, first as f64)?
            }
            _ => {
                let one = b.scalar(DType::I32, 1.0)?;
                let from_one = b.last_writers(taken, size, one)?;
                b.sub(from_one, one)?
            }
        };
        spread = b.gather_or_zero(spread, axis, sources)?;
    }
    b.reshape(spread, shape)
}
