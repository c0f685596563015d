//! Elementwise arithmetic that leaves out what changes nothing.

use easy_ext::ext;

use super::weights::ComputedWeights;
use crate::ir::build::{Broadcasts, Casts, ComplexNumbers, Term};
use crate::support::diagnostic::Result;

use crate::ir::operators::{Binary, Select, Unary};
use crate::ir::{Builder, DType, Dim, Op, Tensor, Value, fixed_dims};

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
        let [x, y] = self.with_weights_merged(x, y)?;
        let dtype = self.common_dtype(&[x, y])?;
        if dtype.is_complex() {
            return self.complex_binary(kind, x, y);
        }
        let operands @ [x, y] = self.shrink_splats([x, y])?;
        let op = Op::from(kind.plain());
        let result = op.infer(self.facts(&operands))?.swap_remove(0);
        let elements = kind.of_sizes(self.fact(x), self.fact(y), result.dims());
        if let Some(operand) =
            self.unchanged_operand(kind, operands, result.dims(), elements.as_deref())
        {
            return Ok(operand);
        }
        // Sizes are never negative, which can settle a comparison.
        if let (true, Some(holds), Some(shape)) = (
            kind.is_comparison(),
            elements.as_deref().and_then(fixed_dims),
            fixed_dims(result.dims()),
        ) {
            return Ok(self.constant(Tensor::from_ints(DType::Bool, &shape, holds)?));
        }
        Ok(self.push_inferred(op, &operands, vec![result])?[0])
    }

    /// The operand that is also the result.
    fn unchanged_operand(
        &self,
        kind: Binary,
        [x, y]: [Value; 2],
        shape: &[Dim],
        elements: Option<&[Dim]>,
    ) -> Option<Value> {
        let is = |operand, value| self.is_number(operand, value);
        let keeps = |kept, other, on_left: bool| match (kind, neutral(kind)) {
            _ if kind.is_comparison() || self.fact(kept).dims() != shape => false,
            (Binary::And, _) if is(kept, 0.0) => true,
            (Binary::Or, _) if is(kept, 1.0) => true,
            (_, Some((value, commutes))) if (on_left || commutes) && is(other, value) => true,
            _ => elements.is_some() && elements == self.elements(kept).as_deref(),
        };
        keeps(x, y, true).then_some(x).or_else(|| keeps(y, x, false).then_some(y))
    }

    /// All three operands broadcast.
    fn select(&mut self, condition: Value, x: Value, y: Value) -> Result<Value> {
        let result = Op::from(Select).infer(self.facts(&[condition, x, y]))?.swap_remove(0);
        let chosen = self.uniform(condition).map(|holds| if holds == 0.0 { y } else { x });
        if let Some(chosen) = chosen.or((x == y).then_some(x))
            && self.fact(chosen).dims() == result.dims()
        {
            return Ok(chosen);
        }
        let operands = self.shrink_splats([condition, x, y])?;
        self.push(Select, &operands)
    }
}

/// The operand that leaves the other as it is, and whether it does so on either side.
fn neutral(kind: Binary) -> Option<(f64, bool)> {
    match kind {
        Binary::Add | Binary::Or | Binary::BitwiseXor => Some((0.0, true)),
        Binary::Mul | Binary::And => Some((1.0, true)),
        Binary::Maximum => Some((f64::NEG_INFINITY, true)),
        Binary::Minimum => Some((f64::INFINITY, true)),
        Binary::Sub | Binary::RightShift => Some((0.0, false)),
        Binary::Div | Binary::Pow => Some((1.0, false)),
        _ => None,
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
