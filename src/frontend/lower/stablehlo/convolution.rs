//! Convolutions, in any layout.

use super::slices::{border, computed_border, scalars, spaced};
use super::{Attributes, as_tensorflow, list, text};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Casts, Formulas, Joins, Reshapes, Sizes, Transposes, is_same_padding};
use crate::ir::operators::inverse_order;
use crate::ir::source::Attr;
use crate::ir::{Builder, Value, fixed_dims};
use crate::support::diagnostic::{Result, ensure, error};

const NOTE: &str = "Up to three spatial axes, and no groups of the batch.";

pub const ENTRIES: &[SourceOp] = &[
    op("stablehlo.convolution", |b, args| convolution(b, args, args.operands()?, None)).note(NOTE),
    op("stablehlo.dynamic_conv", |b, args| {
        let [x, kernel, padding] = args.operands()?;
        convolution(b, args, [x, kernel], Some(padding))
    })
    .note(NOTE),
];

/// What a convolution does along one spatial axis.
#[derive(Clone, Copy)]
struct Axis {
    taps: i64,
    stride: i64,
    dilation: i64,
    /// The input's elements lie this far apart, as in a transposed convolution.
    spacing: i64,
    padding: [Value; 2],
}

/// The axes of one of the three tensors, in the order of `before`, the spatial ones, and `after`.
fn layout(
    args: &Args,
    rank: usize,
    side: &str,
    before: &[&str],
    after: &[&str],
) -> Result<Vec<usize>> {
    let named = |roles: &[&str]| {
        roles
            .iter()
            .map(|role| args.axis(&format!("{side}_{role}_dimension"), rank))
            .collect::<Result<Vec<_>>>()
    };
    let order =
        [named(before)?, args.axes(&format!("{side}_spatial_dimensions"), rank)?, named(after)?]
            .concat();
    ensure!(
        order.len() == rank && (0..rank).all(|axis| order.contains(&axis)),
        InvalidModel,
        "the {side} layout does not fit rank {rank}"
    );
    Ok(order)
}

fn convolution(
    b: &mut Builder,
    args: &Args,
    [x, kernel]: [Value; 2],
    padding: Option<Value>,
) -> Result<Value> {
    let (rank, dtype) = (b.rank(x), args.result_type()?);
    ensure!(
        (2..=5).contains(&rank),
        UnsupportedUse,
        "LiteRT convolves up to three spatial axes, so not {}",
        b.fact(x)
    );
    ensure!(
        args.attrs.get_or("batch_group_count", 1)? == 1,
        UnsupportedUse,
        "LiteRT has no groups of the batch, which gradients use"
    );
    let (count, x, kernel) = (rank - 2, b.cast(x, dtype)?, b.cast(kernel, dtype)?);
    let mut x = b.transpose(x, &layout(args, rank, "input", &["batch"], &["feature"])?)?;
    let kernel = b.transpose(
        kernel,
        &layout(args, rank, "kernel", &[], &["input_feature", "output_feature"])?,
    )?;
    let reversed = args.per_axis("window_reversal", count, 0)?;
    let mut kernel =
        b.reverse(kernel, &Vec::from_iter((0..count).filter(|&axis| reversed[axis] != 0)))?;

    let taps = fixed_dims(&b.shape(kernel)[..count])
        .ok_or_else(|| error!(UnsupportedUse, "the kernel's window must have a fixed size"))?;
    let padding = padding
        .map_or_else(|| args.per_axis("padding", 2 * count, 0).map(|all| b.int_vector(&all)), Ok)?;
    let padding = scalars(b, padding, 2 * count)?;
    let (strides, dilations, spacings) = (
        args.per_axis("window_strides", count, 1)?,
        args.per_axis("rhs_dilation", count, 1)?,
        args.per_axis("lhs_dilation", count, 1)?,
    );
    ensure!(
        [&taps, &strides, &dilations, &spacings].into_iter().flatten().all(|&step| step > 0),
        InvalidModel,
        "a size, stride or dilation is not positive"
    );
    let axis = |at: usize| Axis {
        taps: taps[at],
        stride: strides[at],
        dilation: dilations[at],
        spacing: spacings[at],
        padding: [padding[2 * at], padding[2 * at + 1]],
    };
    let mut axes = Vec::from_iter((0..count).map(axis));
    // The kernels take at least two spatial axes.
    while axes.len() < 2 {
        (x, kernel) = (b.expand_dims(x, 1)?, b.expand_dims(kernel, 0)?);
        axes.insert(
            0,
            Axis { taps: 1, stride: 1, dilation: 1, spacing: 1, padding: [b.int(0); 2] },
        );
    }
    let is_transposed = args.attrs.get_or("feature_group_count", 1)? == 1
        && axes.iter().any(|axis| axis.spacing > 1)
        && axes.iter().all(|axis| axis.stride == 1 && axis.dilation == 1);
    let y = match constant_padding(b, &axes) {
        Some(padding) if is_transposed => transposed(b, x, kernel, &axes, &padding)?,
        _ => forward(b, x, kernel, &axes)?,
    };
    let y = b.squeeze(y, &Vec::from_iter(1..1 + axes.len() - count))?;
    b.transpose(y, &inverse_order(&layout(args, rank, "output", &["batch"], &["feature"])?))
}

