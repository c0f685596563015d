//! Normalizations.

use super::attributes::Attributes;
use super::sizes::Indices;
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::frontend::lower::tensorflow::as_tensorflow;
use crate::ir::build::{Casts, Formulas, Reductions, Reshapes, Sizes, Term};
use crate::ir::operators::{Binary, Reduction, Reshape, Unary};
use crate::ir::source::Attr;
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::{Result, ensure, error};

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.BatchNormalization", batch).note("Not in training mode."),
    op("onnx.InstanceNormalization", instance),
    op("onnx.GroupNormalization", group),
    multi("onnx.LayerNormalization", |b, args| {
        let [x, scale] = args.first()?;
        layer(b, x, args.axis(b.rank(x), -1)?, [Some(scale), args.given(2)], args.float("epsilon", 1e-5)?).map(Vec::from)
    }),
    op("onnx.RMSNormalization", rms),
    op("onnx.SimplifiedLayerNormalization", rms).note("ONNX Runtime's name for `RMSNormalization`."),
    op("onnx.MeanVarianceNormalization", |b, args| {
        let (x, epsilon) = (args.operand(0)?, args.float("epsilon", 1e-9)?);
        let axes = args.axes(b, 1, b.rank(x))?.unwrap_or(vec![0, 2, 3]);
        let axes = if axes.is_empty() { (0..b.rank(x)).collect() } else { axes };
        b.formula([x], |[x]| (x - mean(x, &axes)) / (variance(x, &axes).sqrt() + epsilon))
    }),
    op("onnx.LpNormalization", |b, args| {
        let (x, is_euclidean) = (args.operand(0)?, args.int("p", 2)? == 2);
        let axis = args.axis(b.rank(x), -1)?;
        ensure!(axis > 0 || b.rank(x) == 1, UnsupportedUse, "it cannot normalize across the batch");
        let sum = |b: &mut Builder, x| b.reduce(Reduction::Sum, x, &[axis], true);
        b.formula([x], |[x]| {
            let norm = if is_euclidean { x.square().apply(sum).sqrt() } else { x.abs().apply(sum) };
            x / norm.max(f64::from(f32::MIN_POSITIVE))
        })
    })
    .note("Not across the batch. A norm of 0 gives zeros, as in ONNX Runtime, where older releases of ONNX have NaN."),
    op("onnx.LRN", |b, args| {
        let size = args.positive("size")?;
        ensure!(size % 2 == 1, UnsupportedUse, "`size` must be odd");
        let [alpha, beta, bias] = [args.float("alpha", 1e-4)? / size as f64, args.float("beta", 0.75)?, args.float("bias", 1.0)?].map(|x| Attr::Float(x as f32));
        let attrs = [("depth_radius", Attr::Int(size / 2)), ("alpha", alpha), ("beta", beta), ("bias", bias)];
        b.on_last_axis(args.operand(0)?, 1, |b, x| as_tensorflow(b, "LRN", &[x], attrs))
    })
    .note("Of images, with an odd `size`."),
];

fn mean<'s>(x: Term<'s>, axes: &[usize]) -> Term<'s> {
    x.apply(|b, x| b.reduce(Reduction::Mean, x, axes, true))
}

fn variance<'s>(x: Term<'s>, axes: &[usize]) -> Term<'s> {
    mean(x.binary(Binary::SquaredDifference, mean(x, axes)), axes)
}

/// Half precision is too narrow for the squares.
fn widened(b: &mut Builder, x: Value) -> Result<Value> {
    if b.dtype(x).size() == Some(2) { b.cast(x, DType::F32) } else { Ok(x) }
}

/// The normal values, the mean, and the inverse of the standard deviation.
fn standardized(b: &mut Builder, x: Value, axes: &[usize], epsilon: f64) -> Result<[Value; 3]> {
    let (dtype, x) = (b.dtype(x), widened(b, x)?);
    let centre = b.formula([x], |[x]| mean(x, axes))?;
    let inverse = b.formula([x], |[x]| (variance(x, axes) + epsilon).unary(Unary::Rsqrt))?;
    Ok([
        b.formula([x, centre, inverse], |[x, centre, inverse]| {
            ((x - centre) * inverse).cast(dtype)
        })?,
        centre,
        inverse,
    ])
}

fn affine(b: &mut Builder, mut y: Value, [scale, bias]: [Option<Value>; 2]) -> Result<Value> {
    for (kind, parameter) in [(Binary::Mul, scale), (Binary::Add, bias)] {
        y = parameter
            .map_or(Ok(y), |it| b.formula([y, it], |[y, it]| y.binary(kind, it.cast(y.dtype()))))?;
    }
    Ok(y)
}

