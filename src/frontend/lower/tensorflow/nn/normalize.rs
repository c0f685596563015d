//! Batch normalization and local response normalization.

use super::window::Layout;
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::build::{Arithmetic, Casts, Formulas, Reductions, Reshapes, Sizes};
use crate::ir::operators::{Binary, Fill, Normalize, Reduction, Unary};
use crate::ir::{Builder, Value, may_equal};
use crate::support::diagnostic::{Result, bail, ensure};

const OUTPUTS: &[&str] =
    &["y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3"];
const GRADIENTS: &[&str] =
    &["x_backprop", "scale_backprop", "offset_backprop", "reserve_space_3", "reserve_space_4"];
const GRADIENTS_V3: &[&str] =
    &["x_backprop", "scale_backprop", "offset_backprop", "reserve_space_4", "reserve_space_5"];

/// The kernel allocates and sums a row that is padded by this much on both sides.
const MAX_RADIUS: i64 = 1 << 16;

pub const ENTRIES: &[SourceOp] = &[
    multi("FusedBatchNorm", fused).outputs(OUTPUTS.split_at(5).0),
    multi("FusedBatchNormV2", fused).outputs(OUTPUTS.split_at(5).0),
    multi("FusedBatchNormV3", fused).outputs(OUTPUTS),
    multi("FusedBatchNormGrad", fused_gradient).outputs(GRADIENTS),
    multi("FusedBatchNormGradV2", fused_gradient).outputs(GRADIENTS),
    multi("FusedBatchNormGradV3", fused_gradient).outputs(GRADIENTS_V3),
    op("BatchNormWithGlobalNormalization", global),
    op("LRN", local_response),
];

fn global(b: &mut Builder, args: &Args) -> Result<Value> {
    let epsilon = args.attrs.get("variance_epsilon")?;
    let scaled = args.attrs.get("scale_after_normalization")?;
    b.in_float32(args.operands()?, |b, [x, mean, variance, offset, scale]| {
        let scale = if scaled { scale } else { b.scalar_like(x, 1.0)? };
        let factor = factor(b, scale, variance, epsilon)?;
        with_known_moments(b, x, mean, factor, offset)
    })
}

fn fused(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [input, scale, offset, mean, variance] = args.operands()?;
    let (rank, dtype) = (b.rank(input), b.dtype(input));
    ensure!(matches!(rank, 4 | 5), InvalidModel, "the input must have rank 4 or 5");
    let axis = if Layout::of(args.attrs)?.channels_first { 1 } else { rank - 1 };
    let epsilon = args.attrs.get_or("epsilon", 1e-4)?;
    let x = b.cast(input, b.dtype(scale))?;
    let channels = b.shape(x)[axis];
    let per_channel = |b: &mut Builder, vector| {
        let [length] = b.shape_of_rank(vector, "each parameter")?;
        ensure!(
            length.may_equal(channels),
            InvalidModel,
            "{length} values for {channels} channels"
        );
        // Keras 2's layer norm passes ones and zeros, whose length may be dynamic.
        let filled = b.operands_of(vector, Fill).map(|[_, element]| element);
        filled.map_or_else(|| b.vector_on_axis(vector, axis, rank), Ok)
    };
    let (scale, offset) = (per_channel(b, scale)?, per_channel(b, offset)?);
    if !args.attrs.get_or("is_training", true)? {
        let (centre, spread) = (per_channel(b, mean)?, per_channel(b, variance)?);
        let factor = factor(b, scale, spread, epsilon)?;
        let y = with_known_moments(b, x, centre, factor, offset)?;
        return Ok(vec![
            b.cast(y, dtype)?,
            mean,
            variance,
            mean,
            variance,
            b.scalar_like(mean, 0.0)?,
        ]);
    }

    let others: Vec<usize> = (0..rank).filter(|&other| other != axis).collect();
    let centre = b.reduce(Reduction::Mean, x, &others, true)?;
    let centred = b.sub(x, centre)?;
    let squares = b.unary(Unary::Square, centred)?;
    let spread = b.reduce(Reduction::Mean, squares, &others, true)?;
    let factor = factor(b, scale, spread, epsilon)?;
    let y = b.mul(centred, factor)?;
    let y = b.add(y, offset)?;

    let unbiased = bessel_correction(b, x, &others, spread)?;
    let weight = args.attrs.get_or("exponential_avg_factor", 1f32)?;
    let mut results = vec![b.cast(y, dtype)?];
    for (old, new) in [(mean, centre), (variance, unbiased)] {
        let new = b.squeeze(new, &others)?;
        results.push(if weight == 1.0 { new } else { blend(b, old, new, weight.into())? });
    }
    // The gradient reads the moments from the reserve spaces. The last is only for cuDNN.
    results.extend([
        b.squeeze(centre, &others)?,
        b.squeeze(spread, &others)?,
        b.scalar_like(spread, 0.0)?,
    ]);
    Ok(results)
}

