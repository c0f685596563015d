//! Quantized models, in their QDQ and their QLinear form.
//!
//! Both compute in floats here. A tensor that is quantized and then dequantized is one `FakeQuant`, which is a trained
//! range to `--quantize int8`.

use super::attributes::Attributes;
use super::convolution::convolve;
use super::pool::{average_pool, global};
use super::products::{gemm, matmul};
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Joins, Products, Reductions, Reshapes, Sizes, Term,
};
use crate::ir::operators::*;
use crate::ir::{Builder, DType, Fact, Tensor, Value, resolve_axis};
use crate::support::diagnostic::{Result, bail, ensure, error};

const WIDE: &str = "Not for 4-bit integers or 8-bit floats.";

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.QuantizeLinear", quantize_linear).note(WIDE),
    op("onnx.DequantizeLinear", dequantize_linear).note(WIDE),
    op("com.microsoft.QuantizeLinear", quantize_linear).note(WIDE),
    op("com.microsoft.DequantizeLinear", dequantize_linear).note(WIDE),
    multi("onnx.DynamicQuantizeLinear", |b, args| quantize_dynamically(b, args.operand(0)?).map(Vec::from)),
    op("onnx.QLinearConv", |b, args| {
        let operands = [real(b, args, 0, 0)?, real(b, args, 3, 0)?];
        let bias = real_bias(b, args, 8)?;
        convolve(b, args, operands, bias).and_then(|y| quantized(b, args, y, 6))
    }),
    op("onnx.QLinearMatMul", |b, args| {
        let [y, zero] = [args.operand(3)?, args.operand(7)?];
        if b.dtype(zero) == DType::I8 && b.tensor(y).is_none() {
            let error = error!(UnsupportedUse, "an int8 product of two computed tensors is not supported");
            return Err(error.with_help("quantize the model in the QDQ format, or to uint8"));
        }
        let operands = [real(b, args, 0, -2)?, real(b, args, 3, -1)?];
        matmul(b, operands, [false; 2]).and_then(|y| quantized(b, args, y, 6))
    })
    .note("An int8 result needs constant weights. It saturates, as in ONNX Runtime, where older releases of ONNX wrap."),
    op("onnx.ConvInteger", |b, args| {
        let operands = [centred(b, args.operand(0)?, args.given(2), 0)?, centred(b, args.operand(1)?, args.given(3), 0)?];
        convolve(b, args, operands, None).and_then(|y| b.cast(y, DType::I32))
    }),
    op("onnx.MatMulInteger", |b, args| {
        let operands = [centred(b, args.operand(0)?, args.given(2), -2)?, centred(b, args.operand(1)?, args.given(3), -1)?];
        matmul(b, operands, [false; 2]).and_then(|y| b.cast(y, DType::I32))
    }),
    op("com.microsoft.QLinearAdd", |b, args| pairwise(b, args, Binary::Add)),
    op("com.microsoft.QLinearMul", |b, args| pairwise(b, args, Binary::Mul)),
    op("com.microsoft.QLinearSigmoid", |b, args| single(b, args, |b, x| b.unary(Unary::Logistic, x))),
    op("com.microsoft.QLinearLeakyRelu", |b, args| single(b, args, |b, x| b.push(LeakyRelu { alpha: args.attrs.get_or("alpha", 0.01)? }, &[x]))),
    op("com.microsoft.QLinearAveragePool", |b, args| single(b, args, |b, x| average_pool(b, args, x))),
    op("com.microsoft.QLinearGlobalAveragePool", |b, args| single(b, args, |b, x| global(b, x, Reduction::Mean))),
    op("com.microsoft.QLinearConcat", |b, args| {
        let parts = (2..args.inputs.len().max(3)).step_by(3).map(|slot| real(b, args, slot, 0)).collect::<Result<Vec<_>>>()?;
        b.concat(&parts, args.axis(b.rank(parts[0]), 0)?).and_then(|y| quantized(b, args, y, 0))
    }),
    op("com.microsoft.QGemm", |b, args| {
        let operands = [real(b, args, 0, 0)?, real(b, args, 3, if args.flag("transB", false)? { 0 } else { 1 })?];
        let bias = real_bias(b, args, 6)?.map(|bias| b.with_scalar(Binary::Mul, bias, args.float("alpha", 1.0)?)).transpose()?;
        let y = gemm(b, args, operands, bias)?;
        if args.given(7).is_some() { quantized(b, args, y, 7) } else { Ok(y) }
    }),
    op("com.microsoft.DynamicQuantizeMatMul", |b, args| {
        let [x, scale, zero] = quantize_dynamically(b, args.operand(0)?)?;
        let operands = [dequantize(b, x, scale, Some(zero))?, real(b, args, 1, -1)?];
        matmul(b, operands, [false; 2]).and_then(|y| args.given(4).map_or(Ok(y), |bias| b.add(y, bias)))
    }),
    op("com.microsoft.MatMulIntegerToFloat", |b, args| {
        let [x, y] = [0, 1].map(|at| dequantize(b, args.operand(at)?, args.operand(2 + at)?, args.given(4 + at)));
        matmul(b, [x?, y?], [false; 2]).and_then(|y| args.given(6).map_or(Ok(y), |bias| b.add(y, bias)))
    }),
    op("com.microsoft.MatMulNBits", product_in_blocks).note("The weights become float32, unless `--quantize` narrows them."),
];

