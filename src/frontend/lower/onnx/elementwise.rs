//! Arithmetic, comparisons, activations and casts.

use super::attributes::Attributes;
use super::sizes::on_sizes;
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::frontend::lower::tensorflow::as_tensorflow;
use crate::ir::build::{Arithmetic, Casts, Fills, Formulas, Sizes, Term, truncated_mod};
use crate::ir::operators::{Binary, Gelu, LeakyRelu, Prelu, RealFunction, Unary};
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::{Result, ensure};

/// Ops that are TensorFlow's, by its name for each.
macro_rules! with_shared {
    ($($name:literal $twin:literal),+; $($others:expr),+ $(,)?) => {
        &[$(op(concat!("onnx.", $name), |b, args| as_tensorflow(b, $twin, args.inputs, []))),+, $($others),+]
    };
}

pub const ENTRIES: &[SourceOp] = with_shared![
    "Acos" "Acos", "Acosh" "Acosh", "Asin" "Asin", "Asinh" "Asinh", "Atan" "Atan", "Atanh" "Atanh",
    "BitwiseAnd" "BitwiseAnd", "BitwiseNot" "Invert", "BitwiseOr" "BitwiseOr", "BitwiseXor" "BitwiseXor",
    "Ceil" "Ceil", "Cos" "Cos", "Cosh" "Cosh", "Erf" "Erf", "Exp" "Exp", "Expm1" "Expm1", "Floor" "Floor",
    "IsNaN" "IsNan", "Log" "Log", "Log1p" "Log1p", "Not" "LogicalNot", "Reciprocal" "Reciprocal", "Relu" "Relu",
    "Round" "Round", "Sigmoid" "Sigmoid", "Sign" "Sign", "Sin" "Sin", "Sinh" "Sinh", "Softplus" "Softplus",
    "Softsign" "Softsign", "Sqrt" "Sqrt", "Tan" "Tan", "Tanh" "Tanh";
    op("onnx.Abs", |b, args| on_sizes(b, args, |b, args| b.unary(Unary::Abs, args.operand(0)?))),
    op("onnx.Neg", |b, args| on_sizes(b, args, |b, args| b.unary(Unary::Neg, args.operand(0)?))),
    op("onnx.Add", |b, args| folded(b, args, Binary::Add)),
    op("onnx.And", |b, args| folded(b, args, Binary::And)),
    op("onnx.Div", |b, args| folded(b, args, Binary::Div)),
    op("onnx.Equal", |b, args| folded(b, args, Binary::Equal)),
    op("onnx.Greater", |b, args| folded(b, args, Binary::Greater)),
    op("onnx.GreaterOrEqual", |b, args| folded(b, args, Binary::GreaterEqual)),
    op("onnx.Less", |b, args| folded(b, args, Binary::Less)),
    op("onnx.LessOrEqual", |b, args| folded(b, args, Binary::LessEqual)),
    op("onnx.Max", |b, args| folded(b, args, Binary::Maximum)),
    op("onnx.Min", |b, args| folded(b, args, Binary::Minimum)),
    op("onnx.Or", |b, args| folded(b, args, Binary::Or)),
    op("onnx.Sub", |b, args| folded(b, args, Binary::Sub)),
    op("onnx.Sum", |b, args| folded(b, args, Binary::Add)),
    op("onnx.Xor", |b, args| folded(b, args, Binary::NotEqual)),
    op("onnx.Mul", |b, args| match args.operands()? {
        [x, y] if b.elements(x).and(b.elements(y)).is_some() => folded(b, args, Binary::Mul),
        [x, y] => b.mul(x, y),
    }),
    op("onnx.Mean", |b, args| {
        let sum = folded(b, args, Binary::Add)?;
        b.with_scalar(Binary::Div, sum, args.inputs.len() as f64)
    }),
    op("onnx.Mod", |b, args| match args.flag("fmod", false)? {
        true => b.formula(args.operands()?, |[x, y]| truncated_mod(x, y)),
        false => folded(b, args, Binary::FloorMod),
    }),
    op("onnx.Pow", power).note("An integer takes only whole, constant exponents of a real type."),
    op("onnx.BitShift", |b, args| {
        let is_left = args.word("direction", &["LEFT", "RIGHT"])? == "LEFT";
        as_tensorflow(b, if is_left { "LeftShift" } else { "RightShift" }, args.inputs, [])
    }),
    op("onnx.IsInf", |b, args| {
        let [above, below] = [args.flag("detect_positive", true)?, args.flag("detect_negative", true)?];
        let operands = [args.operand(0)?, as_tensorflow(b, "IsInf", args.inputs, [])?];
        b.formula(operands, |[x, is_infinite]| match [above, below] {
            [true, true] => is_infinite,
            [true, false] => is_infinite.and(x.gt(0.0)),
            [false, true] => is_infinite.and(x.lt(0.0)),
            [false, false] => is_infinite.and(0.0),
        })
    }),
    op("onnx.Where", |b, args| on_sizes(b, args, |b, args| as_tensorflow(b, "SelectV2", args.inputs, []))),
    op("onnx.Cast", |b, args| b.cast(args.operand(0)?, args.dtype("to", DType::Unknown)?)),
    op("onnx.CastLike", |b, args| b.cast(args.operand(0)?, b.dtype(args.operand(1)?))),
    op("onnx.BitCast", |b, args| {
        let (x, dtype) = (args.operand(0)?, args.dtype("to", DType::Unknown)?);
        ensure!(b.dtype(x).size() == dtype.size(), InvalidModel, "the types differ in size");
        b.bitcast(x, dtype)
    }),
    op("onnx.Clip", clip),
    multi("onnx.Dropout", dropout).note("Not in training mode."),
    op("onnx.Celu", |b, args| {
        let alpha = args.float("alpha", 1.0)?;
        b.formula(args.operands()?, |[x]| (x / alpha).unary(Unary::Elu) * alpha)
    }),
    op("onnx.Elu", |b, args| exponential(b, args, args.float("alpha", 1.0)?, 1.0)),
    op("onnx.Selu", |b, args| exponential(b, args, args.float("alpha", 1.673_263_2)?, args.float("gamma", 1.050_701)?)),
    op("onnx.Gelu", |b, args| b.push(Gelu { approximate: args.word("approximate", &["none", "tanh"])? == "tanh" }, args.inputs)),
    op("onnx.HardSigmoid", |b, args| {
        let (alpha, beta) = (args.float("alpha", 0.2)?, args.float("beta", 0.5)?);
        b.formula(args.operands()?, |[x]| (x * alpha + beta).min(1.0).max(0.0))
    }),
    op("onnx.HardSwish", |b, args| b.unary(Unary::HardSwish, args.operand(0)?)),
    op("onnx.LeakyRelu", |b, args| b.push(LeakyRelu { alpha: args.attrs.get_or("alpha", 0.01)? }, args.inputs)),
    op("onnx.Mish", |b, args| b.formula(args.operands()?, |[x]| x * x.function(RealFunction::Softplus).tanh())),
    op("onnx.PRelu", |b, args| match args.operands()? {
        [x, slope] if b.tensor(slope).is_some() && b.dtype(x) == DType::F32 => b.push(Prelu, &[x, slope]),
        operands => b.formula(operands, |[x, slope]| (x * slope).when(x.lt(0.0), x)),
    }),
    op("onnx.Shrink", |b, args| {
        let (bias, limit) = (args.float("bias", 0.0)?, args.float("lambd", 0.5)?);
        b.formula(args.operands()?, |[x]| (x + bias).when(x.lt(-limit), (x - bias).when(x.gt(limit), 0.0)))
    }),
    op("onnx.Swish", |b, args| swish(b, args.operand(0)?, args.float("alpha", 1.0)?)),
    op("onnx.ThresholdedRelu", |b, args| {
        let alpha = args.float("alpha", 1.0)?;
        b.formula(args.operands()?, |[x]| x.when(x.gt(alpha), 0.0))
    }),
];