/// Operands 1 and 2, which have a value for each index of axis 1.
fn affine_by_channel(b: &mut Builder, args: &Args, y: Value) -> Result<Value> {
    let ([_, scale, bias], rank) = (args.first()?, b.rank(y));
    b.axis_size(y, 1)?;
    let parameters =
        [Some(b.vector_on_axis(scale, 1, rank)?), Some(b.vector_on_axis(bias, 1, rank)?)];
    affine(b, y, parameters)
}

pub fn layer(
    b: &mut Builder,
    x: Value,
    axis: usize,
    parameters: [Option<Value>; 2],
    epsilon: f64,
) -> Result<[Value; 3]> {
    let [normal, centre, inverse] = standardized(b, x, &Vec::from_iter(axis..b.rank(x)), epsilon)?;
    Ok([affine(b, normal, parameters)?, centre, inverse])
}

fn rms(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, scale] = args.first()?;
    root_mean_square(b, x, args.axis(b.rank(x), -1)?, scale, args.float("epsilon", 1e-5)?)
}

pub fn root_mean_square(
    b: &mut Builder,
    x: Value,
    axis: usize,
    scale: Value,
    epsilon: f64,
) -> Result<Value> {
    let (axes, x) = (Vec::from_iter(axis..b.rank(x)), widened(b, x)?);
    b.formula([x, scale], |[x, scale]| {
        (x * (mean(x.square(), &axes) + epsilon).unary(Unary::Rsqrt)).cast(scale.dtype()) * scale
    })
}

fn batch(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x, scale, bias, mean, variance], epsilon) =
        (args.operands()?, args.float("epsilon", 1e-5)?);
    let is_plain = !args.flag("training_mode", false)?
        && args.flag("spatial", true)?
        && args.result_count() == 1;
    ensure!(is_plain, UnsupportedUse, "it is in training mode, or not spatial");
    let factor = b.formula([scale, variance], |[scale, variance]| {
        scale * (variance + epsilon).unary(Unary::Rsqrt).cast(scale.dtype())
    })?;
    let shift = b.formula([bias, mean, factor], |[bias, mean, factor]| {
        bias - mean.cast(bias.dtype()) * factor
    })?;
    affine_by_channel(b, &Args { inputs: &[x, factor, shift], ..*args }, x)
}

/// As `[batch, groups, channels in a group, places]`, in which no axis mixes channels and places.
fn in_groups(b: &mut Builder, x: Value, groups: i64, epsilon: f64) -> Result<Value> {
    let channels = b.axis_size(x, 1)?.fixed().filter(|channels| channels % groups == 0);
    let channels = channels
        .ok_or_else(|| error!(UnsupportedUse, "{} does not fit {groups} groups", b.fact(x)))?;
    let places = b.shape(x)[2..].iter().fold(Dim::Fixed(1), |count, &size| count * size);
    let grouped = b.reshape_to(
        x,
        &[b.shape(x)[0], Dim::Fixed(groups), Dim::Fixed(channels / groups), places],
    )?;
    Ok(standardized(b, grouped, &[2, 3], epsilon)?[0])
}

fn instance(b: &mut Builder, args: &Args) -> Result<Value> {
    let (x, epsilon) = (args.operand(0)?, args.float("epsilon", 1e-5)?);
    // PyTorch exports a group norm as this op between two reshapes.
    if let (Some([images, _]), &[batch, Dim::Fixed(groups @ 1..), _]) =
        (b.operands_of(x, Reshape), &b.shape(x)[..])
        && matches!(b.shape(images)[..], [own, Dim::Fixed(channels), _, ..] if own == batch && channels % groups == 0)
    {
        let normal = in_groups(b, images, groups, epsilon)?;
        return affine_by_channel(b, args, normal).and_then(|y| b.reshape_like(y, x));
    }
    let [normal, ..] = standardized(b, x, &Vec::from_iter(2..b.rank(x)), epsilon)?;
    affine_by_channel(b, args, normal)
}

/// Before opset 21, the scale and the bias have a value for each group.
fn group(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x, scale], groups) = (args.first()?, args.positive("num_groups")?);
    let normal = in_groups(b, x, groups, args.float("epsilon", 1e-5)?)?;
    if b.shape(scale) == [Dim::Fixed(groups)] {
        return affine_by_channel(b, args, normal).and_then(|y| b.reshape_like(y, x));
    }
    b.reshape_like(normal, x).and_then(|normal| affine_by_channel(b, args, normal))
}
