//! Resizing with filters that LiteRT has no kernel for. Each axis in turn becomes a weighted sum of
//! gathered pixels. The weights follow TensorFlow's order of operations, because rounding decides which
//! pixels count. At fixed sizes they fold.

use std::f64::consts::PI;

use super::resize::sampling;
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::DType::{F32, I32};
use crate::ir::build::{
    Beside, Casts, Fills, Formula, Formulas, Gathers, Lookups, Reductions, Reshapes, Sizes, Slices,
    Term,
};
use crate::ir::operators::{Binary, Reduction, Sampling, Unary, new_size};
use crate::ir::{Builder, Dim, Value, element_count};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("ResizeArea", |b, args| {
        let sampling = sampling(args)?;
        resample(b, args.operands()?, |axis| area(axis, sampling))
    }),
    op("ResizeBicubic", |b, args| {
        let sampling = sampling(args)?;
        resample(b, args.operands()?, |axis| bicubic(axis, sampling))
    }),
    op("ScaleAndTranslate", scale_and_translate),
];

/// Weights for one axis.
const MAX_WEIGHTS: i64 = 1 << 22;

/// Pixels along one axis, below which float32 can tell their positions apart.
const MAX_LENGTH: i64 = 1 << 20;

/// TensorFlow looks its bicubic weights up in a table with this many steps to a pixel.
const BICUBIC_STEPS: f64 = 1024.0;

/// Its terms are float32.
#[derive(Clone, Copy)]
struct Axis<'s> {
    /// 0 for the height, 1 for the width.
    index: usize,
    from: Term<'s>,
    to: Term<'s>,
    /// The numbers of the output's pixels, as a column.
    at: Term<'s>,
}

impl<'s> Axis<'s> {
    /// Input pixels for each output pixel.
    fn step(self, sampling: Sampling) -> Term<'s> {
        if !sampling.align_corners {
            return self.from / self.to;
        }
        let corner = self.to.gt(1.0).cast(F32);
        (self.from - corner) / (self.to - corner)
    }

    fn clamp(self, pixel: Term<'s>) -> Term<'s> {
        pixel.min(self.from - 1.0).max(0.0)
    }

    /// This axis's element of a pair.
    fn own(self, pair: Value) -> Term<'s> {
        self.from.apply(|b, _| b.index_axis(pair, 0, self.index as i64))
    }
}

/// In each row, the input pixels that make one output pixel. Those past an edge repeat the edge.
struct Spans<'s> {
    pixels: Term<'s>,
    weights: Term<'s>,
}

impl<'s> Spans<'s> {
    /// All rows are as long as the longest, and have no weight past their `last` pixel.
    fn new(first: Term<'s>, last: Term<'s>, weight: impl Fn(Term<'s>) -> Term<'s>) -> Self {
        let taps = (last - first).apply(|b, reaches| {
            let longest = b.reduce(Reduction::Max, reaches, &[0, 1], false)?;
            let count = b.formula([longest], |[reach]| (reach + 1.0).max(1.0).cast(I32))?;
            let table = [b.shape(reaches)[0], b.single_element(count, "the count of weights")?];
            let fits = element_count(&table).fixed().is_none_or(|all| all <= MAX_WEIGHTS);
            ensure!(fits, Limit, "it needs over {MAX_WEIGHTS} weights");
            b.iota(count)
        });
        let pixels = first + taps.cast(F32);
        Self { pixels, weights: weight(pixels).when(pixels.binary(Binary::LessEqual, last), 0.0) }
    }

    fn normalized(self) -> Self {
        let total = self.weights.apply(|b, weights| b.reduce(Reduction::Sum, weights, &[1], true));
        let is_sound = total.abs().gt(f64::from(1000.0 * f32::MIN_POSITIVE));
        Self { weights: self.weights * (1.0 / total).when(is_sound, 0.0), ..self }
    }
}

fn resample(
    b: &mut Builder,
    [images, size]: [Value; 2],
    spans: impl for<'s> Fn(Axis<'s>) -> Spans<'s>,
) -> Result<Value> {
    let shape = b.shape_of_rank::<4>(images, "the images")?;
    let lengths = [shape[1], shape[2]].into_iter().chain(new_size(b.fact(size))?);
    let fit = lengths.filter_map(Dim::fixed).all(|length| (1..=MAX_LENGTH).contains(&length));
    ensure!(fit, UnsupportedUse, "the height and width must be from 1 to {MAX_LENGTH}");
    let mut images = b.cast(images, F32)?;
    for index in 0..2 {
        let (from, to) = (b.dim(images, index + 1)?, b.index_axis(size, 0, index as i64)?);
        let at = b.column_of_numbers(to)?;
        images = b.formula([images, from, to, at], |[images, from, to, at]| {
            let axis = Axis { index, from: from.cast(F32), to: to.cast(F32), at: at.cast(F32) };
            let Spans { pixels, weights } = spans(axis);
            let pixels = axis.clamp(pixels).cast(I32).value;
            let weights = weights.apply(|b, weights| {
                b.reshape_to(weights, &[b.shape(weights), vec![Dim::Fixed(1); 2 - index]].concat())
            });
            let terms = images.apply(|b, images| b.gather(images, pixels, index + 1, 0)) * weights;
            terms.apply(|b, terms| b.reduce(Reduction::Sum, terms, &[index + 2], false))
        })?;
    }
    Ok(images)
}

