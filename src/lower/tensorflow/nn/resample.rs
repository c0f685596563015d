//! Resizing with filters that LiteRT has no kernel for. Each axis in turn becomes a weighted sum of
//! gathered pixels. The weights are worked out here, in float32 as TensorFlow does, because
//! rounding decides which pixels count.

use std::f32::consts::PI;

use super::resize::sampling;
use crate::compose::{Arithmetic, Casts, Gathers, Reductions};
use crate::diagnostic::{Result, bail, ensure};
use crate::ir::{Builder, DType, Tensor, Value};
use crate::lower::tensorflow::{Args, SourceOp, op};
use crate::operators::{Reduction, Sampling, new_size};

const NOTE: &str = "The height and width must be fixed, before and after.";

pub const ENTRIES: &[SourceOp] = &[
    op("ResizeArea", |b, args| {
        let sampling = sampling(args)?;
        resample(b, args.operands()?, |axis, at| area(axis, at, sampling))
    })
    .note(NOTE),
    op("ResizeBicubic", |b, args| {
        let sampling = sampling(args)?;
        resample(b, args.operands()?, |axis, at| bicubic(axis, at, sampling))
    })
    .note(NOTE),
    op("ScaleAndTranslate", scale_and_translate)
        .note("The height, width, scale and translation must be fixed."),
];

/// Weights for one axis.
const MAX_WEIGHTS: usize = 1 << 22;

/// Pixels along one axis, below which float32 can tell their positions apart.
const MAX_LENGTH: i64 = 1 << 20;

/// TensorFlow looks its bicubic weights up in a table with this many steps to a pixel.
const BICUBIC_STEPS: f32 = 1024.0;

#[derive(Clone, Copy)]
struct Axis {
    /// 0 for the height, 1 for the width.
    index: usize,
    from: i64,
    to: i64,
}

/// The input pixels that make one output pixel. Those past an edge repeat the edge.
struct Span {
    first: i64,
    weights: Vec<f32>,
}

impl Span {
    fn new(pixels: std::ops::Range<i64>, weight: impl Fn(i64) -> f32) -> Self {
        Self { first: pixels.start, weights: pixels.map(weight).collect() }
    }

    fn normalized(mut self) -> Self {
        let total: f32 = self.weights.iter().sum();
        let factor = if total.abs() < 1000.0 * f32::MIN_POSITIVE { 0.0 } else { total.recip() };
        self.weights.iter_mut().for_each(|weight| *weight *= factor);
        self
    }
}

fn resample(
    b: &mut Builder,
    [images, size]: [Value; 2],
    span: impl Fn(Axis, f32) -> Span,
) -> Result<Value> {
    let shape = b.shape_of_rank::<4>(images, "the images")?;
    let mut images = b.cast(images, DType::F32)?;
    for (index, to) in new_size(b.fact(size))?.into_iter().enumerate() {
        let (Some(from @ 1..=MAX_LENGTH), Some(to @ ..=MAX_LENGTH)) =
            (shape[index + 1].fixed(), to.fixed())
        else {
            bail!(UnsupportedUse, "the height and width must be fixed, from 1 to {MAX_LENGTH}");
        };
        let (mut spans, mut taps) = (Vec::new(), 1);
        for at in 0..to {
            let span = span(Axis { index, from, to }, at as f32);
            taps = taps.max(span.weights.len());
            ensure!(
                taps * to as usize <= MAX_WEIGHTS,
                Limit,
                "it needs over {MAX_WEIGHTS} weights"
            );
            spans.push(span);
        }
        let cells = || spans.iter().flat_map(|span| (0..taps).map(move |tap| (span, tap)));
        let pixels = cells().map(|(span, tap)| (span.first + tap as i64).clamp(0, from - 1));
        let weights = cells().map(|(span, tap)| span.weights.get(tap).map_or(0.0, |&w| w.into()));
        let table = [to, taps as i64, 1, 1];
        let pixels = b.constant(Tensor::from_ints(DType::I32, &table[..2], pixels)?);
        let weights = b.constant(Tensor::from_floats(DType::F32, &table[..4 - index], weights)?);
        images = b.gather(images, pixels, index + 1, 0)?;
        images = b.mul(images, weights)?;
        images = b.reduce(Reduction::Sum, images, &[index + 2], false)?;
    }
    Ok(images)
}

