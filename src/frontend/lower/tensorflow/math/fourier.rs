//! Fourier transforms of any fixed length. The one builtin takes reals and powers of two, so every
//! transform is written in terms of [`half_spectrum`].

use std::f64::consts::{PI, TAU};

use easy_ext::ext;

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{
    Beside, Formulas, Gathers, Pair, Products, Reshapes, Slices, Term, Transposes,
};
use crate::ir::operators::Rfft2d;
use crate::ir::{Builder, DType, Dim, Tensor, Value};
use crate::support::diagnostic::{Result, ensure, error};

const NOTE: &str = "The lengths must be fixed, and at most 1,048,576.";

pub const ENTRIES: &[SourceOp] = &[
    op("FFT", |b, args| lower_complex(b, args, 1, forward)).note(NOTE),
    op("FFT2D", |b, args| lower_complex(b, args, 2, forward)).note(NOTE),
    op("FFT3D", |b, args| lower_complex(b, args, 3, forward)).note(NOTE),
    op("IFFT", |b, args| lower_complex(b, args, 1, inverse)).note(NOTE),
    op("IFFT2D", |b, args| lower_complex(b, args, 2, inverse)).note(NOTE),
    op("IFFT3D", |b, args| lower_complex(b, args, 3, inverse)).note(NOTE),
    op("IRFFT", |b, args| lower_to_real(b, args, 1)).note(NOTE),
    op("IRFFT2D", |b, args| lower_to_real(b, args, 2)).note(NOTE),
    op("IRFFT3D", |b, args| lower_to_real(b, args, 3)).note(NOTE),
    op("RFFT", |b, args| lower_from_real(b, args, 1)).note(NOTE),
    op("RFFT2D", |b, args| lower_from_real(b, args, 2)).note(NOTE),
    op("RFFT3D", |b, args| lower_from_real(b, args, 3)).note(NOTE),
];

/// Transforms other than the builtin's store tables of their length.
const MAX_LENGTH: i64 = 1 << 20;

/// Up to this length a matrix, of at most 1 MB, takes the place of Bluestein's algorithm.
const MAX_MATRIX_LENGTH: i64 = 512;

/// A complex transform of this length along the last axis.
type Transform = for<'s> fn(Pair<'s>, i64) -> Pair<'s>;

fn lower_complex(b: &mut Builder, args: &Args, axes: usize, step: Transform) -> Result<Value> {
    let [z] = args.operands()?;
    let lengths = transformed_dims(b, z, DType::C64, axes)?.into_iter().map(|dim| {
        dim.fixed().ok_or_else(|| error!(UnsupportedUse, "the transformed axes need fixed sizes"))
    });
    let lengths = checked_lengths(lengths.collect::<Result<_>>()?)?;
    b.formula([z], |[z]| along_axes(Pair::of(z), &lengths, 0, step).join())
}

fn lower_from_real(b: &mut Builder, args: &Args, axes: usize) -> Result<Value> {
    let (x, lengths) = operand_and_lengths(b, args, DType::F32, axes)?;
    match lengths[..] {
        [length] if suits_kernel(length) => return b.rfft(x, length),
        [rows, columns] if suits_kernel(rows) && suits_kernel(columns) => {
            return b.rfft2d(x, rows, columns);
        }
        _ => {}
    }
    let (outer, last) = (&lengths[..axes - 1], lengths[axes - 1]);
    let x = b.keep_first(x, &lengths)?;
    b.formula([x], |[x]| along_axes(half_spectrum(x, last), outer, 1, forward).join())
}

fn lower_to_real(b: &mut Builder, args: &Args, axes: usize) -> Result<Value> {
    let (z, lengths) = operand_and_lengths(b, args, DType::C64, axes)?;
    let (outer, last) = (&lengths[..axes - 1], lengths[axes - 1]);
    let used = [outer, &[last / 2 + 1]].concat();
    b.formula([z], |[z]| {
        let half = Pair::of(z).map(|part| part.apply(|b, part| b.keep_first(part, &used)));
        // The Hartley transform is its own inverse, and takes reals.
        let spectrum = hartley(along_axes(half, outer, 1, inverse), last);
        hartley(half_spectrum(spectrum, last), last) / last as f64
    })
}

