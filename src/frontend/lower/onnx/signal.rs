//! Fourier transforms and their windows. A complex number is a last axis of two reals.

use std::f64::consts::TAU;

use super::attributes::Attributes;
use super::sizes::Indices;
use crate::frontend::lower::source_op::{Args, SourceOp, left_out, op};
use crate::frontend::lower::stablehlo::border;
use crate::frontend::lower::tensorflow::as_tensorflow;
use crate::ir::build::{
    Arithmetic, ComplexNumbers, Fills, Formulas, Gathers, Joins, Reshapes, Sizes, Slices,
};
use crate::ir::operators::Unary;
use crate::ir::{Builder, DType, Value, resolve_axis};
use crate::support::diagnostic::{Result, ensure, error};

const FIXED: &str = "The length of the transform must be fixed.";

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.DFT", dft).note(FIXED),
    op("onnx.STFT", stft).note(FIXED),
    op("onnx.BlackmanWindow", |b, args| window(b, args, [0.42, 0.5, 0.08])),
    op("onnx.HammingWindow", |b, args| {
        window(b, args, [args.float("alpha", 25.0 / 46.0)?, args.float("beta", 21.0 / 46.0)?, 0.0])
    }),
    op("onnx.HannWindow", |b, args| window(b, args, [0.5, 0.5, 0.0])),
    left_out("onnx.MelWeightMatrix", "Store the matrix as a constant, as PyTorch's exporters do."),
];

fn window(b: &mut Builder, args: &Args, [level, first, second]: [f64; 3]) -> Result<Value> {
    let (size, dtype) =
        (b.int32_scalar(args.operand(0)?)?, args.dtype("output_datatype", DType::F32)?);
    let shorter = f64::from(!args.flag("periodic", true)?);
    b.formula([size], |[size]| {
        let angle =
            size.apply(Builder::iota).cast(DType::F32) * TAU / (size.cast(DType::F32) - shorter);
        (level - angle.cos() * first + (angle * 2.0).cos() * second).cast(dtype)
    })
}

/// Along the last axis but one. The last has one or two parts.
fn transform(
    b: &mut Builder,
    x: Value,
    length: i64,
    is_inverse: bool,
    is_onesided: bool,
) -> Result<Value> {
    let (last, lengths) = (b.rank(x) - 1, b.int_vector(&[length]));
    let count = b.shape(x)[last].fixed().filter(|count| (1..=2).contains(count));
    let parts = b.unpack(
        x,
        last,
        count.ok_or_else(|| error!(InvalidModel, "the last axis must have a size of 1 or 2"))?,
    )?;
    let spectrum = if let ([real], false, true) = (&parts[..], is_inverse, is_onesided) {
        as_tensorflow(b, "RFFT", &[*real, lengths], [])?
    } else {
        let (zero, mut amounts) = (b.scalar_like(x, 0.0)?, vec![[0; 2]; last]);
        let own = b.shape(x)[last - 1]
            .fixed()
            .ok_or_else(|| error!(UnsupportedUse, "the axis must have a fixed size"))?;
        amounts[last - 1][1] =
            if is_inverse && is_onesided { length / 2 + 1 } else { length } - own;
        let real = border(b, parts[0], &amounts, zero)?;
        let imaginary = parts.get(1).map_or(Ok(zero), |&part| border(b, part, &amounts, zero))?;
        let z = b.complex(real, imaginary)?;
        match (is_inverse, is_onesided) {
            (true, true) => {
                return as_tensorflow(b, "IRFFT", &[z, lengths], [])
                    .and_then(|y| b.expand_dims(y, last));
            }
            (true, false) => as_tensorflow(b, "IFFT", &[z], [])?,
            (false, _) => as_tensorflow(b, "FFT", &[z], [])?,
        }
    };
    let parts = [b.unary(Unary::Real, spectrum)?, b.unary(Unary::Imag, spectrum)?];
    let pairs = b.pack(&parts, last)?;
    b.slice_axis(pairs, last - 1, 0, is_onesided.then_some(length / 2 + 1))
}

fn length(b: &Builder, given: Option<Value>, implied: Option<i64>) -> Result<i64> {
    let length = given
        .map(|it| b.const_int(it, "the length"))
        .transpose()?
        .or(implied)
        .filter(|it| (1..1 << 31).contains(it));
    length.ok_or_else(|| error!(UnsupportedUse, "the length must be fixed and positive"))
}

fn dft(b: &mut Builder, args: &Args) -> Result<Value> {
    let (x, is_inverse, is_onesided) =
        (args.operand(0)?, args.flag("inverse", false)?, args.flag("onesided", false)?);
    let axis = args.given(2).map_or_else(
        || args.int("axis", if args.opset() < 20 { 1 } else { -2 }),
        |it| b.const_int(it, "the axis"),
    )?;
    let (rank, axis) = (b.rank(x), resolve_axis(axis, b.rank(x))?);
    ensure!(axis + 1 < rank, InvalidModel, "the last axis holds the parts of a number");
    let own = b.shape(x)[axis]
        .fixed()
        .map(|size| if is_inverse && is_onesided { 2 * (size - 1) } else { size });
    let (length, x) = (length(b, args.given(1), own)?, b.move_axis(x, axis, rank - 2)?);
    let y = transform(b, x, length, is_inverse, is_onesided)?;
    b.move_axis(y, rank - 2, axis)
}

fn stft(b: &mut Builder, args: &Args) -> Result<Value> {
    let [signal, step] = args.first()?;
    let signal = if b.rank(signal) == 2 { b.expand_dims(signal, 2)? } else { signal };
    let ([_, size, _], window) = (b.shape_of_rank(signal, "the signal")?, args.given(2));
    let length =
        length(b, args.given(3), window.map_or(Ok(size), |it| b.axis_size(it, 0))?.fixed())?;
    let operands = [b.dim(signal, 1)?, b.int32_scalar(step)?, b.int(length)];
    let places = b.formula(operands, |[size, step, length]| {
        let frames = ((size - length).floor_div(step) + 1.0)
            .max(0.0)
            .apply(|b, count| b.positions_on(count, 0, 2));
        frames * step + length.apply(Builder::iota)
    })?;
    let mut frames = b.gather(signal, places, 1, 0)?;
    if let Some(window) = window {
        frames = b.vector_on_axis(window, 2, 4).and_then(|window| b.mul(frames, window))?;
    }
    transform(b, frames, length, false, args.flag("onesided", true)?)
}