fn folded(b: &mut Builder, args: &Args, kind: Binary) -> Result<Value> {
    on_sizes(b, args, |b, args| {
        let first = args.operand(0)?;
        args.inputs[1..].iter().try_fold(first, |all, &x| b.binary(kind, all, x))
    })
}

pub fn swish(b: &mut Builder, x: Value, alpha: f64) -> Result<Value> {
    b.formula([x], |[x]| x * (x * alpha).unary(Unary::Logistic))
}

fn exponential(b: &mut Builder, args: &Args, alpha: f64, scale: f64) -> Result<Value> {
    let leak = |b: &mut Builder, x| {
        if alpha == 1.0 { Ok(x) } else { b.push(LeakyRelu { alpha: alpha as f32 }, &[x]) }
    };
    b.formula(args.operands()?, |[x]: [Term; 1]| x.unary(Unary::Elu).apply(leak) * scale)
}

fn power(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, exponent] = args.operands()?;
    let is_whole = b.floats(exponent).is_some_and(|all| all.iter().all(|x| x.fract() == 0.0));
    let fits = b.dtype(x).is_float() || b.dtype(exponent).is_integer() || is_whole;
    ensure!(fits, UnsupportedUse, "an integer's exponent must be an integer or a whole constant");
    let exponent = b.cast(exponent, b.dtype(x))?;
    b.binary(Binary::Pow, x, exponent)
}

fn clip(b: &mut Builder, args: &Args) -> Result<Value> {
    let mut x = args.operand(0)?;
    for (slot, name, kind, open) in
        [(1, "min", Binary::Maximum, f32::MIN), (2, "max", Binary::Minimum, f32::MAX)]
    {
        x = match (args.given(slot), args.attrs.optional::<f32>(name)?) {
            (Some(bound), _) => b.binary(kind, x, bound)?,
            (_, Some(bound)) if bound != open => b.with_scalar(kind, x, bound.into())?,
            _ => x,
        };
    }
    Ok(x)
}

fn dropout(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let x = args.operand(0)?;
    let is_off = |slot| args.given(slot).map(|it| b.uniform(it) == Some(0.0));
    ensure!(
        is_off(2).unwrap_or(true) || is_off(1) == Some(true),
        UnsupportedUse,
        "it is in training mode"
    );
    let one = b.scalar(if args.opset() < 10 { b.dtype(x) } else { DType::Bool }, 1.0)?;
    let shape = b.shape_tensor(x)?;
    Ok(vec![x, b.fill(shape, one)?])
}
