//! Elementwise arithmetic that leaves out what changes nothing.

use easy_ext::ext;

use super::real::Reals;
use crate::ir::build::{ComplexNumbers, Term};
use crate::support::diagnostic::Result;

use crate::ir::operators::{Binary, Unary};
use crate::ir::{Builder, Value};

#[ext(Arithmetic)]
pub impl Builder {
    fn unary(&mut self, kind: Unary, x: Value) -> Result<Value> {
        match self.dtype(x).is_complex() {
            true => self.complex_unary(kind, x),
            false => self.push(kind, &[x]),
        }
    }

    fn add(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(Binary::Add, x, y)
    }

    fn sub(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(Binary::Sub, x, y)
    }

    fn mul(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(Binary::Mul, x, y)
    }

    fn div(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(Binary::Div, x, y)
    }

    /// [`Self::binary`] with a number on the right.
    fn with_scalar(&mut self, kind: Binary, x: Value, y: f64) -> Result<Value> {
        let y = self.scalar_like(x, y)?;
        self.binary(kind, x, y)
    }

    fn binary(&mut self, kind: Binary, x: Value, y: Value) -> Result<Value> {
        match self.dtype(x).is_complex() {
            true => self.complex_binary(kind, x, y),
            false => self.real_binary(kind, x, y),
        }
    }

    /// All three operands broadcast.
    fn select(&mut self, condition: Value, x: Value, y: Value) -> Result<Value> {
        self.choose(condition, x, y)
    }
}

/// The remainder that has the sign of `x`.
pub fn truncated_mod<'s>(x: Term<'s>, y: Term<'s>) -> Term<'s> {
    if x.dtype().is_float() {
        return x.abs().floor_mod(y.abs()) * x.sign();
    }
    let rest = x.floor_mod(y);
    (rest - y).when((rest.sign() * x.sign()).lt(0.0), rest)
}