fn area(axis: Axis, at: f32, sampling: Sampling) -> Span {
    let step = sampling.step(axis.from, axis.to);
    let (start, end) = (at * step, (at + 1.0) * step);
    let overlap = |pixel: i64| end.min(pixel as f32 + 1.0) - start.max(pixel as f32);
    Span::new(start.floor() as i64..end.ceil() as i64, |pixel| overlap(pixel) / step)
}

fn bicubic(axis: Axis, at: f32, sampling: Sampling) -> Span {
    let offset = sampling.centre();
    let centre = (at + offset) * sampling.step(axis.from, axis.to) - offset;
    let below = centre.floor() as i64;
    let fraction = ((centre - centre.floor()) * BICUBIC_STEPS).round_ties_even() / BICUBIC_STEPS;
    let distance = |pixel: i64| ((pixel - below) as f32 - fraction).abs();
    if sampling.half_pixel_centers {
        let inside = (below - 1).max(0)..(below + 3).min(axis.from);
        Span::new(inside, |pixel| cubic(distance(pixel), 0.0, 0.5)).normalized()
    } else {
        Span::new(below - 1..below + 3, |pixel| cubic(distance(pixel), 0.0, 0.75))
    }
}

fn scale_and_translate(b: &mut Builder, args: &Args) -> Result<Value> {
    let [images, size, scale, translation] = args.operands()?;
    let pair = |value| b.floats(value).filter(|pair| pair.len() == 2);
    let (Some(scale), Some(translation)) = (pair(scale), pair(translation)) else {
        bail!(UnsupportedUse, "the scale and translation must be constant pairs");
    };
    ensure!(scale.iter().all(|&scale| scale > 0.0), InvalidModel, "the scale must be positive");
    let (radius, filter) = filter(args.attrs.get_or("kernel_type", "lanczos3")?)?;
    let antialias = args.attrs.get_or("antialias", true)?;
    resample(b, [images, size], |axis, at| {
        let step = (scale[axis.index] as f32).recip();
        let centre = (at + 0.5) * step - step * translation[axis.index] as f32;
        if !(0.0..=axis.from as f32).contains(&centre) {
            return Span { first: 0, weights: Vec::new() };
        }
        let width = if antialias { step.max(1.0) } else { 1.0 };
        let bounds =
            [(centre - radius * width - 0.5).ceil(), (centre + radius * width - 0.5).floor()];
        let [first, last] = bounds.map(|pixel| (pixel as i64).clamp(0, axis.from - 1));
        let distance = |pixel: i64| ((pixel as f32 + 0.5 - centre) * width.recip()).abs();
        Span::new(first..last + 1, |pixel| filter(distance(pixel))).normalized()
    })
}

/// A filter's radius, and its weight at a distance.
type Filter = (f32, fn(f32) -> f32);

fn filter(name: &str) -> Result<Filter> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "lanczos1" => (1.0, |x| lanczos(x, 1.0)),
        "lanczos3" => (3.0, |x| lanczos(x, 3.0)),
        "lanczos5" => (5.0, |x| lanczos(x, 5.0)),
        "gaussian" => (1.5, |x| if x < 1.5 { libm::expf(-2.0 * x * x) } else { 0.0 }),
        "box" => (1.0, |x| if x == 0.5 { 0.5 } else { f32::from(x < 0.5) }),
        "triangle" => (1.0, |x| (1.0 - x).max(0.0)),
        "keyscubic" => (2.0, |x| cubic(x, 0.0, 0.5)),
        "mitchellcubic" => (2.0, |x| cubic(x, 1.0 / 3.0, 1.0 / 3.0)),
        _ => bail!(InvalidModel, "there is no kernel type `{name}`"),
    })
}

fn lanczos(x: f32, radius: f32) -> f32 {
    let sinc = |x: f32| libm::sinf(PI * x) / (PI * x);
    match x {
        ..=1e-3 => 1.0,
        _ if x > radius => 0.0,
        _ => sinc(x) * sinc(x / radius),
    }
}

/// The cubic filters of Mitchell and Netravali, with their parameters B and C.
fn cubic(x: f32, b: f32, c: f32) -> f32 {
    let coefficients = match x {
        ..1.0 => [12.0 - 9.0 * b - 6.0 * c, 12.0 * b + 6.0 * c - 18.0, 0.0, 6.0 - 2.0 * b],
        1.0..2.0 => [-b - 6.0 * c, 6.0 * b + 30.0 * c, -12.0 * b - 48.0 * c, 8.0 * b + 24.0 * c],
        _ => return 0.0,
    };
    coefficients.iter().fold(0.0, |sum, coefficient| sum * x + coefficient) / 6.0
}
