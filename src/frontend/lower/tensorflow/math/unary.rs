//! Ops of one operand that have a builtin.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::Arithmetic;
use crate::ir::operators::Unary;
use crate::ir::{Builder, Value};
use crate::support::diagnostic::Result;

const PERIODIC: &str = "With XNNPACK, inaccurate for magnitudes above 1e7.";

pub const ENTRIES: &[SourceOp] = &[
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
        .note("With XNNPACK, finite magnitudes above 1e26 give NaN, unless they come from a mask in the model."),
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
