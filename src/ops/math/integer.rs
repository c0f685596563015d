//! Bitwise ops, and the integer arithmetic that kernels have for no type or not for int64.

use super::arithmetic::truncated_mod;
use super::evaluate::bits;
use super::term::{Formula, Operand, Term};
use crate::diagnostic::{Result, ensure};
use crate::ir::DType::{F32, I32, I64};
use crate::ir::op::{Binary, Unary};
use crate::ir::{Builder, DType, Op, Tensor, Value};
use crate::ops::{Args, Entry, op};

pub const ENTRIES: &[Entry] = &[
    op("BitwiseAnd", |b, args| b.formula(operands(b, args)?, |[x, y]| and(x, y))),
    op("BitwiseOr", |b, args| b.formula(operands(b, args)?, |[x, y]| x.xor(y) + and(x, y))),
    op("Invert", |b, args| b.formula(operands(b, args)?, |[x]| -1.0 - x)),
    op("LeftShift", |b, args| {
        b.formula(operands(b, args)?, |[x, y]| x * power_of_two(y, bits(x.dtype()) - 1))
    }),
];

fn operands<const N: usize>(b: &Builder, args: &Args) -> Result<[Value; N]> {
    let dtype = b.common_dtype(args.inputs)?;
    ensure!(dtype.is_integer(), InvalidModel, "takes integers, not {dtype}");
    ensure!(dtype != DType::U64, UnsupportedUse, "LiteRT cannot compute this in {dtype}");
    args.operands()
}

/// Runs a bitwise op on both halves of each int64.
fn by_halves<'s>(x: Term<'s>, y: Term<'s>, op: fn(Term<'s>, Term<'s>) -> Term<'s>) -> Term<'s> {
    op(x.bitcast(I32), y.bitcast(I32)).bitcast(I64)
}

fn and<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    if x.dtype() == I64 { by_halves(x, y, narrow_and) } else { narrow_and(x, y) }
}

/// Uses x + y = (x ^ y) + 2 (x & y) on all bits but the lowest, so that the carry is not lost.
fn narrow_and<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let (x_high, y_high) = (x.shift_right(1.0), y.shift_right(1.0));
    x_high + y_high - x_high.xor(y_high) + x.floor_mod(2.0) * y.floor_mod(2.0)
}

/// 2 to the `exponent`, which is first brought between 0 and `highest`.
fn power_of_two(exponent: Term, highest: i64) -> Term {
    let index = exponent.min(highest as f64).max(0.0).cast(I32);
    let powers = index.apply(|b, index| {
        let table = Tensor::from_ints(I64, &[highest + 1], (0..=highest).map(|bit| 1 << bit))?;
        let table = b.constant(table);
        b.gather(table, index, 0, 0)
    });
    powers.cast(exponent.dtype())
}

/// The quotient of an int64 that `y` divides. Each float32 estimate settles 21 more of its bits.
fn exact_quotient<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let estimate = |rest: Term<'s>| rest.cast(F32) / y.cast(F32);
    // The first one stays low, so that it cannot round up to 2^63.
    let first = (estimate(x) * (1.0 - 2.0 * f64::from(f32::EPSILON))).cast(I64);
    let refine = |sum: Term<'s>, _| sum + estimate(x - sum * y).unary(Unary::Round).cast(I64);
    (0..2).fold(first, refine)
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

impl Builder {
    /// `None` if the kernel takes int64.
    pub(super) fn int64_binary(
        &mut self,
        kind: Binary,
        x: Value,
        y: Value,
    ) -> Option<Result<Value>> {
        let from_int32 = self.operands_of(x, Op::Cast).is_some_and(|[x]| self.dtype(x) == I32);
        let small_divisor = self.uniform(y).is_some_and(|y| (1.0..=i32::MAX.into()).contains(&y));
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
        Some(self.formula([x, y], body))
    }
}