fn transformed_dims(b: &Builder, x: Value, dtype: DType, axes: usize) -> Result<Vec<Dim>> {
    let (found, rank) = (b.dtype(x), b.rank(x));
    ensure!(found == dtype, UnsupportedUse, "LiteRT transforms {dtype}, not {found}");
    ensure!(rank >= axes, InvalidModel, "the input must have rank {axes} or more");
    Ok(b.shape(x).split_off(rank - axes))
}

fn operand_and_lengths(
    b: &Builder,
    args: &Args,
    dtype: DType,
    axes: usize,
) -> Result<(Value, Vec<i64>)> {
    let [x, lengths] = args.operands()?;
    transformed_dims(b, x, dtype, axes)?;
    let lengths = b.const_ints(lengths, "`fft_length`")?;
    ensure!(lengths.len() == axes, InvalidModel, "`fft_length` must have {axes} elements");
    Ok((x, checked_lengths(lengths)?))
}

fn checked_lengths(lengths: Vec<i64>) -> Result<Vec<i64>> {
    for &length in &lengths {
        ensure!(length > 0, UnsupportedUse, "a transform cannot have length {length}");
        ensure!(length <= MAX_LENGTH, Limit, "a transform is longer than {MAX_LENGTH}");
    }
    Ok(lengths)
}

/// The kernel accepts a length of 1, but gets it wrong.
fn suits_kernel(length: i64) -> bool {
    length > 1 && length.count_ones() == 1
}

/// Transforms the axes of these `lengths` that come before the last `skipped` ones.
fn along_axes<'s>(z: Pair<'s>, lengths: &[i64], skipped: usize, step: Transform) -> Pair<'s> {
    lengths.iter().rev().zip(skipped..).fold(z, |z, (&length, from_end)| {
        let swap = |part: Term<'s>| {
            part.apply(|b, part| {
                let last = b.rank(part) - 1;
                let mut order: Vec<usize> = (0..=last).collect();
                order.swap(last - from_end, last);
                b.transpose(part, &order)
            })
        };
        step(z.map(swap), length).map(swap)
    })
}

fn forward(z: Pair, length: i64) -> Pair {
    if length > MAX_MATRIX_LENGTH && !suits_kernel(length) {
        return bluestein(z, length);
    }
    let [of_re, of_im] = [z.re, z.im].map(|part| mirrored(half_spectrum(part, length), length));
    Pair { re: of_re.re - of_im.im, im: of_re.im + of_im.re }
}

fn inverse(z: Pair, length: i64) -> Pair {
    let swapped = forward(Pair { re: z.im, im: z.re }, length);
    Pair { re: swapped.im, im: swapped.re }.map(|part| part / length as f64)
}

/// The first `length / 2 + 1` frequencies of a real signal.
fn half_spectrum(x: Term, length: i64) -> Pair {
    let bins = length / 2 + 1;
    if suits_kernel(length) {
        return Pair::of(x.apply(|b, x| b.rfft(x, length)));
    }
    if length > MAX_MATRIX_LENGTH {
        let all = bluestein(Pair { re: x, im: 0.0.beside(x) }, length);
        return all.map(|part| part.apply(|b, part| b.keep_first(part, &[bins])));
    }
    let angle = move |at: i64| -TAU * (at / length * (at % length) % length) as f64 / length as f64;
    let basis = rotations(x, &[bins, length], angle);
    basis.map(|basis| x.apply(|b, x| b.fully_connected(x, basis.value, None)))
}

