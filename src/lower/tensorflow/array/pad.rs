//! Ops that add a border.

use crate::compose::{Pads, Sizes};
use crate::diagnostic::Result;
use crate::ir::{Builder, Value};
use crate::lower::tensorflow::{Args, SourceOp, op};
use crate::operators::{MirrorPad, borders};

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
