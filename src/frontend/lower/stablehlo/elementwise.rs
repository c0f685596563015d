//! Ops that work element by element.

use super::compact::spread;
use super::resize::pixel_centres;
use super::{Attributes, as_tensorflow};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{
    Arithmetic, Casts, ComplexNumbers, Formula, Formulas, Term, angle, truncated_mod,
};
use crate::ir::operators::{Binary, RealFunction, Unary};
use crate::ir::{Builder, DType, Tensor, Value};
use crate::support::diagnostic::{Result, bail, ensure};

const AS_IN_TENSORFLOW: &str = "The note on TensorFlow's op holds here too.";
const NAN: &str = "A NaN operand may be skipped, where XLA gives NaN.";

pub const ENTRIES: &[SourceOp] = &[
    op("chlo.acos", |b, args| function(b, args, RealFunction::Acos)),
    op("chlo.acosh", |b, args| function(b, args, RealFunction::Acosh)),
    op("chlo.asin", |b, args| function(b, args, RealFunction::Asin)),
    op("chlo.asinh", |b, args| function(b, args, RealFunction::Asinh)),
    op("chlo.atan", |b, args| function(b, args, RealFunction::Atan)),
    op("chlo.atanh", |b, args| function(b, args, RealFunction::Atanh)),
    op("chlo.cosh", |b, args| function(b, args, RealFunction::Cosh)),
    op("chlo.erf", |b, args| function(b, args, RealFunction::Erf)),
    op("chlo.erf_inv", |b, args| like::<1>(b, args, "Erfinv")),
    op("chlo.erfc", |b, args| function(b, args, RealFunction::Erfc)),
    op("chlo.lgamma", |b, args| function(b, args, RealFunction::Lgamma)).note(AS_IN_TENSORFLOW),
    op("chlo.sinh", |b, args| function(b, args, RealFunction::Sinh)),
    op("chlo.square", |b, args| unary(b, args, Unary::Square)),
    op("custom_call @mhlo.erf", |b, args| function(b, args, RealFunction::Erf)),
    op("custom_call @mhlo.tan", |b, args| function(b, args, RealFunction::Tan)),
    op("stablehlo.abs", |b, args| {
        formula(b, args, |[x]| {
            x.unary(if x.dtype().is_complex() { Unary::ComplexAbs } else { Unary::Abs })
        })
    }),
    op("stablehlo.add", |b, args| arithmetic(b, args, Binary::Add, Binary::Or))
        .note(AS_IN_TENSORFLOW),
    op("stablehlo.and", |b, args| bitwise(b, args, "BitwiseAnd", Binary::And)),
    op("stablehlo.atan2", |b, args| {
        // JAX writes atan(x) so.
        spread(b, args.operands()?, |b, [y, x]| match b.rank(x) == 0 && b.uniform(x) == Some(1.0) {
            true => b.push(RealFunction::Atan, &[y]),
            false => angle(b, y, x),
        })
    }),
    op("stablehlo.bitcast_convert", |b, args| {
        b.bitcast(args.operands::<1>()?[0], args.result_type()?)
    }),
    op("stablehlo.cbrt", |b, args| {
        formula(b, args, |[x]| x.abs().binary(Binary::Pow, 1.0 / 3.0) * x.sign())
    }),
    op("stablehlo.ceil", |b, args| unary(b, args, Unary::Ceil)),
    op("stablehlo.clamp", |b, args| formula(b, args, |[low, x, high]| x.max(low).min(high)))
        .note(NAN),
    op("stablehlo.compare", compare)
        .note("In the total order, -0 equals 0, and every NaN is the largest number."),
    op("stablehlo.complex", |b, args| spread(b, args.operands()?, |b, [re, im]| b.complex(re, im))),
    op("stablehlo.convert", |b, args| {
        let dtype = args.result_type()?;
        spread(b, args.operands()?, |b, [x]| b.cast(x, dtype))
    })
    .note("A NaN becomes any integer."),
    op("stablehlo.cosine", |b, args| unary(b, args, Unary::Cos)).note(AS_IN_TENSORFLOW),
    op("stablehlo.divide", |b, args| match b.common_dtype(args.inputs)?.is_integer() {
        true => formula(b, args, |[x, y]| unless_by_zero(y, |y| x / y, all_ones(x))),
        false => arithmetic(b, args, Binary::Div, Binary::Div),
    }),
    op("stablehlo.exponential", |b, args| unary(b, args, Unary::Exp)).note(AS_IN_TENSORFLOW),
    op("stablehlo.exponential_minus_one", |b, args| function(b, args, RealFunction::Expm1)),
    op("stablehlo.floor", |b, args| unary(b, args, Unary::Floor)),
    op("stablehlo.imag", |b, args| {
        spread(b, args.operands()?, |b, [z]| {
            if b.dtype(z).is_complex() { b.unary(Unary::Imag, z) } else { b.scalar_like(z, 0.0) }
        })
    }),
    op("stablehlo.is_finite", |b, args| like::<1>(b, args, "IsFinite")),
    op("stablehlo.log", |b, args| unary(b, args, Unary::Log)),
    op("stablehlo.log_plus_one", |b, args| function(b, args, RealFunction::Log1p)),
    op("stablehlo.logistic", |b, args| unary(b, args, Unary::Logistic)).note(AS_IN_TENSORFLOW),
    op("stablehlo.maximum", |b, args| arithmetic(b, args, Binary::Maximum, Binary::Or)).note(NAN),
    op("stablehlo.minimum", |b, args| arithmetic(b, args, Binary::Minimum, Binary::And)).note(NAN),
    op("stablehlo.multiply", |b, args| arithmetic(b, args, Binary::Mul, Binary::And))
        .note(AS_IN_TENSORFLOW),
    op("stablehlo.negate", |b, args| {
        formula(b, args, |[x]| if x.dtype().is_unsigned() { 0.0 - x } else { -x })
    }),
    op("stablehlo.not", |b, args| match b.common_dtype(args.inputs)? {
        DType::Bool => unary(b, args, Unary::Not),
        _ => like::<1>(b, args, "Invert"),
    }),
    op("stablehlo.or", |b, args| bitwise(b, args, "BitwiseOr", Binary::Or)),
    op("stablehlo.power", |b, args| arithmetic(b, args, Binary::Pow, Binary::Pow))
        .note("A negative integer exponent fails at run time."),
    op("stablehlo.real", |b, args| {
        formula(b, args, |[z]| if z.dtype().is_complex() { z.real() } else { z })
    }),
    op("stablehlo.reduce_precision", reduce_precision)
        .note("To the format of float16, or to one that holds the operand's."),
    op("stablehlo.remainder", |b, args| {
        formula(b, args, |[x, y]| match x.dtype().is_integer() {
            true => unless_by_zero(y, |y| truncated_mod(x, y), x),
            false => truncated_mod(x, y),
        })
    }),
    op("stablehlo.round_nearest_afz", |b, args| {
        formula(b, args, |[x]| {
            let whole = x.abs().floor();
            whole.when((x.abs() - whole).lt(0.5), whole + 1.0) * x.sign()
        })
    }),
    op("stablehlo.round_nearest_even", |b, args| unary(b, args, Unary::Round)),
    op("stablehlo.rsqrt", |b, args| unary(b, args, Unary::Rsqrt)).note(AS_IN_TENSORFLOW),
    op("stablehlo.select", |b, args| {
        spread(b, args.operands()?, |b, [holds, x, y]| b.select(holds, x, y))
    }),
    op("stablehlo.shift_left", |b, args| {
        formula(b, args, |[x, by]| {
            x.apply(|b, x| as_tensorflow(b, "LeftShift", &[x, by.value], []))
                .when(is_within_width(by), 0.0)
        })
    }),
    op("stablehlo.shift_right_arithmetic", |b, args| {
        formula(b, args, |[x, by]| {
            shift_right(x, by.when(is_within_width(by), (x.dtype().bits() - 1) as f64), true)
        })
    }),
    op("stablehlo.shift_right_logical", |b, args| {
        formula(b, args, |[x, by]| {
            shift_right(x, by.when(is_within_width(by), 0.0), false).when(is_within_width(by), 0.0)
        })
    }),
    op("stablehlo.sign", |b, args| unary(b, args, Unary::Sign)),
    op("stablehlo.sine", |b, args| unary(b, args, Unary::Sin)).note(AS_IN_TENSORFLOW),
    op("stablehlo.sqrt", |b, args| unary(b, args, Unary::Sqrt)),
    op("stablehlo.subtract", |b, args| arithmetic(b, args, Binary::Sub, Binary::Sub))
        .note(AS_IN_TENSORFLOW),
    op("stablehlo.tan", |b, args| function(b, args, RealFunction::Tan)),
    op("stablehlo.tanh", |b, args| unary(b, args, Unary::Tanh)),
    op("stablehlo.xor", |b, args| bitwise(b, args, "BitwiseXor", Binary::NotEqual)),
];

