//! Bitwise ops that have no builtin.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::DType::I64;
use crate::ir::build::{Casts, Formulas, Term, by_halves, power_of_two};
use crate::ir::operators::check_type;
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::{Result, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("BitwiseAnd", |b, args| b.formula(operands(b, args)?, |[x, y]| and(x, y))),
    op("BitwiseOr", |b, args| b.formula(operands(b, args)?, |[x, y]| x.xor(y) + and(x, y))),
    op("Invert", |b, args| b.formula(operands(b, args)?, |[x]| -1.0 - x)),
    op("LeftShift", |b, args| {
        b.formula(operands(b, args)?, |[x, y]| x * power_of_two(y, x.dtype().bits() - 1))
    }),
];

fn operands<const N: usize>(b: &Builder, args: &Args) -> Result<[Value; N]> {
    let dtype = b.common_dtype(args.inputs)?;
    ensure!(dtype.is_integer(), InvalidModel, "takes integers, not {dtype}");
    check_type(dtype != DType::U64, dtype)?;
    args.operands()
}

fn and<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    if x.dtype() == I64 { by_halves(x, y, narrow_and) } else { narrow_and(x, y) }
}

/// Uses x + y = (x ^ y) + 2 (x & y) on all bits but the lowest, so that the carry is not lost.
fn narrow_and<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    let (x_high, y_high) = (x.shift_right(1.0), y.shift_right(1.0));
    x_high + y_high - x_high.xor(y_high) + x.floor_mod(2.0) * y.floor_mod(2.0)
}
