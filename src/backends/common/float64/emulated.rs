//! IEEE 754 arithmetic on the bits of float64 values, in int64.
//!
//! Each operation finds the leading 56 or more bits of its exact result, and makes the last one odd if
//! any would follow. CAST from int64 to float64 then rounds them as the hardware would. As on
//! TensorFlow's CPU, subnormal numbers count as zero. Products may wrap where their difference is small.

use crate::ir::DType::{F32, F64, I64};
use crate::ir::build::{
    Arithmetic, Beside, Float64Origins, Formula, Formulas, Ingredients, Reductions, Reshapes,
    Slices, Term,
};
use crate::ir::operators::{Binary, Pairwise, Reduce, Reduction, Unary, resolve_axes};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

/// The lowest bit of the exponent, which is also the leading digit that a number leaves out.
const UNIT: f64 = (1u64 << 52) as f64;
const SIGN: f64 = i64::MIN as f64;

/// The stored exponent of the numbers whose last digit is worth 1.
const WHOLE: f64 = 1075.0;
const NOT_FINITE: f64 = 2047.0;

/// Longer sums and products depend on the order in which TensorFlow's vector code takes them.
const MAX_TERMS: i64 = 3;

pub fn expand(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(node.inputs.first().is_some_and(|&x| x != Value::ABSENT && b.dtype(x) == F64));
    require!(b.is_float64_of(Ingredients::Integers, node.inputs));
    match (node.op.get(), node.op.get(), node.op.get(), node.inputs) {
        (Some(&kind), _, _, &[x]) => one(b.formula([x], need!(unary(kind)))),
        (_, Some(&Pairwise(kind, _)), _, &[x, y]) if kind.is_comparison() => {
            one(b.formula([x, y], |[x, y]| compare(kind, x, y)))
        }
        (_, Some(&Pairwise(Binary::Pow, _)), _, &[x, y]) if b.rank(y) == 0 => match b.uniform(y) {
            Some(0.5) => one(b.unary(Unary::Sqrt, x)),
            Some(2.0) => one(b.unary(Unary::Square, x)),
            _ => Ok(None),
        },
        (_, Some(&Pairwise(kind, _)), _, &[x, y]) => one(b.formula([x, y], need!(binary(kind)))),
        (_, _, Some(&Reduce { kind, keep_dims }), &[x, axes]) => {
            let axes = resolve_axes(&need!(b.ints(axes)), b.rank(x))?;
            let reduced = need!(reduce(b, kind, x, &axes)?);
            one(if keep_dims { Ok(reduced) } else { b.squeeze(reduced, &axes) })
        }
        _ => Ok(None),
    }
}

fn unary(kind: Unary) -> Option<Formula<1>> {
    Some(match kind {
        Unary::Abs => |[x]| magnitude(x).bitcast(F64),
        Unary::Neg => |[x]| (x.bitcast(I64) + SIGN).bitcast(F64),
        Unary::Square => |[x]| multiply(x, x),
        Unary::Sqrt => |[x]| square_root(x),
        Unary::Floor => |[x]| if_fractional(x, floor(x)),
        Unary::Ceil => |[x]| if_fractional(x, floor(x) + has_fraction(x).cast(I64)),
        Unary::Round => |[x]| if_fractional(x, round(x)),
        _ => return None,
    })
}

fn binary(kind: Binary) -> Option<Formula<2>> {
    Some(match kind {
        Binary::Add => |[x, y]| add(x, y),
        Binary::Sub => |[x, y]| add(x, -y),
        Binary::Mul => |[x, y]| multiply(x, y),
        Binary::Div => |[x, y]| divide(x, y),
        Binary::FloorDiv => |[x, y]| divide(x, y).floor(),
        Binary::SquaredDifference => |[x, y]| (x - y).square(),
        Binary::Maximum => |[x, y]| from_rank(rank(x).max(rank(y))),
        Binary::Minimum => |[x, y]| from_rank(rank(x).min(rank(y))),
        _ => return None,
    })
}

