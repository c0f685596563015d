//! Ops that join tensors.

use crate::frontend::lower::source_op::{SourceOp, op};
use crate::ir::build::{AnyAxis, Joins};
use crate::ir::{Builder, Value, resolve_axis};
use crate::support::diagnostic::{Result, bail, error};

const NO_STRINGS: &str = "Strings only if all are constant.";

pub const ENTRIES: &[SourceOp] = &[
    op("ConcatV2", |b, args| concat(b, args.inputs.split_last())).note(NO_STRINGS),
    op("Concat", |b, args| concat(b, args.inputs.split_first())).note(NO_STRINGS),
    op("Pack", |b, args| {
        let rank = b.rank(first(args.inputs)?) + 1;
        b.pack(args.inputs, resolve_axis(args.attrs.get_or("axis", 0)?, rank)?)
    })
    .note(NO_STRINGS),
];

fn concat(b: &mut Builder, operands: Option<(&Value, &[Value])>) -> Result<Value> {
    let Some((&axis, parts)) = operands else { bail!(InvalidModel, "has no operands") };
    Ok(b.along_axis(parts, axis, |b, parts, axis| Ok(vec![b.concat(parts, axis)?]))?[0])
}

fn first(parts: &[Value]) -> Result<Value> {
    parts.first().copied().ok_or_else(|| error!(InvalidModel, "there is nothing to join"))
}