fn formula<const N: usize>(b: &mut Builder, args: &Args, body: Formula<N>) -> Result<Value> {
    spread(b, args.operands()?, |b, operands| b.formula(operands, body))
}

fn unary(b: &mut Builder, args: &Args, kind: Unary) -> Result<Value> {
    spread(b, args.operands()?, |b, [x]| b.unary(kind, x))
}

fn function(b: &mut Builder, args: &Args, function: RealFunction) -> Result<Value> {
    spread(b, args.operands()?, |b, [x]| b.push(function, &[x]))
}

fn like<const N: usize>(b: &mut Builder, args: &Args, op: &str) -> Result<Value> {
    spread(b, args.operands::<N>()?, |b, operands| as_tensorflow(b, op, &operands, []))
}

fn arithmetic(b: &mut Builder, args: &Args, on_numbers: Binary, on_bools: Binary) -> Result<Value> {
    let kind = if b.common_dtype(args.inputs)? == DType::Bool { on_bools } else { on_numbers };
    spread(b, args.operands()?, |b, [x, y]| {
        let centres = if kind == Binary::Div { pixel_centres(b, x, y)? } else { None };
        centres.map_or_else(|| b.binary(kind, x, y), Ok)
    })
}

fn bitwise(b: &mut Builder, args: &Args, on_integers: &str, on_bools: Binary) -> Result<Value> {
    match b.common_dtype(args.inputs)? {
        DType::Bool => arithmetic(b, args, on_bools, on_bools),
        _ => like::<2>(b, args, on_integers),
    }
}

