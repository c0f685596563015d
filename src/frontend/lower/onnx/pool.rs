//! Pools, and the way back from a max pool.

use super::attributes::Attributes;
use super::indexing::flat_operands;
use super::sizes::Indices;
use super::windows::{Axis, are_same, as_image, border, steps};
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::frontend::lower::tensorflow::{as_tensorflow, text};
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Joins, Pads, Reductions, Reshapes, Sizes,
    Transposes,
};
use crate::ir::operators::{Binary, Pooling, Reduction};
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::{Result, ensure};

/// The most slices that stand for one window.
const MAX_TAPS: i64 = 256;

pub const ENTRIES: &[SourceOp] = &[
    multi("onnx.MaxPool", max_pool)
        .note("With dilation or indices, a window has at most 256 elements."),
    op("onnx.AveragePool", |b, args| average_pool(b, args, args.operand(0)?)),
    op("onnx.LpPool", |b, args| {
        let x = args.operand(0)?;
        let axes = axes(b, args, x)?.0;
        let count: f64 = axes.iter().map(|axis| axis.taps as f64).product();
        in_norm(b, args, |b, powers| {
            let means = as_image(b, powers, &axes, |b, x, axes| {
                b.pad(x, &fixed_border(axes)?, None)
                    .and_then(|x| pool(b, x, Pooling::Average, axes, false))
            })?;
            b.with_scalar(Binary::Mul, means, count)
        })
    }),
    op("onnx.GlobalAveragePool", |b, args| global(b, args.operand(0)?, Reduction::Mean)),
    op("onnx.GlobalMaxPool", |b, args| global(b, args.operand(0)?, Reduction::Max)),
    op("onnx.GlobalLpPool", |b, args| {
        in_norm(b, args, |b, powers| global(b, powers, Reduction::Sum))
    }),
    op("onnx.MaxUnpool", unpool)
        .note("`output_shape`, if given, must be the shape that the pool implies."),
];

pub fn global(b: &mut Builder, x: Value, kind: Reduction) -> Result<Value> {
    b.reduce(kind, x, &Vec::from_iter(2..b.rank(x)), true)
}

fn in_norm(
    b: &mut Builder,
    args: &Args,
    sum: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let p = args.int("p", 2)? as f64;
    b.formula(args.first()?, |[x]| {
        x.abs().binary(Binary::Pow, p).apply(sum).binary(Binary::Pow, 1.0 / p)
    })
}

/// The axes with the padding that `ceil_mode` adds, and without it.
fn axes(b: &Builder, args: &Args, x: Value) -> Result<(Vec<Axis>, Vec<Axis>)> {
    let listed = Axis::of(b, args, x, &args.ints("kernel_shape")?.unwrap_or_default())?;
    let (mut axes, rounds_up) = (listed.clone(), args.flag("ceil_mode", false)?);
    for (axis, size) in axes.iter_mut().zip(&b.shape(x)[2..]).filter(|_| rounds_up) {
        let (extent, stride) = (axis.extent(), axis.stride);
        let Some([before, after]) = &mut axis.padding else { continue };
        // No window starts in the padding behind the input.
        let most = (*after + stride - 1).min(extent - 1).max(*after);
        let unread =
            size.fixed().map_or(0, |size| (size + *before + most - extent).rem_euclid(stride));
        *after = (most - unread).max(*after);
    }
    Ok((axes, listed))
}

fn fixed_border(axes: &[Axis]) -> Result<Vec<[i64; 2]>> {
    ensure!(
        axes.iter().all(|axis| axis.padding.is_some()),
        UnsupportedUse,
        "SAME with a stride needs fixed sizes here"
    );
    Ok(border(axes))
}

fn has_kernel(axes: &[Axis]) -> bool {
    axes.iter().all(|axis| axis.dilation == 1)
}

/// Of an image with its channels last, which has been padded unless the pool `is_same`.
fn pool(
    b: &mut Builder,
    mut x: Value,
    kind: Pooling,
    axes: &[Axis],
    is_same: bool,
) -> Result<Value> {
    if has_kernel(axes) {
        let op = [["MaxPool", "MaxPool3D"], ["AvgPool", "AvgPool3D"]]
            [usize::from(kind == Pooling::Average)][axes.len() - 2];
        let padding = ("padding", text(if is_same { "SAME" } else { "VALID" }));
        return as_tensorflow(
            b,
            op,
            &[x],
            [
                ("ksize", steps(axes, |axis| axis.taps)),
                ("strides", steps(axes, |axis| axis.stride)),
                padding,
            ],
        );
    }
    // A window is a box, so its axes can take turns.
    for (at, axis) in (1..).zip(axes) {
        ensure!(
            axis.taps <= MAX_TAPS,
            UnsupportedUse,
            "a dilated window has at most {MAX_TAPS} elements on an axis"
        );
        let (mut all, join) = (
            axis.tap(b, x, at, 0)?,
            if kind == Pooling::Max { Binary::Maximum } else { Binary::Add },
        );
        for tap in 1..axis.taps {
            all = axis.tap(b, x, at, tap).and_then(|next| b.binary(join, all, next))?;
        }
        x = if kind == Pooling::Max {
            all
        } else {
            b.with_scalar(Binary::Div, all, axis.taps as f64)?
        };
    }
    Ok(x)
}