/// The most operators that only move quantized values, between where they are made and where they are read.
const MAX_MOVES: usize = 12;

/// Shapes a scale or a zero point so that it broadcasts to `x`.
fn spread(b: &mut Builder, parameter: Value, x: Value, axis: i64, block: i64) -> Result<Value> {
    if b.shape(parameter).iter().all(|size| size.is(1)) {
        return b.reshape_to(parameter, &[]);
    }
    let axis = resolve_axis(axis, b.rank(x))?;
    match b.rank(parameter) {
        _ if block > 0 => {
            let size = b.dim(x, axis)?;
            let blocks =
                b.formula([size], |[size]| size.apply(Builder::iota).floor_div(block as f64))?;
            b.gather(parameter, blocks, axis, 0)
        }
        1 => b.vector_on_axis(parameter, axis, b.rank(x)),
        _ => Ok(parameter),
    }
}

/// The operand in `slot` is a scale, and the next a zero point.
fn parameters(
    b: &mut Builder,
    args: &Args,
    x: Value,
    slot: usize,
    axis: i64,
) -> Result<(Value, Option<Value>)> {
    let block = if args.op.ends_with("Linear") { args.int("block_size", 0)? } else { 0 };
    let zero = args.given(slot + 1).map(|zero| spread(b, zero, x, axis, block)).transpose()?;
    Ok((spread(b, args.operand(slot)?, x, axis, block)?, zero))
}

/// The operand in `slot`, which its parameters follow.
fn real(b: &mut Builder, args: &Args, slot: usize, axis: i64) -> Result<Value> {
    let x = args.operand(slot)?;
    let (scale, zero) = parameters(b, args, x, slot + 1, axis)?;
    dequantize(b, x, scale, zero)
}

/// Its scale is the product of operands 1 and 4.
fn real_bias(b: &mut Builder, args: &Args, slot: usize) -> Result<Option<Value>> {
    let scale = b.mul(args.operand(1)?, args.operand(4)?)?;
    args.given(slot).map(|bias| dequantize(b, bias, scale, None)).transpose()
}

/// By the parameters from `slot` on. Without a zero point, the type is that of the first operand.
fn quantized(b: &mut Builder, args: &Args, y: Value, slot: usize) -> Result<Value> {
    let (scale, zero) = parameters(b, args, y, slot, 1)?;
    quantize(b, y, scale, zero, b.dtype(zero.unwrap_or(args.inputs[0])))
}

fn pairwise(b: &mut Builder, args: &Args, kind: Binary) -> Result<Value> {
    let (x, y) = (real(b, args, 0, 0)?, real(b, args, 3, 0)?);
    b.binary(kind, x, y).and_then(|z| quantized(b, args, z, 6))
}

fn single(
    b: &mut Builder,
    args: &Args,
    step: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    ensure!(
        !args.flag("channels_last", false)?,
        UnsupportedUse,
        "`channels_last` is not supported"
    );
    real(b, args, 0, 0).and_then(|x| step(b, x)).and_then(|y| quantized(b, args, y, 3))
}

fn centred(b: &mut Builder, x: Value, zero: Option<Value>, axis: i64) -> Result<Value> {
    let (zero, one) =
        (zero.map(|zero| spread(b, zero, x, axis, 0)).transpose()?, b.scalar(DType::F32, 1.0)?);
    dequantize(b, x, one, zero)
}

fn quantize_linear(b: &mut Builder, args: &Args) -> Result<Value> {
    let x = args.operand(0)?;
    let (scale, zero) = parameters(b, args, x, 1, args.int("axis", 1)?)?;
    let dtype = if args.int("output_dtype", 0)? == 0 {
        DType::U8
    } else {
        args.dtype("output_dtype", DType::U8)?
    };
    quantize(b, x, scale, zero, zero.map_or(dtype, |zero| b.dtype(zero)))
}

