//! Ops that round reals to the values of an integer type and leave them real.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Reductions, Reshapes};
use crate::ir::operators::{FakeQuant, Reduction, Rounding, SymmetricFakeQuant};
use crate::ir::{Builder, Value, resolve_axis};
use crate::support::diagnostic::{Result, bail, ensure};

const NOTE: &str =
    "Computed in float32, unless `--quantize int8` makes its range that of an integer tensor.";

pub const ENTRIES: &[SourceOp] = &[
    op("FakeQuantWithMinMaxArgs", |b, args| {
        let [x] = args.operands()?;
        let (low, high) = (args.attrs.get_or("min", -6f32)?, args.attrs.get_or("max", 6f32)?);
        ensure!(low < high, InvalidModel, "`min` must be less than `max`");
        let (low, high) = (b.scalar_like(x, low.into())?, b.scalar_like(x, high.into())?);
        fake_quant(b, args, [x, low, high], Rounding::Multiply)
    })
    .note(NOTE),
    op("FakeQuantWithMinMaxVars", |b, args| {
        fake_quant(b, args, args.operands()?, Rounding::Divide)
    })
    .note(NOTE),
    op("FakeQuantWithMinMaxVarsPerChannel", |b, args| {
        fake_quant(b, args, args.operands()?, Rounding::Multiply)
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

fn fake_quant(
    b: &mut Builder,
    args: &Args,
    operands: [Value; 3],
    rounding: Rounding,
) -> Result<Value> {
    let bits: i64 = args.attrs.get_or("num_bits", 8)?;
    ensure!((2..=16).contains(&bits), InvalidModel, "`num_bits` must be from 2 to 16");
    let first = f64::from(args.attrs.get_or("narrow_range", false)?);
    let last = f64::from((1 << bits) - 1);
    b.push(FakeQuant { limits: [first as f32, last as f32], rounding }, &operands)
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
    ensure!((1..=62).contains(&bits), InvalidModel, "`num_bits` must be from 1 to 62");
    let (first, last) = match args.attrs.get_or("signed_input", true)? {
        true => {
            let narrow = i64::from(args.attrs.get_or("narrow_range", false)?);
            (narrow - (1 << (bits - 1)), (1 << (bits - 1)) - 1)
        }
        false => (0, (1i64 << bits) - 1),
    };

    let half_up = match args.attrs.get_or("round_mode", "HALF_TO_EVEN")? {
        "HALF_TO_EVEN" => false,
        "HALF_UP" => true,
        _ => bail!(InvalidModel, "`round_mode` must be HALF_TO_EVEN or HALF_UP"),
    };
    let given = args.attrs.get_or("range_given", args.op == "QuantizeAndDequantizeV3")?;
    let [low, high] = range(b, [x, low, high], given, args.attrs.get_or("axis", -1)?)?;
    b.push(
        SymmetricFakeQuant { limits: [first as f32, last as f32], clamps: given, half_up },
        &[x, low, high],
    )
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
