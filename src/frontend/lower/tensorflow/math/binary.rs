//! Ops of two operands that have a builtin.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::DType::Bool;
use crate::ir::build::{Arithmetic, Broadcasts};
use crate::ir::operators::Binary;
use crate::ir::{Builder, Value};
use crate::support::diagnostic::Result;

const FINITE: &str = "Without XNNPACK, an infinite result becomes the largest finite number.";
const NAN: &str = "A NaN operand may be skipped, where TensorFlow gives NaN.";

pub const ENTRIES: &[SourceOp] = &[
    op("Add", |b, args| lower(b, args, Binary::Add)).note(FINITE),
    op("AddV2", |b, args| lower(b, args, Binary::Add)).note(FINITE),
    op("Atan2", |b, args| lower(b, args, Binary::Atan2)),
    op("BitwiseXor", |b, args| lower(b, args, Binary::BitwiseXor)),
    op("Div", |b, args| lower(b, args, Binary::Div)).note(FINITE),
    op("Equal", |b, args| lower_equality(b, args, Binary::Equal)),
    op("FloorDiv", |b, args| lower(b, args, Binary::FloorDiv)).note(FINITE),
    op("FloorMod", |b, args| lower(b, args, Binary::FloorMod)),
    op("Greater", |b, args| lower(b, args, Binary::Greater)),
    op("GreaterEqual", |b, args| lower(b, args, Binary::GreaterEqual)),
    op("Less", |b, args| lower(b, args, Binary::Less)),
    op("LessEqual", |b, args| lower(b, args, Binary::LessEqual)),
    op("LogicalAnd", |b, args| lower(b, args, Binary::And)),
    op("LogicalOr", |b, args| lower(b, args, Binary::Or)),
    op("Maximum", |b, args| lower(b, args, Binary::Maximum)).note(NAN),
    op("Minimum", |b, args| lower(b, args, Binary::Minimum)).note(NAN),
    op("Mul", |b, args| lower(b, args, Binary::Mul)).note(FINITE),
    op("NotEqual", |b, args| lower_equality(b, args, Binary::NotEqual)),
    op("Pow", |b, args| lower(b, args, Binary::Pow))
        .note("Unless the exponent is one constant, an integer result that overflows may differ from TensorFlow's."),
    op("RealDiv", |b, args| lower(b, args, Binary::Div)).note(FINITE),
    op("RightShift", |b, args| lower(b, args, Binary::RightShift)),
    op("SquaredDifference", |b, args| lower(b, args, Binary::SquaredDifference)),
    op("Sub", |b, args| lower(b, args, Binary::Sub)).note(FINITE),
];

fn lower(b: &mut Builder, args: &Args, kind: Binary) -> Result<Value> {
    let [x, y] = args.operands()?;
    b.binary(kind, x, y)
}

fn lower_equality(b: &mut Builder, args: &Args, kind: Binary) -> Result<Value> {
    let lenient = !args.attrs.get_or("incompatible_shape_error", true)?;
    if lenient && b.broadcast_shape(args.inputs).is_err() {
        return b.scalar(Bool, (kind == Binary::NotEqual).into());
    }
    lower(b, args, kind)
}
