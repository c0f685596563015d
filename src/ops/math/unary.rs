//! Ops of one operand that have a builtin.

use super::evaluate;
use crate::diagnostic::{Result, ensure};
use crate::ir::DType::{Bool, F32, F64, I32, I64};
use crate::ir::op::{Binary, Unary};
use crate::ir::{Builder, DType, Fact, Op, Value};
use crate::ops::{Args, Entry, op};

const PERIODIC: &str = "With XNNPACK, inaccurate for magnitudes above 1e7.";

pub const ENTRIES: &[Entry] = &[
    op("Abs", |b, args| lower(b, args, Unary::Abs)),
    op("Ceil", |b, args| lower(b, args, Unary::Ceil)),
    op("Cos", |b, args| lower(b, args, Unary::Cos)).note(PERIODIC),
    op("Elu", |b, args| lower(b, args, Unary::Elu)),
    op("Exp", |b, args| lower(b, args, Unary::Exp)).note("With XNNPACK, NaN gives 0."),
    op("Floor", |b, args| lower(b, args, Unary::Floor)),
    op("Log", |b, args| lower(b, args, Unary::Log)),
    op("LogicalNot", |b, args| lower(b, args, Unary::Not)),
    op("Neg", |b, args| lower(b, args, Unary::Neg)),
    op("Relu", |b, args| lower(b, args, Unary::Relu)),
    op("Relu6", |b, args| lower(b, args, Unary::Relu6)),
    op("Rint", |b, args| lower(b, args, Unary::Round)),
    op("Round", |b, args| lower(b, args, Unary::Round)),
    op("Rsqrt", |b, args| lower(b, args, Unary::Rsqrt))
        .note("With XNNPACK, 0 gives NaN and not infinity."),
    op("Sigmoid", |b, args| lower(b, args, Unary::Logistic))
        .note("With XNNPACK, finite magnitudes above 1e26 give NaN."),
    op("Sign", |b, args| lower(b, args, Unary::Sign)),
    op("Sin", |b, args| lower(b, args, Unary::Sin)).note(PERIODIC),
    op("Sqrt", |b, args| lower(b, args, Unary::Sqrt)),
    op("Square", |b, args| lower(b, args, Unary::Square)),
    op("Tanh", |b, args| lower(b, args, Unary::Tanh)),
];

fn lower(b: &mut Builder, args: &Args, kind: Unary) -> Result<Value> {
    let [x] = args.operands()?;
    b.unary(kind, x)
}

fn is_defined(kind: Unary, dtype: DType) -> bool {
    use Unary::*;
    match kind {
        Not => dtype == Bool,
        Real | Imag | ComplexAbs => false,
        Abs | Neg | Sign | Square | Floor | Ceil | Round | Relu | Relu6 => {
            dtype.is_float() || dtype.is_integer()
        }
        _ => dtype.is_float(),
    }
}

impl Builder {
    pub fn unary(&mut self, kind: Unary, x: Value) -> Result<Value> {
        let dtype = self.dtype(x);
        if dtype.is_complex() {
            return self.complex_unary(kind, x);
        }
        ensure!(is_defined(kind, dtype), InvalidModel, "{kind:?} is not defined for {dtype}");
        let result = Fact::new(dtype, self.shape(x));
        let compute = move |x: &[_], shape: &[i64]| evaluate::unary(kind, &x[0], shape);
        if let Some(folded) = self.fold_elementwise(&[x], &result, compute)? {
            return Ok(folded);
        }
        if let Some(operands) = self.divided_integers(x) {
            return self.round_quotient(kind, operands);
        }
        if dtype.is_integer() {
            return self.integer_unary(kind, x);
        }
        let supported: &[DType] = match kind {
            Unary::Not => &[Bool],
            Unary::Sign => &[F32, F64],
            _ => &[F32],
        };
        self.widened([x], supported, |b, [x]| b.push_same(Op::Unary(kind), x))
    }

    /// Appends an op whose result has the type and shape of its operand.
    pub(super) fn push_same(&mut self, op: Op, x: Value) -> Result<Value> {
        self.push(op, &[x], self.fact(x).without_value())
    }

    fn integer_unary(&mut self, kind: Unary, x: Value) -> Result<Value> {
        match kind {
            Unary::Neg => self.widened([x], &[I32, I64], |b, [x]| b.push_same(Op::Unary(kind), x)),
            Unary::Square => self.mul(x, x),
            Unary::Sign => self.widened([x], &[I32, I64], |b, [x]| b.clamp(x, -1.0, 1.0)),
            Unary::Relu => self.with_scalar(Binary::Maximum, x, 0.0),
            Unary::Relu6 => self.clamp(x, 0.0, 6.0),
            Unary::Abs if self.dtype(x).is_signed() => self.widened([x], &[I32, I64], |b, [x]| {
                let negated = b.unary(Unary::Neg, x)?;
                b.binary(Binary::Maximum, x, negated)
            }),
            _ => Ok(x),
        }
    }

    fn clamp(&mut self, x: Value, low: f64, high: f64) -> Result<Value> {
        let capped = self.with_scalar(Binary::Minimum, x, high)?;
        self.with_scalar(Binary::Maximum, capped, low)
    }
}
