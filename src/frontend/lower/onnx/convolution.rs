//! Convolutions. ONNX's filters are `[out, in / groups, spatial...]`, and transposed ones `[in, out / groups, spatial...]`.

use super::attributes::Attributes;
use super::indexing::flat_operands;
use super::sizes::Indices;
use super::windows::{Axis, are_same, as_image, auto_pad, border, steps};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::frontend::lower::stablehlo::border as padded_or_cut;
use crate::frontend::lower::tensorflow::{as_tensorflow, text};
use crate::ir::build::{
    Arithmetic, Fills, Formulas, Joins, Pads, Reshapes, Sizes, Slices, Transposes,
};
use crate::ir::{Builder, Dim, Value, fixed_dims, shape_of};
use crate::support::diagnostic::{Result, ensure, error};

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.Conv", |b, args| convolve(b, args, args.first()?, args.given(2))),
    op("onnx.ConvTranspose", transposed),
    op("onnx.Col2Im", fold).note("The sizes of the image and of the blocks must be constants."),
];

pub fn taps(b: &Builder, filter: Value) -> Result<Vec<i64>> {
    let sizes = b.shape(filter).get(2..).and_then(fixed_dims);
    sizes.ok_or_else(|| {
        error!(UnsupportedUse, "the filter's window must have a fixed size, not {}", b.fact(filter))
    })
}

/// With its spatial axes in front, at least two of them, and the other two swapped.
fn as_tensorflows(b: &mut Builder, filter: Value) -> Result<Value> {
    let filter = b.transpose(filter, &Vec::from_iter((2..b.rank(filter)).chain([1, 0])))?;
    b.with_leading_ones(filter, 4)
}

pub fn convolve(
    b: &mut Builder,
    args: &Args,
    [x, filter]: [Value; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let axes = Axis::of(b, args, x, &taps(b, filter)?)?;
    // The kernels find the groups from the channels, so those must be known.
    let mut shape = b.shape(x);
    let channels = shape[1].meet(b.shape(filter)[1] * Dim::Fixed(args.int("group", 1)?));
    shape[1] = channels.ok_or_else(|| {
        error!(InvalidModel, "{} does not fit the filter {}", b.fact(x), b.fact(filter))
    })?;
    let (x, filter) = (b.reshape_to(x, &shape)?, as_tensorflows(b, filter)?);
    as_image(b, x, &axes, |b, x, axes| {
        let is_same = are_same(b, x, axes);
        let x = if is_same { x } else { b.pad(x, &border(axes), None)? };
        let attrs = [
            ("strides", steps(axes, |axis| axis.stride)),
            ("dilations", steps(axes, |axis| axis.dilation)),
            ("padding", text(if is_same { "SAME" } else { "VALID" })),
        ];
        let y = as_tensorflow(
            b,
            if axes.len() == 2 { "Conv2D" } else { "Conv3D" },
            &[x, filter],
            attrs,
        )?;
        bias.map_or(Ok(y), |bias| b.add(y, bias))
    })
}

/// With the padding that is cut from all that the filter reaches. A negative amount adds to it.
fn cut_axes(b: &Builder, args: &Args, x: Value, taps: &[i64]) -> Result<Vec<Axis>> {
    let (mut axes, mode, count) = (Axis::listed(args, taps)?, auto_pad(args)?, taps.len());
    let (added, wanted) =
        (args.each("output_padding", count, 0)?, args.ints("output_shape")?.unwrap_or_default());
    ensure!(b.rank(x) == count + 2, InvalidModel, "the window does not fit {}", b.fact(x));
    for (at, axis) in axes.iter_mut().enumerate() {
        let surplus = axis.extent() - axis.stride + added[at];
        let total = match (wanted.len().checked_sub(count), b.shape(x)[at + 2].fixed()) {
            (Some(first), Some(size)) => Some(size * axis.stride + surplus - wanted[first + at]),
            (Some(_), None) => {
                return Err(error!(UnsupportedUse, "`output_shape` needs an input of fixed size"));
            }
            (None, _) => mode.starts_with("SAME").then_some(surplus),
        };
        let [before, after] = match total {
            Some(total @ ..0) => [0, total],
            Some(total) if mode == "SAME_UPPER" => [total / 2, total - total / 2],
            Some(total) => [total - total / 2, total / 2],
            None => axis.padding.filter(|_| mode == "NOTSET").unwrap_or_default(),
        };
        axis.padding = Some([before, after - added[at]]);
    }
    Ok(axes)
}

fn transposed(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, filter] = args.first()?;
    let axes = cut_axes(b, args, x, &taps(b, filter)?)?;
    let channels = b.shape(filter)[1] * Dim::Fixed(args.int("group", 1)?);
    let filter = as_tensorflows(b, filter)?;
    as_image(b, x, &axes, |b, x, axes| {
        let surplus = |axis: &Axis| axis.extent() - axis.stride;
        let is_same = axes.iter().all(|it| {
            surplus(it) >= 0 && it.padding == Some([surplus(it) / 2, (surplus(it) + 1) / 2])
        });
        let (mut sizes, mut rest) = (b.sizes(x, 0..axes.len() + 1)?, vec![[0; 2]; axes.len() + 2]);
        for ((size, rest), axis) in sizes[1..].iter_mut().zip(&mut rest[1..]).zip(axes) {
            let [before, after] = axis.padding.filter(|_| !is_same).unwrap_or_default();
            // VALID takes an output that is longer by less than a stride.
            let longer = (-after).clamp(0, axis.stride - 1);
            *rest = [-before, -after - longer];
            let more = if is_same { 0 } else { surplus(axis) + longer };
            *size = b.formula([*size], |[size]| size * axis.stride as f64 + more as f64)?;
        }
        sizes.push(b.dim_scalar(channels)?);
        let attrs = [
            ("strides", steps(axes, |axis| axis.stride)),
            ("dilations", steps(axes, |axis| axis.dilation)),
            ("padding", text(if is_same { "SAME" } else { "VALID" })),
        ];
        let (op, sizes) = (
            if axes.len() == 2 { "Conv2DBackpropInput" } else { "Conv3DBackpropInputV2" },
            b.pack(&sizes, 0)?,
        );
        let y = as_tensorflow(b, op, &[sizes, filter, x], attrs)?;
        let y =
            b.pad(y, &Vec::from_iter(rest.iter().map(|&[_, after]| [0, after.max(0)])), None)?;
        let (y, zero) =
            (args.given(2).map_or(Ok(y), |bias| b.add(y, bias))?, b.scalar_like(y, 0.0)?);
        padded_or_cut(
            b,
            y,
            &Vec::from_iter(rest.iter().map(|pair| pair.map(|amount| amount.min(0)))),
            zero,
        )
    })
}