fn fused_gradient(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let &[gradient, input, scale, mean, variance, ..] = args.inputs else {
        bail!(InvalidModel, "takes at least 5 operands");
    };
    let (rank, dtype) = (b.rank(input), b.dtype(scale));
    let fits = matches!(rank, 4 | 5) && may_equal(&b.shape(gradient), &b.shape(input));
    ensure!(fits, InvalidModel, "the input and its gradient must have one shape, of rank 4 or 5");
    let axis = if Layout::of(args.attrs)?.channels_first { 1 } else { rank - 1 };
    let others = Vec::from_iter((0..rank).filter(|&other| other != axis));
    let (x, gradient) = (b.cast(input, dtype)?, b.cast(gradient, dtype)?);
    let gradient = b.reshape_like(gradient, x)?;
    let [scale, mean, variance] = [scale, mean, variance].map(|p| b.vector_on_axis(p, axis, rank));
    let (scale, one) = (scale?, b.scalar(dtype, 1.0)?);
    let inverse = factor(b, one, variance?, args.attrs.get_or("epsilon", 1e-4)?)?;
    let normal = b.formula([x, mean?, inverse], |[x, mean, inverse]| (x - mean) * inverse)?;
    let products = b.mul(gradient, normal)?;
    let by_scale = b.reduce(Reduction::Sum, products, &others, true)?;
    let by_offset = b.reduce(Reduction::Sum, gradient, &others, true)?;

    let mut by_normal = gradient;
    if args.attrs.get_or("is_training", true)? {
        let operands = [gradient, normal, by_scale, by_offset, count_along(b, x, &others)?];
        by_normal = b.formula(operands, |[gradient, normal, by_scale, by_offset, count]| {
            gradient - by_offset / count - normal * (by_scale / count)
        })?;
    }
    let by_input =
        b.formula([by_normal, scale, inverse], |[x, scale, inverse]| x * (scale * inverse))?;
    let by_input = b.reshape_like(by_input, x)?;
    Ok(vec![b.cast(by_input, b.dtype(input))?, b.flatten(by_scale)?, b.flatten(by_offset)?])
}

/// The number of elements of `x` along `axes`, in its type.
fn count_along(b: &mut Builder, x: Value, axes: &[usize]) -> Result<Value> {
    let shape = b.shape(x);
    let sizes = b.dims_vector(&Vec::from_iter(axes.iter().map(|&axis| shape[axis])))?;
    let sizes = b.cast(sizes, b.dtype(x))?;
    b.reduce(Reduction::Prod, sizes, &[0], false)
}

/// `scale / sqrt(variance + epsilon)`
fn factor(b: &mut Builder, scale: Value, variance: Value, epsilon: f32) -> Result<Value> {
    let epsilon = b.scalar_like(variance, epsilon.into())?;
    let variance = b.add(variance, epsilon)?;
    let inverse = b.unary(Unary::Rsqrt, variance)?;
    b.mul(inverse, scale)
}

/// `x * factor + (offset - mean * factor)`, which with constant parameters is two operators.
fn with_known_moments(
    b: &mut Builder,
    x: Value,
    mean: Value,
    factor: Value,
    offset: Value,
) -> Result<Value> {
    let (scaled, moved) = (b.mul(x, factor)?, b.mul(mean, factor)?);
    let shift = b.sub(offset, moved)?;
    b.add(scaled, shift)
}

/// `variance * n / max(n - 1, 1)`, where `n` counts the elements of `x` along `axes`.
fn bessel_correction(b: &mut Builder, x: Value, axes: &[usize], variance: Value) -> Result<Value> {
    let count = count_along(b, x, axes)?;
    let one = b.scalar_like(count, 1.0)?;
    let freedom = b.sub(count, one)?;
    let freedom = b.binary(Binary::Maximum, freedom, one)?;
    let ratio = b.div(count, freedom)?;
    b.mul(variance, ratio)
}

fn blend(b: &mut Builder, old: Value, new: Value, weight: f64) -> Result<Value> {
    let (kept, taken) = (b.scalar_like(old, 1.0 - weight)?, b.scalar_like(new, weight)?);
    let (old, new) = (b.mul(old, kept)?, b.mul(new, taken)?);
    b.add(old, new)
}

fn local_response(b: &mut Builder, args: &Args) -> Result<Value> {
    let radius = args.attrs.get_or("depth_radius", 5)?;
    let in_range = (0..=MAX_RADIUS).contains(&radius);
    ensure!(in_range, UnsupportedUse, "`depth_radius` must be from 0 to {MAX_RADIUS}");
    let op = Normalize::LocalResponse {
        radius: radius as i32,
        bias: args.attrs.get_or("bias", 1.0)?,
        alpha: args.attrs.get_or("alpha", 1.0)?,
        beta: args.attrs.get_or("beta", 0.5)?,
    };
    b.push(op, args.inputs)
}