fn area(axis: Axis, sampling: Sampling) -> Spans {
    let step = axis.step(sampling);
    let (start, end) = (axis.at * step, (axis.at + 1.0) * step);
    let share = |pixel| (end.min(pixel + 1.0) - start.max(pixel)) / step;
    Spans::new(start.floor(), end.unary(Unary::Ceil) - 1.0, share)
}

fn bicubic(axis: Axis, sampling: Sampling) -> Spans {
    let offset = f64::from(sampling.centre());
    let centre = (axis.at + offset) * axis.step(sampling) - offset;
    let below = centre.floor();
    let fraction = ((centre - below) * BICUBIC_STEPS).unary(Unary::Round) / BICUBIC_STEPS;
    let taps = 4.0.beside(below).cast(I32).apply(Builder::iota).cast(F32) - 1.0;
    let (pixels, distance) = (below + taps, (taps - fraction).abs());
    if sampling.half_pixel_centers {
        let weights = cubic(distance, 0.0, 0.5).when(pixels.eq(axis.clamp(pixels)), 0.0);
        Spans { pixels, weights }.normalized()
    } else {
        Spans { pixels, weights: cubic(distance, 0.0, 0.75) }
    }
}

fn scale_and_translate(b: &mut Builder, args: &Args) -> Result<Value> {
    let [images, size, scale, translation] = args.operands()?;
    let is_pair = |value| b.dtype(value) == F32 && b.shape(value) == [Dim::Fixed(2)];
    ensure!(
        is_pair(scale) && is_pair(translation),
        UnsupportedUse,
        "the scale and translation must be pairs"
    );
    let is_positive = b.floats(scale).is_none_or(|pair| pair.iter().all(|&scale| scale > 0.0));
    ensure!(is_positive, InvalidModel, "the scale must be positive");
    let (radius, filter) = filter(args.attrs.get_or("kernel_type", "lanczos3")?)?;
    let antialias = args.attrs.get_or("antialias", true)?;
    resample(b, [images, size], |axis| {
        let step = 1.0 / axis.own(scale);
        let centre = (axis.at + 0.5) * step - step * axis.own(translation);
        let is_inside = centre.eq(centre.min(axis.from).max(0.0));
        let width = if antialias { step.max(1.0) } else { 1.0.beside(step) };
        let first = axis.clamp((centre - width * radius - 0.5).unary(Unary::Ceil));
        let last = axis.clamp((centre + width * radius - 0.5).floor());
        Spans::new(first, last.when(is_inside, -1.0), |pixel| {
            filter([((pixel + 0.5 - centre) * (1.0 / width)).abs()])
        })
        .normalized()
    })
}

/// A filter's radius, and its weight at a distance.
fn filter(name: &str) -> Result<(f64, Formula<1>)> {
    Ok(match name.to_ascii_lowercase().as_str() {
        "lanczos1" => (1.0, |[x]| lanczos(x, 1.0)),
        "lanczos3" => (3.0, |[x]| lanczos(x, 3.0)),
        "lanczos5" => (5.0, |[x]| lanczos(x, 5.0)),
        "gaussian" => (1.5, |[x]| (x * x * -2.0).exp().when(x.lt(1.5), 0.0)),
        "box" => (1.0, |[x]| x.when(x.eq(0.5), x.lt(0.5).cast(F32))),
        "triangle" => (1.0, |[x]| (1.0 - x).max(0.0)),
        "keyscubic" => (2.0, |[x]| cubic(x, 0.0, 0.5)),
        "mitchellcubic" => (2.0, |[x]| cubic(x, 1.0 / 3.0, 1.0 / 3.0)),
        _ => bail!(InvalidModel, "there is no kernel type `{name}`"),
    })
}

fn lanczos(x: Term, radius: f64) -> Term {
    let [near, far] = [x, x / radius].map(|x| (x * PI).sin() / (x * PI));
    (near * far).when(x.binary(Binary::LessEqual, radius), 0.0).when(x.gt(1e-3), 1.0)
}

/// The cubic filters of Mitchell and Netravali, with their parameters B and C.
fn cubic(x: Term, b: f64, c: f64) -> Term {
    let near = [12.0 - 9.0 * b - 6.0 * c, 12.0 * b + 6.0 * c - 18.0, 0.0, 6.0 - 2.0 * b];
    let far = [-b - 6.0 * c, 6.0 * b + 30.0 * c, -12.0 * b - 48.0 * c, 8.0 * b + 24.0 * c];
    x.polynomial(&near).when(x.lt(1.0), x.polynomial(&far).when(x.lt(2.0), 0.0)) / 6.0
}