/// The reduced axes stay, at size 1.
fn reduce(b: &mut Builder, kind: Reduction, x: Value, axes: &[usize]) -> Result<Option<Value>> {
    if matches!(kind, Reduction::Max | Reduction::Min) {
        let extreme = |b: &mut Builder, ranks| b.reduce(kind, ranks, axes, true);
        return b.formula([x], |[x]| from_rank(rank(x).apply(extreme))).map(Some);
    }
    let &[axis] = axes else { return Ok(None) };
    let count = need!(b.shape(x)[axis].fixed().filter(|count| (1..=MAX_TERMS).contains(count)));
    let step = if kind == Reduction::Prod { Binary::Mul } else { Binary::Add };
    let mut total = b.slice_axis(x, axis, 0, Some(1))?;
    for at in 1..count {
        let term = b.slice_axis(x, axis, at, Some(at + 1))?;
        total = b.binary(step, total, term)?;
    }
    let divisor = if kind == Reduction::Mean { count } else { 1 };
    b.with_scalar(Binary::Div, total, divisor as f64).map(Some)
}

/// A finite number is `digits * 2^(exponent - WHOLE)`.
#[derive(Clone, Copy)]
struct Parts<'s> {
    is_negative: Term<'s>,
    exponent: Term<'s>,
    fraction: Term<'s>,
    digits: Term<'s>,
}

fn parts(x: Term) -> Parts {
    let fraction = magnitude(x).floor_mod(UNIT);
    let exponent = ((magnitude(x) - fraction).cast(F32) * UNIT.recip()).cast(I64);
    let digits = (fraction + UNIT).when(exponent.gt(0.0), 0.0);
    Parts { is_negative: x.bitcast(I64).lt(0.0), exponent, fraction, digits }
}

/// The float64 nearest to `digits * 2^power`, with this sign. `digits` is not negative.
fn assemble<'s>(is_negative: Term<'s>, digits: Term<'s>, power: Term<'s>) -> Term<'s> {
    let rounded = parts(digits.cast(F64));
    let exponent = (rounded.exponent + power).when(digits.gt(0.0), 0.0);
    let bits = (exponent * UNIT + rounded.fraction)
        .when(exponent.lt(NOT_FINITE), NOT_FINITE * UNIT)
        .when(exponent.gt(0.0), 0.0);
    (bits + SIGN).when(is_negative, bits).bitcast(F64)
}

/// Infinities and NaN behave alike at any precision, so float32 decides the results that involve them.
fn unless_special<'s>(exact: Term<'s>, operands: [Parts<'s>; 2], special: Term<'s>) -> Term<'s> {
    let are_finite = operands[0].exponent.max(operands[1].exponent).lt(NOT_FINITE);
    choose(are_finite, exact, special)
}

/// It chooses among the bits, so that the result is seen to come from integers.
fn choose<'s>(is_exact: Term<'s>, exact: Term<'s>, special: Term<'s>) -> Term<'s> {
    exact.bitcast(I64).when(is_exact, special.cast(F64).bitcast(I64)).bitcast(F64)
}

/// The bits without the sign.
fn magnitude(x: Term) -> Term {
    let bits = x.bitcast(I64);
    (bits - SIGN).when(bits.lt(0.0), bits)
}

/// An int64 that is ordered as the numbers are.
fn rank(x: Term) -> Term {
    mirrored(x.bitcast(I64))
}

fn from_rank(rank: Term) -> Term {
    mirrored(rank).bitcast(F64)
}

fn mirrored(bits: Term) -> Term {
    (SIGN - bits).when(bits.lt(0.0), bits)
}

fn compare<'s>(kind: Binary, x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let has_nan = magnitude(x).max(magnitude(y)).gt(NOT_FINITE * UNIT);
    let holds = rank(x).binary(kind, rank(y));
    if kind == Binary::NotEqual { holds.or(has_nan) } else { holds.and(has_nan.unary(Unary::Not)) }
}

fn add<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    const GUARD_BITS: f64 = 8.0;
    let (p, q) = (parts(x), parts(y));
    let top = p.exponent.max(q.exponent);
    let aligned = |part: Parts<'s>| {
        let scaled = (part.exponent - top + (WHOLE + GUARD_BITS)).max(1.0) * UNIT + part.fraction;
        let whole = scaled.bitcast(F64).cast(I64);
        let is_cut = whole.cast(F64).bitcast(I64).ne(scaled);
        let digits = (whole + whole + is_cut.cast(I64)).when(part.exponent.gt(0.0), 0.0);
        (-digits).when(part.is_negative, digits)
    };
    let sum = aligned(p) + aligned(q);
    let exact = assemble(sum.lt(0.0), sum.max(-sum), top - (WHOLE + GUARD_BITS + 1.0));
    unless_special(exact, [p, q], x.cast(F32) + y.cast(F32))
}

