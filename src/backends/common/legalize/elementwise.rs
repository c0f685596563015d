//! Elementwise operators in types that their kernels lack or compute otherwise.

use crate::ir::DType::{C128, F32, I32, I64, U64};
use crate::ir::build::{
    Beside, Broadcasts, Casts, Formula, Formulas, Term, by_halves, power_of_two, truncated_mod,
    wide_enough,
};
use crate::ir::operators::{Binary, Cast, Pairwise, Unary, no_kernel};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Pending, Value};
use crate::support::diagnostic::Result;

/// The kernels of one operand take reals, but for NEG.
pub fn integer_unary(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&kind, x) = (need!(node.op.get::<Unary>()), node.inputs[Unary::INPUT]);
    let dtype = b.dtype(x);
    require!(dtype.is_integer() && kind != Unary::Neg);
    one(b.formula([x], |[x]| {
        let widened = || x.apply(|b, value| b.cast(value, wide_enough(dtype, &[I32, I64])?));
        match kind {
            Unary::Square => x * x,
            Unary::Sign => widened().min(1.0).max(-1.0).cast(dtype),
            Unary::Relu => x.max(0.0),
            Unary::Relu6 => x.min(6.0).max(0.0),
            Unary::Abs if dtype.is_signed() => widened().max(-widened()).cast(dtype),
            _ => x,
        }
    }))
}

pub fn binary(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Pairwise(kind, _), &[x, y]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    match (kind, b.dtype(x)) {
        // The kernel fails on a zero divisor, and does not round the quotient first.
        (Binary::FloorDiv, F32) => one(b.formula([x, y], |[x, y]| (x / y).floor())),
        // The kernel does not broadcast.
        (Binary::Atan2, F32 | DType::F64) if b.shape(x) != b.shape(y) => {
            let operands = b.stretch_together(x, y)?;
            node.pass_on(b, node.op.clone(), &operands, node.results.to_vec()).map(Some)
        }
        // The processor traps on the least integer divided by -1.
        (Binary::Div, I32) | (Binary::FloorMod, I32 | I64) if may_overflow(b, x, y) => {
            let divisor = b.formula([y], |[y]| y.when(y.ne(-1.0), 1.0))?;
            let result = node.pass_on(b, node.op.clone(), &[x, divisor], node.results.to_vec())?[0];
            one(b.formula([result, x, y], |[result, x, y]| match kind {
                Binary::Div => result.when(y.ne(-1.0), -x),
                _ => result,
            }))
        }
        // The kernel saturates where the source wraps around.
        (Binary::Pow, I32 | I64) if b.rank(y) == 0 && b.ints(y).is_some_and(|y| y[0] > 0) => {
            let exponent = need!(b.ints(y))[0];
            one(b.formula([x], |[x]| constant_power(x, exponent)))
        }
        (_, I64) => one(need!(int64_binary(b, kind, x, y))),
        _ => Ok(None),
    }
}

/// Whether `x` can be the least integer of its type while `y` is -1.
fn may_overflow(b: &Builder, x: Value, y: Value) -> bool {
    let may_be = |value: Value, number: i64| match (b.ints(value), b.elements(value)) {
        (Some(known), _) => known.contains(&number),
        (_, Some(sizes)) => {
            sizes.iter().any(|&size| matches!(size, Dim::Unknown) || size.is(number))
        }
        _ => b.uniform(value).is_none_or(|all| all == number as f64),
    };
    let is_narrower = |from: DType| from.is_integer() && from.bits() < b.dtype(x).bits();
    let is_widened = b.made_by::<Cast>(x).is_some_and(|(_, from)| is_narrower(b.dtype(from[0])));
    !is_widened && may_be(y, -1) && may_be(x, -1 << (b.dtype(x).bits() - 1))
}

/// CAST has no uint64 and no complex128.
pub fn cast(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Cast { to }, x) = (need!(node.op.get()), node.inputs[Cast::INPUT]);
    match (b.dtype(x), to) {
        (U64, _) if !to.is_float() && !to.is_complex() => {
            one(b.formula([x], |[x]| x.bitcast(I64).cast(to)))
        }
        (from, U64) if !from.is_float() => one(b.formula([x], |[x]| x.cast(I64).bitcast(to))),
        (U64, _) => Err(no_kernel(U64)),
        (_, U64 | C128) => Err(no_kernel(to)),
        _ => Ok(None),
    }
}

/// `None` if the kernel takes int64.
fn int64_binary(b: &mut Builder, kind: Binary, x: Value, y: Value) -> Option<Result<Value>> {
    let from_int32 = b.operands_of(x, Cast { to: I64 }).is_some_and(|[x]| b.dtype(x) == I32);
    let small_divisor = b.uniform(y).is_some_and(|y| (1.0..=i32::MAX.into()).contains(&y));
    let body: Formula<2> = match kind {
        Binary::FloorDiv if from_int32 && small_divisor => {
            |[x, y]| x.cast(I32).floor_div(y.cast(I32)).cast(I64)
        }
        Binary::FloorDiv => |[x, y]| x / y - truncated_mod(x, y).ne(x.floor_mod(y)).cast(I64),
        Binary::Div => |[x, y]| exact_quotient(x - truncated_mod(x, y), y),
        Binary::Pow => |[x, y]| power(x, y),
        Binary::SquaredDifference => |[x, y]| (x - y).square(),
        Binary::BitwiseXor => |[x, y]| by_halves(x, y, Term::xor),
        Binary::RightShift => {
            |[x, y]| x.floor_div(power_of_two(y, 62)).when(y.lt(63.0), x.min(0.0).sign())
        }
        _ => return None,
    };
    Some(b.formula([x, y], body))
}

/// The quotient of an int64 that `y` divides. Each float32 estimate settles 21 more of its bits.
fn exact_quotient<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let estimate = |rest: Term<'s>| rest.cast(F32) / y.cast(F32);
    // The first one stays low, so that it cannot round up to 2^63.
    let first = (estimate(x) * (1.0 - 2.0 * f64::from(f32::EPSILON))).cast(I64);
    let refine = |sum: Term<'s>, _| sum + estimate(x - sum * y).unary(Unary::Round).cast(I64);
    (0..2).fold(first, refine)
}

/// By squaring, for an exponent above 0.
fn constant_power(base: Term, exponent: i64) -> Term {
    (0..exponent.ilog2()).rev().fold(base, |power, bit| match exponent >> bit & 1 {
        1 => power * power * base,
        _ => power * power,
    })
}

/// By squaring. Past 65, only 0, 1 and -1 do not overflow, so only the parity counts.
fn power<'s>(base: Term<'s>, exponent: Term<'s>) -> Term<'s> {
    let exponent = exponent.min(exponent.floor_mod(2.0) + 64.0).cast(I32);
    let step = |(product, square): (Term<'s>, Term<'s>), bit: u8| {
        let set = exponent.shift_right(f64::from(bit)).floor_mod(2.0).ne(0.0);
        (product * square.when(set, 1.0), square * square)
    };
    (0..7).fold((1.0.beside(base), base), step).0
}