fn constant_padding(b: &Builder, axes: &[Axis]) -> Option<Vec<[i64; 2]>> {
    axes.iter()
        .map(|axis| Some([b.ints(axis.padding[0])?[0], b.ints(axis.padding[1])?[0]]))
        .collect()
}

/// One item for each axis of an image, given those for the spatial axes.
fn on_image<T: Copy>(spatial: impl Iterator<Item = T>, others: T) -> Vec<T> {
    [others].into_iter().chain(spatial).chain([others]).collect()
}

fn steps(axes: &[Axis], step: fn(&Axis) -> i64) -> Attr {
    list(on_image(axes.iter().map(step), 1))
}

fn forward(b: &mut Builder, x: Value, kernel: Value, axes: &[Axis]) -> Result<Value> {
    let zero = b.scalar_like(x, 0.0)?;
    let mut x = spaced(b, x, &on_image(axes.iter().map(|axis| axis.spacing - 1), 0), zero)?;
    let fits = |(at, (axis, padding)): (usize, (&Axis, [i64; 2]))| {
        is_same_padding(
            b.shape(x)[at + 1],
            (axis.taps - 1) * axis.dilation + 1,
            axis.stride,
            padding,
        )
    };
    let is_same = constant_padding(b, axes)
        .is_some_and(|padding| axes.iter().zip(padding).enumerate().all(fits));
    if !is_same {
        let none = [b.int(0); 2];
        x = computed_border(b, x, &on_image(axes.iter().map(|axis| axis.padding), none), zero)?;
    }
    let attrs = [
        ("strides", steps(axes, |axis| axis.stride)),
        ("dilations", steps(axes, |axis| axis.dilation)),
        ("padding", text(if is_same { "SAME" } else { "VALID" })),
    ];
    as_tensorflow(b, if axes.len() == 2 { "Conv2D" } else { "Conv3D" }, &[x, kernel], attrs)
}

/// A convolution of a spaced input that is padded by `taps - 1` is a transposed one with the kernel flipped.
fn transposed(
    b: &mut Builder,
    x: Value,
    kernel: Value,
    axes: &[Axis],
    padding: &[[i64; 2]],
) -> Result<Value> {
    let (count, zero) = (axes.len(), b.scalar_like(x, 0.0)?);
    let flipped = b.reverse(kernel, &Vec::from_iter(0..count))?;
    let filter = b.transpose(flipped, &Vec::from_iter((0..count).chain([count + 1, count])))?;
    let is_same = axes.iter().zip(padding).all(|(&Axis { taps, spacing, .. }, &[low, high])| {
        low == taps - 1 - (taps - spacing).max(0) / 2 && low + high == taps + spacing - 2
    });
    let mut sizes = b.sizes(x, 0..count + 2)?;
    sizes[count + 1] = b.dim(filter, count)?;
    for (size, &Axis { taps, spacing, .. }) in sizes[1..].iter_mut().zip(axes) {
        let rest = if is_same { 0 } else { taps - spacing };
        *size = b.formula([*size], |[size]| size * spacing as f64 + rest as f64)?;
    }
    let sizes = b.pack(&sizes, 0)?;
    let attrs = [
        ("strides", steps(axes, |axis| axis.spacing)),
        ("padding", text(if is_same { "SAME" } else { "VALID" })),
    ];
    let y = as_tensorflow(
        b,
        if count == 2 { "Conv2DBackpropInput" } else { "Conv3DBackpropInputV2" },
        &[sizes, filter, x],
        attrs,
    )?;
    let surplus = axes
        .iter()
        .zip(padding)
        .map(|(axis, pair)| pair.map(|amount| if is_same { 0 } else { amount + 1 - axis.taps }));
    border(b, y, &on_image(surplus, [0; 2]), zero)
}
