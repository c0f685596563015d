//! Real functions that have no builtin.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::operators::RealFunction;
use crate::ir::{Builder, Value};
use crate::support::diagnostic::Result;

pub const ENTRIES: &[SourceOp] = &[
    op("Acos", |b, args| lower(b, args, RealFunction::Acos)),
    op("Acosh", |b, args| lower(b, args, RealFunction::Acosh)),
    op("Asin", |b, args| lower(b, args, RealFunction::Asin)),
    op("Asinh", |b, args| lower(b, args, RealFunction::Asinh)),
    op("Atan", |b, args| lower(b, args, RealFunction::Atan)),
    op("Atanh", |b, args| lower(b, args, RealFunction::Atanh)),
    op("Cosh", |b, args| lower(b, args, RealFunction::Cosh)),
    op("Erf", |b, args| lower(b, args, RealFunction::Erf)),
    op("Erfc", |b, args| lower(b, args, RealFunction::Erfc)),
    op("Expm1", |b, args| lower(b, args, RealFunction::Expm1)),
    op("Lgamma", |b, args| lower(b, args, RealFunction::Lgamma))
        .note("Near its zeros, such as 1 and 2, the error is about 1e-6 and not relative."),
    op("Log1p", |b, args| lower(b, args, RealFunction::Log1p)),
    op("Sinh", |b, args| lower(b, args, RealFunction::Sinh)),
    op("Softplus", |b, args| lower(b, args, RealFunction::Softplus)),
    op("Tan", |b, args| lower(b, args, RealFunction::Tan)),
];

fn lower(b: &mut Builder, args: &Args, function: RealFunction) -> Result<Value> {
    b.push(function, args.inputs)
}