/// XLA gives a result for an integer divisor of 0, on which the kernels fail.
fn unless_by_zero<'s>(
    y: Term<'s>,
    divide: impl Fn(Term<'s>) -> Term<'s>,
    otherwise: Term<'s>,
) -> Term<'s> {
    let is_valid = y.ne(0.0);
    divide(y.when(is_valid, 1.0)).when(is_valid, otherwise)
}

fn all_ones(like: Term) -> Term {
    like.apply(|b, like| Ok(b.constant(Tensor::from_ints(b.dtype(like), &[], [-1])?)))
}

fn is_within_width(by: Term) -> Term {
    let wide = by.cast(DType::I64);
    wide.gt(-1.0).and(wide.lt(by.dtype().bits() as f64))
}

fn shift_right<'s>(x: Term<'s>, by: Term<'s>, keeps_sign: bool) -> Term<'s> {
    use DType::{I8, I16, I32, I64, U8, U16, U32, U64};
    let twins = [[U8, I8], [U16, I16], [U32, I32], [U64, I64]]
        .into_iter()
        .find(|pair| pair.contains(&x.dtype()));
    let shifted = twins.map_or(x.dtype(), |pair| pair[usize::from(keeps_sign)]);
    x.bitcast(shifted).shift_right(by.bitcast(shifted)).bitcast(x.dtype())
}

fn compare(b: &mut Builder, args: &Args) -> Result<Value> {
    let kind = match args.attrs.get("comparison_direction")? {
        "EQ" => Binary::Equal,
        "NE" => Binary::NotEqual,
        "GE" => Binary::GreaterEqual,
        "GT" => Binary::Greater,
        "LE" => Binary::LessEqual,
        "LT" => Binary::Less,
        other => bail!(InvalidModel, "there is no comparison `{other}`"),
    };
    let dtype = b.common_dtype(args.inputs)?;
    let is_total = args.attrs.get_or("compare_type", "")? == "TOTALORDER" && dtype.is_float();
    let orders_bools = dtype == DType::Bool && !matches!(kind, Binary::Equal | Binary::NotEqual);
    spread(b, args.operands()?, |b, operands| {
        b.formula(operands, |[x, y]| match () {
            _ if orders_bools => x.cast(DType::I32).binary(kind, y.cast(DType::I32)),
            _ if is_total => in_total_order(kind, x, y),
            _ => x.binary(kind, y),
        })
    })
}

fn in_total_order<'s>(kind: Binary, x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let below = |x: Term<'s>, y: Term<'s>| x.lt(y).or(x.eq(x).and(y.ne(y)));
    match kind {
        Binary::Less => below(x, y),
        Binary::Greater => below(y, x),
        Binary::LessEqual => below(y, x).unary(Unary::Not),
        Binary::GreaterEqual => below(x, y).unary(Unary::Not),
        Binary::NotEqual => below(x, y).or(below(y, x)),
        _ => below(x, y).or(below(y, x)).unary(Unary::Not),
    }
}

fn reduce_precision(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x], bits): (_, [i64; 2]) =
        (args.operands()?, [args.attrs.get("exponent_bits")?, args.attrs.get("mantissa_bits")?]);
    let own = match b.dtype(x) {
        DType::F16 => [5, 10],
        DType::BF16 => [8, 7],
        DType::F32 => [8, 23],
        _ => [11, 52],
    };
    if bits[0] >= own[0] && bits[1] >= own[1] {
        return Ok(x);
    }
    ensure!(
        bits == [5, 10],
        UnsupportedUse,
        "LiteRT cannot round to {} bits of exponent and {} of mantissa",
        bits[0],
        bits[1]
    );
    // The format has no subnormal numbers.
    let least = f64::from(half::f16::MIN_POSITIVE);
    b.formula([x], |[x]| (x * 0.0).when(x.abs().lt(least), x.cast(DType::F16).cast(x.dtype())))
}