fn dequantize_linear(b: &mut Builder, args: &Args) -> Result<Value> {
    let (y, own) = (real(b, args, 0, args.int("axis", 1)?)?, b.dtype(args.operand(1)?));
    b.cast(
        y,
        if args.int("output_dtype", 0)? == 0 { own } else { args.dtype("output_dtype", own)? },
    )
}

fn limits(dtype: DType) -> Result<[f64; 2]> {
    ensure!(
        dtype.is_integer() && dtype.bits() <= 16,
        UnsupportedUse,
        "it cannot quantize to {dtype}"
    );
    let count = f64::from(1 << dtype.bits());
    Ok(if dtype.is_signed() { [-count / 2.0, count / 2.0 - 1.0] } else { [0.0, count - 1.0] })
}

/// The scale and the zero point, if each is one number that is known.
fn known(b: &Builder, scale: Value, zero: Option<Value>) -> Option<[f64; 2]> {
    let number = |x| b.uniform(x).filter(|_| b.rank(x) == 0);
    Some([
        number(scale).filter(|&scale| (scale as f32).is_normal() && scale > 0.0)?,
        zero.map_or(Some(0.0), number)?,
    ])
}

fn range(b: &mut Builder, [scale, zero]: [f64; 2], limits: [f64; 2]) -> Result<[Value; 2]> {
    Ok([
        b.scalar(DType::F32, (limits[0] - zero) * scale)?,
        b.scalar(DType::F32, (limits[1] - zero) * scale)?,
    ])
}

fn quantize(
    b: &mut Builder,
    x: Value,
    scale: Value,
    zero: Option<Value>,
    dtype: DType,
) -> Result<Value> {
    let (limits @ [first, last], x) = (limits(dtype)?, b.cast(x, DType::F32)?);
    let operands = [x, scale, zero.map_or_else(|| b.scalar(dtype, 0.0), Ok)?];
    let integers = |b: &mut Builder, operands, is_bounded: bool| {
        b.formula(operands, |[x, scale, zero]: [Term; 3]| {
            let integers = (x / scale.cast(DType::F32)).unary(Unary::Round) + zero.cast(DType::F32);
            if is_bounded { integers } else { integers.max(first).min(last) }.cast(dtype)
        })
    };
    let Some(known) = known(b, scale, zero).filter(|_| b.tensor(x).is_none()) else {
        return integers(b, operands, false);
    };
    let [low, high] = range(b, known, limits)?;
    let op = FakeQuant {
        limits: [0.0, (last - first) as f32],
        rounding: Rounding::ToEven(known[0] as f32),
    };
    let rounded = b.push(op, &[x, low, high])?;
    integers(b, [rounded, operands[1], operands[2]], true)
}

fn dequantize(b: &mut Builder, x: Value, scale: Value, zero: Option<Value>) -> Result<Value> {
    if let (Some(known), Ok(limits)) = (known(b, scale, zero), limits(b.dtype(x))) {
        let range = range(b, known, limits)?;
        if let Some(real) = before_quantizing(b, x, range, MAX_MOVES)? {
            return Ok(real);
        }
    }
    let operands = [x, scale, zero.map_or_else(|| b.scalar(DType::F32, 0.0), Ok)?];
    b.formula(operands, |[x, scale, zero]| {
        (x.cast(DType::F32) - zero.cast(DType::F32)) * scale.cast(DType::F32)
    })
}

/// The reals that [`quantize`] has made these integers of, for this `range`. What has moved those since moves them.
fn before_quantizing(
    b: &mut Builder,
    x: Value,
    range: [Value; 2],
    moves: usize,
) -> Result<Option<Value>> {
    let Some(node) = b.producer(x).filter(|_| moves > 0).cloned() else { return Ok(None) };
    let (op, first) = (&node.op, node.inputs[0]);
    if op.is::<Cast>() {
        let unshifted =
            b.operands_of(first, Binary::Add.plain()).map_or(first, |[rounded, _]| rounded);
        let unscaled = b
            .operands_of(unshifted, Unary::Round)
            .map(|[x]| b.operands_of(x, Binary::Div.plain()).map_or(x, |[x, _]| x));
        let is_source = |&x: &Value| {
            b.made_by::<FakeQuant>(x).is_some_and(|(_, operands)| operands[1..] == range)
        };
        if let Some(rounded) = unscaled.filter(is_source) {
            return Ok(Some(rounded));
        }
        let is_exact = [b.dtype(x), b.dtype(first)].contains(&DType::F32);
        return if is_exact { before_quantizing(b, first, range, moves - 1) } else { Ok(None) };
    }
    let is_lowest = |fill: &Value| b.uniform(*fill) == Some(f32::MIN.into());
    let is_move = *op == Reshape
        || *op == Transpose
        || op.is::<StridedSlice>()
        || op.is::<Gather>()
        || matches!(op.get(), Some(Pool { kind: Pooling::Max, .. }))
        || *op == Pad && node.inputs.get(Pad::FILL).is_some_and(is_lowest);
    let Some(real) =
        is_move.then(|| before_quantizing(b, first, range, moves - 1)).transpose()?.flatten()
    else {
        return Ok(None);
    };
    let result = Fact::new(DType::F32, b.shape(x));
    b.push_as(node.op, &[&[real], &node.inputs[1..]].concat(), result).map(Some)
}

