//! Formulas in Rust's own notation, for the ops that have no builtin.

use easy_ext::ext;

use super::term::{Steps, Term};
use crate::ir::build::{Arithmetic, Casts, Gathers};
use crate::ir::{Builder, DType, Tensor, Value};
use crate::support::diagnostic::Result;

#[ext(Formulas)]
pub impl Builder {
    fn formula<const N: usize>(
        &mut self,
        operands: [Value; N],
        body: impl for<'s> FnOnce([Term<'s>; N]) -> Term<'s>,
    ) -> Result<Value> {
        Steps { unary: Self::unary, binary: Self::binary, cast: Self::cast }
            .formula(self, operands, body)
    }
}

/// Runs a bitwise op on both halves of each int64.
pub fn by_halves<'s>(x: Term<'s>, y: Term<'s>, op: fn(Term<'s>, Term<'s>) -> Term<'s>) -> Term<'s> {
    op(x.bitcast(DType::I32), y.bitcast(DType::I32)).bitcast(DType::I64)
}

/// 2 to the `exponent`, which is first brought between 0 and `highest`.
pub fn power_of_two(exponent: Term, highest: i64) -> Term {
    let index = exponent.min(highest as f64).max(0.0).cast(DType::I32);
    let powers = index.apply(|b, index| {
        let table =
            Tensor::from_ints(DType::I64, &[highest + 1], (0..=highest).map(|bit| 1 << bit))?;
        let table = b.constant(table);
        b.gather(table, index, 0, 0)
    });
    powers.cast(exponent.dtype())
}