fn max_pool(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let given = args.operand(0)?;
    let ((axes, _), dtype) = (axes(b, args, given)?, b.dtype(given));
    let x = if dtype.is_integer() { b.cast(given, DType::F32)? } else { given };
    // More runtimes have a border of zeros than one of another number.
    let lowest =
        (!b.is_never_negative(x)).then(|| b.scalar_like(x, f32::MIN.into())).transpose()?;
    let y = as_image(b, x, &axes, |b, x, axes| {
        let is_same = has_kernel(axes) && are_same(b, x, axes);
        let x = if is_same { x } else { b.pad(x, &fixed_border(axes)?, lowest)? };
        pool(b, x, Pooling::Max, axes, is_same)
    })?;
    let places = (args.result_count() > 1).then(|| places_of_maxima(b, args, [x, y], &axes));
    [b.cast(y, dtype)].into_iter().chain(places).collect()
}

/// The first position in each window that holds its maximum.
fn places_of_maxima(
    b: &mut Builder,
    args: &Args,
    [x, y]: [Value; 2],
    axes: &[Axis],
) -> Result<Value> {
    let count = axes.iter().fold(1i64, |count, axis| count.saturating_mul(axis.taps));
    ensure!(
        count <= MAX_TAPS,
        UnsupportedUse,
        "with indices, a window has at most {MAX_TAPS} elements"
    );
    let order = Vec::from_iter([0, 1].into_iter().chain((2..b.rank(x)).rev()));
    let positions = match args.flag("storage_order", false)? {
        true => b
            .transpose(x, &order)
            .and_then(|x| b.positions(x))
            .and_then(|it| b.transpose(it, &order))?,
        false => b.positions(x)?,
    };
    let (mut border, lowest) = (fixed_border(axes)?, b.scalar_like(x, f64::NEG_INFINITY)?);
    border.rotate_right(1);
    let (padded, mut found) =
        ([b.pad(x, &border, Some(lowest))?, b.pad(positions, &border, None)?], b.int(0));
    for mut tap in (0..count).rev() {
        let mut read = padded;
        for (at, axis) in axes.iter().enumerate().rev() {
            read = [
                axis.tap(b, read[0], at + 2, tap % axis.taps)?,
                axis.tap(b, read[1], at + 2, tap % axis.taps)?,
            ];
            tap /= axis.taps;
        }
        found =
            b.formula([read[0], read[1], y, found], |[x, at, y, found]| at.when(x.eq(y), found))?;
    }
    b.cast(found, DType::I64)
}

pub fn average_pool(b: &mut Builder, args: &Args, x: Value) -> Result<Value> {
    let ((axes, mut counted), counts_padding) =
        (axes(b, args, x)?, args.flag("count_include_pad", false)?);
    counted.splice(..0, (axes.len() == 1).then_some(Axis::UNIT));
    counted.iter_mut().filter(|_| !counts_padding).for_each(|axis| axis.padding = Some([0; 2]));
    as_image(b, x, &axes, |b, x, axes| {
        if !counts_padding && has_kernel(axes) && are_same(b, x, axes) {
            return pool(b, x, Pooling::Average, axes, true);
        }
        let (whole, counted) = (fixed_border(axes)?, border(&counted));
        let means =
            b.pad(x, &whole, None).and_then(|x| pool(b, x, Pooling::Average, axes, false))?;
        if whole == counted {
            return Ok(means);
        }
        let mut shape = b.shape(x);
        (shape[0], shape[axes.len() + 1]) = (Dim::Fixed(1), Dim::Fixed(1));
        let (sizes, one) = (b.dims_vector(&shape)?, b.scalar_like(x, 1.0)?);
        let ones = b.fill(sizes, one).and_then(|ones| b.pad(ones, &counted, Some(one)))?;
        let rest = Vec::from_iter(
            whole.iter().zip(counted).map(|(all, own)| [all[0] - own[0], all[1] - own[1]]),
        );
        let shares = b
            .pad(ones, &rest, None)
            .and_then(|ones| pool(b, ones, Pooling::Average, axes, false))?;
        b.div(means, shares)
    })
}

fn unpool(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, indices] = args.first()?;
    let (axes, mut sizes) = (
        Axis::of(b, args, x, &args.ints("kernel_shape")?.unwrap_or_default())?,
        b.sizes(x, 0..b.rank(x))?,
    );
    for (size, axis) in sizes[2..].iter_mut().zip(axes) {
        let more =
            axis.extent() - axis.stride - axis.padding.unwrap_or_default().iter().sum::<i64>();
        *size = b.formula([*size], |[size]| size * axis.stride as f64 + more as f64)?;
    }
    let shape = b.pack(&sizes, 0)?;
    // For any other, ONNX's reference and ONNX Runtime put the elements in different places.
    let is_implied = args.given(2).is_none_or(|given| b.elements(given) == b.elements(shape));
    ensure!(is_implied, UnsupportedUse, "`output_shape` must be the shape that the pool implies");
    let (zero, indices) = (b.scalar_like(x, 0.0)?, b.index32(indices)?);
    let zeros = b.fill(shape, zero)?;
    let operands = flat_operands(b, [zeros, indices, x])?;
    as_tensorflow(b, "TensorScatterUpdate", &operands, [])
        .and_then(|written| b.reshape_like(written, zeros))
}