/// The whole spectrum of a real signal, given its first half.
fn mirrored<'s>(half: Pair<'s>, length: i64) -> Pair<'s> {
    let bins = table(half.re, DType::I32, &[length], move |bin| bin.min(length - bin) as f64).value;
    let extend = |part: Term<'s>| part.apply(|b, part| b.gather(part, bins, b.rank(part) - 1, 0));
    // The first and the middle frequency are real, whatever `half` holds.
    let sign = move |bin: i64| if bin == 0 { 0.0 } else { (length - 2 * bin).signum() as f64 };
    Pair { re: extend(half.re), im: extend(half.im) * table(half.im, DType::F32, &[length], sign) }
}

/// The Hartley transform of a real signal, given the first half of its spectrum.
fn hartley(half: Pair, length: i64) -> Term {
    let whole = mirrored(half, length);
    whole.re - whole.im
}

/// The transform as a convolution with a chirp, which may be padded to a power of two.
fn bluestein<'s>(z: Pair<'s>, length: i64) -> Pair<'s> {
    let padded = (2 * length as u64).next_power_of_two() as i64;
    let angle = move |at: i64| PI * (at * at % (2 * length)) as f64 / length as f64;
    let chirp = rotations(z.re, &[length], move |at| -angle(at));
    let filter = rotations(z.re, &[padded], move |at| angle(at.min(padded - at)));
    // The kernel pads the signal with zeros.
    let convolved = inverse(forward(z * chirp, padded) * forward(filter, padded), padded);
    convolved.map(|part| part.apply(|b, part| b.keep_first(part, &[length]))) * chirp
}

/// A constant of unit numbers, in the formula of `any`.
fn rotations<'s>(any: Term<'s>, shape: &[i64], angle: impl Elements + Copy) -> Pair<'s> {
    // sin(π) must be 0, or a real bin gets an imaginary part whose sign decides its phase.
    let exact = |x: f64| if x.abs() < 1e-12 { 0.0 } else { x };
    let part = |f: fn(f64) -> f64| table(any, DType::F32, shape, move |at| exact(f(angle(at))));
    Pair { re: part(libm::cos), im: part(libm::sin) }
}

/// A constant in the formula of `any`. A large one is computed only when it is written.
fn table<'s>(any: Term<'s>, dtype: DType, shape: &[i64], element: impl Elements) -> Term<'s> {
    let compute = move |_: &[Tensor], shape: &[i64]| {
        Tensor::from_floats(dtype, shape, (0..shape.iter().product()).map(&element))
    };
    any.apply(|b, _| {
        let table = Tensor::computed(dtype, shape, Vec::new(), compute)?;
        Ok(b.constant(table.expect("a recipe without inputs has one step")))
    })
}

/// Gives the element at each flat position of a table.
trait Elements: Fn(i64) -> f64 + Send + Sync + 'static {}

impl<F: Fn(i64) -> f64 + Send + Sync + 'static> Elements for F {}

#[ext(Spectra)]
pub impl Builder {
    /// Keeps the first `sizes` elements of the last axes.
    fn keep_first(&mut self, x: Value, sizes: &[i64]) -> Result<Value> {
        let (shape, outer) = (self.shape(x), self.rank(x) - sizes.len());
        if shape[outer..].iter().zip(sizes).all(|(dim, &size)| dim.is(size)) {
            return Ok(x);
        }
        let begin = self.int_vector(&vec![0; shape.len()]);
        let size = self.int_vector(&[&vec![-1; outer], sizes].concat());
        self.slice(x, begin, size)
    }

    fn rfft(&mut self, x: Value, length: i64) -> Result<Value> {
        let axis = self.rank(x) - 1;
        let rows = self.expand_dims(x, axis)?;
        let spectrum = self.rfft2d(rows, 1, length)?;
        self.squeeze(spectrum, &[axis])
    }

    /// The kernel crops or pads the last two axes to the lengths.
    fn rfft2d(&mut self, x: Value, rows: i64, columns: i64) -> Result<Value> {
        let lengths = self.int_vector(&[rows, columns]);
        self.push(Rfft2d, &[x, lengths])
    }
}