/// The quotient and the remainder by `2^bits`, if the quotient has at most 53 bits and no sign.
fn split(x: Term, bits: i32) -> (Term, Term) {
    let low = x.floor_mod(2f64.powi(bits));
    let scaled = (x - low).cast(F64).bitcast(I64) - f64::from(bits) * UNIT;
    (scaled.max(0.0).bitcast(F64).cast(I64), low)
}

/// Long multiplication, in halves of 26 bits. It keeps all but the lowest 44 bits of the product.
fn multiply<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let (p, q) = (parts(x), parts(y));
    let ((p_high, p_low), (q_high, q_low)) = (split(p.digits, 26), split(q.digits, 26));
    let (carry, lowest) = split(p_low * q_low, 26);
    let (middle, dropped) = split(p_high * q_low + p_low * q_high + carry, 18);
    let digits = (p_high * q_high * 256.0 + middle) * 2.0 + (lowest + dropped).min(1.0);
    let power = p.exponent + q.exponent - (2.0 * WHOLE - 43.0);
    let exact = assemble(p.is_negative.ne(q.is_negative), digits, power);
    unless_special(exact, [p, q], x.cast(F32) * y.cast(F32))
}

/// Long division, in three digits of 19 bits that float32 estimates. A digit may be negative.
fn divide<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    const BASE: f64 = (1 << 19) as f64;
    let (p, q) = (parts(x), parts(y));
    let (mut quotient, mut rest) = (0.0.beside(p.digits), p.digits);
    for _ in 0..3 {
        let digit = nearest(rest.cast(F32) / q.digits.cast(F32) * BASE);
        (quotient, rest) = (quotient * BASE + digit, rest * BASE - digit * q.digits);
    }
    let power = p.exponent - q.exponent - 58.0;
    let exact = assemble(p.is_negative.ne(q.is_negative), with_rest(quotient, rest), power);
    let special = x.cast(F32) / y.cast(F32);
    unless_special(choose(q.exponent.gt(0.0), exact, special), [p, q], special)
}

/// Two of Newton's steps from float32's root, each for 15 more bits.
fn square_root(x: Term) -> Term {
    const BASE: f64 = (1 << 15) as f64;
    let p = parts(x);
    let is_odd = (p.exponent - WHOLE).floor_mod(2.0);
    let digits = p.digits * (is_odd + 1.0);
    let mut root = nearest(digits.cast(F32).sqrt());
    let mut rest = digits - root * root;
    for _ in 0..2 {
        let digit = nearest(rest.cast(F32) / root.cast(F32) * (BASE / 2.0));
        rest = rest * (BASE * BASE) - (root * (2.0 * BASE) + digit) * digit;
        root = root * BASE + digit;
    }
    let power = ((p.exponent - is_odd - WHOLE).cast(F32) * 0.5).cast(I64) - 31.0;
    let exact = assemble(p.is_negative, with_rest(root, rest), power);
    let is_plain = rank(x).gt(0.0).and(p.exponent.gt(0.0)).and(p.exponent.lt(NOT_FINITE));
    choose(is_plain, exact, x.cast(F32).sqrt())
}

fn nearest(estimate: Term) -> Term {
    estimate.unary(Unary::Round).cast(I64)
}

/// `digits` and one more bit, which says on which side of them the exact result lies.
fn with_rest<'s>(digits: Term<'s>, rest: Term<'s>) -> Term<'s> {
    digits + digits + rest.min(1.0).max(-1.0)
}

/// `whole`, unless `x` is too large to have a fraction.
fn if_fractional<'s>(x: Term<'s>, whole: Term<'s>) -> Term<'s> {
    whole.cast(F64).when(magnitude(x).lt(WHOLE * UNIT), x)
}

fn floor(x: Term) -> Term {
    let truncated = x.cast(I64);
    truncated - rank(x).lt(rank(truncated.cast(F64))).cast(I64)
}

fn has_fraction(x: Term) -> Term {
    rank(x).ne(rank(x.cast(I64).cast(F64)))
}

/// Halves go to the even neighbour.
fn round(x: Term) -> Term {
    let (below, doubled) = (floor(x), (x.bitcast(I64) + UNIT).bitcast(F64));
    // Doubling -0 in this way gives a tiny negative number.
    let reaches_half = (floor(doubled) - below - below).max(0.0);
    below + reaches_half * (1.0.beside(below)).when(has_fraction(doubled), below.floor_mod(2.0))
}
