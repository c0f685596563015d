//! Ops that add a border.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Pads, Sizes};
use crate::ir::operators::{MirrorPad, borders};
use crate::ir::{Builder, Value};
use crate::support::diagnostic::Result;

pub const ENTRIES: &[SourceOp] = &[
    op("Pad", |b, args| {
        let [x, paddings] = args.operands()?;
        b.pad_by(x, paddings, None)
    }),
    op("PadV2", |b, args| {
        let [x, paddings, fill] = args.operands()?;
        b.pad_by(x, paddings, Some(fill))
    }),
    op("MirrorPad", mirror_pad),
];

fn mirror_pad(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, paddings] = args.operands()?;
    let symmetric = args.attrs.get::<&str>("mode")? == "SYMMETRIC";
    if borders(b.rank(x), b.fact(paddings))?.as_flattened().iter().all(|border| border.is(0)) {
        return Ok(x);
    }

    let paddings = b.int32(paddings)?;
    b.push(MirrorPad { symmetric }, &[x, paddings])
}
