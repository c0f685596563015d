//! Ops that round reals to the levels of an integer type and leave them real. Each follows the steps
//! of TensorFlow's kernel in float32, because another order would move values across a level.

use super::term::Term;
use crate::diagnostic::{Result, bail, ensure};
use crate::ir::op::{Reduction, Unary};
use crate::ir::{Builder, DType, Value};
use crate::ops::{Args, Entry, op, resolve_axis};

const NOTE: &str = "Computed in float32: the ranges do not make a quantized model.";

pub const ENTRIES: &[Entry] = &[
    op("FakeQuantWithMinMaxArgs", |b, args| {
        let [x] = args.operands()?;
        let (low, high) = (args.attrs.get_or("min", -6f32)?, args.attrs.get_or("max", 6f32)?);
        ensure!(low < high, InvalidModel, "`min` must be less than `max`");
        let (low, high) = (b.scalar_like(x, low.into())?, b.scalar_like(x, high.into())?);
        fake_quant(b, args, [x, low, high], Scaling::Multiply)
    })
    .note(NOTE),
    op("FakeQuantWithMinMaxVars", |b, args| fake_quant(b, args, args.operands()?, Scaling::Divide))
        .note(NOTE),
    op("FakeQuantWithMinMaxVarsPerChannel", |b, args| {
        fake_quant(b, args, args.operands()?, Scaling::Multiply)
    })
    .note(NOTE),
    op("QuantizeAndDequantizeV2", requantize_with_attribute).note(NOTE),
    op("QuantizeAndDequantizeV3", |b, args| {
        let [x, low, high, bits] = args.operands()?;
        requantize(b, args, [x, low, high], b.const_int(bits, "`num_bits`")?)
    })
    .note(NOTE),
    op("QuantizeAndDequantizeV4", requantize_with_attribute).note(NOTE),
];

/// How a kernel gets from reals to levels: by the step's inverse, or by the step.
enum Scaling {
    Multiply,
    Divide,
}

fn fake_quant(b: &mut Builder, args: &Args, operands: [Value; 3], by: Scaling) -> Result<Value> {
    let dtype = b.common_dtype(&operands)?;
    ensure!(dtype == DType::F32, InvalidModel, "takes float32, not {dtype}");
    let bits: i64 = args.attrs.get_or("num_bits", 8)?;
    ensure!((2..=16).contains(&bits), InvalidModel, "`num_bits` must be from 2 to 16");
    let first = f64::from(args.attrs.get_or("narrow_range", false)?);
    let last = f64::from((1 << bits) - 1);
    b.formula(operands, |[x, low, high]| {
        // A range from 0 to 0 gives zeros.
        let set = low.ne(0.0).or(high.ne(0.0));
        let width = (high - low).when(set, 1.0);
        let (step, inverse) = (width / (last - first), (last - first) / width);
        // The range is moved so that 0 is one of its levels.
        let zero = round_half_up((first - low / step).min(last).max(first));
        let (low, high) = ((first - zero) * step, (last - zero) * step);
        let shifted = x.min(high).max(low) - low;
        let levels = match by {
            Scaling::Multiply => shifted * inverse,
            Scaling::Divide => shifted / step,
        };
        round_half_up(levels - round_half_up(-low * inverse)) * step.when(set, 0.0)
    })
}

fn round_half_up(x: Term) -> Term {
    (x + 0.5).floor()
}

fn requantize_with_attribute(b: &mut Builder, args: &Args) -> Result<Value> {
    requantize(b, args, args.operands()?, args.attrs.get_or("num_bits", 8)?)
}

fn requantize(
    b: &mut Builder,
    args: &Args,
    [x, low, high]: [Value; 3],
    bits: i64,
) -> Result<Value> {
    let dtype = b.common_dtype(&[x, low, high])?;
    ensure!(dtype == DType::F32, UnsupportedUse, "takes float32, not {dtype}");
    ensure!((1..=62).contains(&bits), InvalidModel, "`num_bits` must be from 1 to 62");
    let (first, last) = match args.attrs.get_or("signed_input", true)? {
        true => {
            let narrow = i64::from(args.attrs.get_or("narrow_range", false)?);
            (narrow - (1 << (bits - 1)), (1 << (bits - 1)) - 1)
        }
        false => (0, (1i64 << bits) - 1),
    };
    let (first, last) = (first as f64, last as f64);
    let half_up = match args.attrs.get_or("round_mode", "HALF_TO_EVEN")? {
        "HALF_TO_EVEN" => false,
        "HALF_UP" => true,
        _ => bail!(InvalidModel, "`round_mode` must be HALF_TO_EVEN or HALF_UP"),
    };
    let given = args.attrs.get_or("range_given", args.op == "QuantizeAndDequantizeV3")?;
    let [low, high] = range(b, [x, low, high], given, args.attrs.get_or("axis", -1)?)?;
    b.formula([x, low, high], |[x, low, high]| {
        let (from_low, from_high) = (scale_to(first, low), scale_to(last, high));
        // The end that needs the smaller scale stays, and the other moves to its last level.
        let by_low = from_low.lt(from_high);
        let step = (low / first).when(by_low, high / last);
        let (low, high) = (low.when(by_low, first * step), (last * step).when(by_low, high));
        let levels = if given { x.min(high).max(low) } else { x } * from_low.min(from_high);
        (if half_up { round_half_up(levels) } else { levels.unary(Unary::Round) }) * step
    })
}

/// The scale that takes one end of the range to this level, if both are on the same side of 0.
fn scale_to(level: f64, end: Term) -> Term {
    (level / end).when((end * level).gt(0.0), f64::from(f32::MAX))
}

/// The ends of the range, shaped to broadcast with `x`. An `axis` of -1 means one range for all.
fn range(
    b: &mut Builder,
    [x, low, high]: [Value; 3],
    given: bool,
    axis: i64,
) -> Result<[Value; 2]> {
    let rank = b.rank(x);
    let channels = (axis != -1).then(|| resolve_axis(axis, rank)).transpose()?;
    if !given {
        let axes: Vec<usize> = (0..rank).filter(|&axis| Some(axis) != channels).collect();
        let low = b.reduce(Reduction::Min, x, &axes, true)?;
        return Ok([low, b.reduce(Reduction::Max, x, &axes, true)?]);
    }
    match channels {
        Some(axis) => Ok([b.vector_on_axis(low, axis, rank)?, b.vector_on_axis(high, axis, rank)?]),
        None => Ok([b.reshape_to(low, &[])?, b.reshape_to(high, &[])?]),
    }
}