/// Adds each block to its place in a padded image, and cuts the padding off.
fn fold(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, image, block] = args.operands()?;
    let (image, axes) = (
        b.const_ints(image, "the image's shape")?,
        Axis::listed(args, &b.const_ints(block, "the block's shape")?)?,
    );
    let ([batch, rows, _], count) = (b.shape_of_rank(x, "the input")?, axes.len());
    ensure!(
        image.len() == count && image.iter().all(|size| (1..1 << 20).contains(size)),
        InvalidModel,
        "the image does not fit the block"
    );
    let (mut places, mut padded, mut taps) = (b.int(0), Vec::new(), 1i64);
    for (at, (axis, size)) in axes.iter().zip(&image).enumerate() {
        let size = size + axis.padding.unwrap_or_default().iter().sum::<i64>();
        let counts = [axis.taps, ((size - axis.extent()) / axis.stride + 1).max(0)]
            .map(|count| b.int(count));
        let operands = [
            places,
            b.positions_on(counts[0], at, 2 * count)?,
            b.positions_on(counts[1], count + at, 2 * count)?,
        ];
        places = b.formula(operands, |[places, tap, step]| {
            places * size as f64 + tap * axis.dilation as f64 + step * axis.stride as f64
        })?;
        padded.push(size);
        taps = taps.saturating_mul(axis.taps);
    }
    let channels = rows
        .fixed()
        .ok_or_else(|| error!(UnsupportedUse, "the number of channels must be fixed"))?
        / taps;
    let shape = [vec![batch, Dim::Fixed(channels)], shape_of(&padded)].concat();
    let zeros = b.zeros(b.dtype(x), &shape)?;
    let (planes, area) = (b.size_of(zeros, 0..2)?, b.size_of(zeros, 2..count + 2)?);
    let operands = [b.positions_on(planes, 0, 2)?, area, b.flatten(places)?];
    let positions = b.formula(operands, |[plane, area, place]| plane * area + place)?;
    let operands = flat_operands(b, [zeros, positions, x])?;
    let mut y = as_tensorflow(b, "TensorScatterAdd", &operands, [])
        .and_then(|sums| b.reshape_to(sums, &shape))?;
    for (at, axis) in axes.iter().enumerate() {
        let start = axis.padding.unwrap_or_default()[0];
        y = b.slice_axis(y, at + 2, start, Some(start + image[at]))?;
    }
    Ok(y)
}
