//! Ops that move blocks of an image into the batch or the channels, and back.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Sizes, Transposes};
use crate::ir::operators::{BatchToSpace, DepthToSpace, SpaceToBatch, SpaceToDepth};
use crate::ir::{Builder, Op, Value};
use crate::support::diagnostic::{Printable, Result, bail};

const NOT_EMPTY: &str = "For an empty input, XNNPACK gives an empty result of the wrong shape.";

pub const ENTRIES: &[SourceOp] = &[
    op("SpaceToBatchND", |b, args| {
        let [x, block, paddings] = args.operands()?;
        blocked(b, SpaceToBatch, [x, paddings], block)
    }),
    op("BatchToSpaceND", |b, args| {
        let [x, block, crops] = args.operands()?;
        blocked(b, BatchToSpace, [x, crops], block)
    }),
    op("SpaceToBatch", |b, args| {
        let [x, paddings] = args.operands()?;
        let block = b.int_vector(&[args.attrs.get("block_size")?; 2]);
        blocked(b, SpaceToBatch, [x, paddings], block)
    }),
    op("BatchToSpace", |b, args| {
        let [x, crops] = args.operands()?;
        let block = b.int_vector(&[args.attrs.get("block_size")?; 2]);
        blocked(b, BatchToSpace, [x, crops], block)
    }),
    op("SpaceToDepth", |b, args| channels_last(b, args, |block| SpaceToDepth { block }.into()))
        .note(NOT_EMPTY),
    op("DepthToSpace", |b, args| channels_last(b, args, |block| DepthToSpace { block }.into()))
        .note(NOT_EMPTY),
];

fn channels_last(b: &mut Builder, args: &Args, operator: fn(i64) -> Op) -> Result<Value> {
    let ([x], block) = (args.operands()?, args.attrs.get("block_size")?);

    match args.attrs.get_or("data_format", "NHWC")? {
        "NHWC" => b.push(operator(block), &[x]),
        "NCHW" => {
            let x = b.transpose(x, &[0, 2, 3, 1])?;
            let moved = b.push(operator(block), &[x])?;
            b.transpose(moved, &[0, 3, 1, 2])
        }
        other => bail!(UnsupportedUse, "data format {} is not supported", Printable(other)),
    }
}

fn blocked(
    b: &mut Builder,
    op: impl Into<Op>,
    [x, border]: [Value; 2],
    block: Value,
) -> Result<Value> {
    b.vector_elements(block, "the block shape")?;
    let inputs = [x, b.int32_vector(block)?, b.int32(border)?];
    b.push(op, &inputs)
}