/// The bytes, their scale and their zero point.
fn quantize_dynamically(b: &mut Builder, x: Value) -> Result<[Value; 3]> {
    let axes = Vec::from_iter(0..b.rank(x));
    let ends =
        [b.reduce(Reduction::Min, x, &axes, false)?, b.reduce(Reduction::Max, x, &axes, false)?];
    let scale = b.formula(ends, |[low, high]| {
        let width = high.max(0.0) - low.min(0.0);
        (width / 255.0).when(width.gt(0.0), 1.0)
    })?;
    let zero = b.formula([ends[0], scale], |[low, scale]| {
        (-low.min(0.0) / scale).min(255.0).unary(Unary::Round).cast(DType::U8)
    })?;
    Ok([quantize(b, x, scale, Some(zero), DType::U8)?, scale, zero])
}

/// Each row of the weights is blocks of packed integers, with a scale and a zero point for each block.
fn product_in_blocks(b: &mut Builder, args: &Args) -> Result<Value> {
    let [depth, units, block] =
        [args.positive("K")?, args.positive("N")?, args.positive("block_size")?]
            .map(|it| it as usize);
    let (bits, blocks) = (args.int("bits", 4)? as usize, depth.div_ceil(block));
    ensure!(
        matches!(bits, 2 | 4 | 8) && args.given(4).is_none(),
        UnsupportedUse,
        "it takes 2, 4 or 8 bits, and no group indices"
    );
    let stored = (1..4)
        .filter_map(|slot| args.given(slot))
        .map(|x| b.tensor(x).cloned())
        .collect::<Option<Vec<_>>>();
    let stored = stored
        .filter(|all| all.len() > 1)
        .ok_or_else(|| error!(UnsupportedUse, "the weights must be constants"))?;
    let (row, zero_row) = (blocks * (block * bits).div_ceil(8), (blocks * bits).div_ceil(8));
    let widths = [
        row,
        blocks,
        if stored.get(2).is_some_and(|zeros| zeros.dtype() == DType::U8) {
            zero_row
        } else {
            blocks
        },
    ];
    let fits = stored[0].dtype() == DType::U8
        && stored
            .iter()
            .zip(widths)
            .all(|(it, width)| Some(it.len() as usize) == units.checked_mul(width));
    ensure!(fits, InvalidModel, "the weights do not fit `K`, `N` and `block_size`");
    let expand = move |stored: &[Tensor], shape: &[i64]| {
        let field = |bytes: &[u8], at: usize| {
            f32::from(bytes[at * bits / 8] >> (at * bits % 8) & (255 >> (8 - bits)))
        };
        let (bytes, scales) = (stored[0].bytes()?, stored[1].f32s()?);
        let zeros = match stored.get(2) {
            None => vec![f32::from(1u8 << (bits - 1)); units * blocks],
            Some(zeros) if zeros.dtype() != DType::U8 => zeros.f32s()?.to_vec(),
            Some(zeros) => zeros
                .bytes()?
                .chunks(zero_row)
                .flat_map(|own| (0..blocks).map(|at| field(own, at)))
                .collect(),
        };
        let weight = |unit: usize, at: usize| {
            let own = unit * blocks + at / block;
            (field(&bytes[unit * row..], at) - zeros[own]) * scales[own]
        };
        Tensor::from_f32s(
            DType::F32,
            shape,
            (0..units)
                .flat_map(|unit| (0..depth).map(move |at| (unit, at)))
                .map(|(unit, at)| weight(unit, at))
                .collect(),
        )
    };
    let Some(weights) =
        Tensor::computed(DType::F32, &[units as i64, depth as i64], stored, expand)?
    else {
        bail!(Limit, "the weights take too many steps to compute");
    };
    let (x, weights) = (args.operand(0)?, b.constant(weights));
    let y = b
        .cast(x, DType::F32)
        .and_then(|x| b.fully_connected(x, weights, None))
        .and_then(|y| b.cast(y, b.dtype(x)))?;
    args.given(5).map_or(Ok(y), |bias| b.add(y, bias))
}
