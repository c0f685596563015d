//! Ops that cut a tensor into several.

use crate::frontend::lower::source_op::{SourceOp, multi};
use crate::ir::build::{AnyAxis, Joins};
use crate::ir::resolve_axis;

pub const ENTRIES: &[SourceOp] = &[
    multi("Split", |b, args| {
        let [axis, x] = args.operands()?;
        let count = args.attrs.get("num_split")?;
        b.along_axis(&[x], axis, |b, x, axis| b.split_evenly(x[0], axis, count))
    }),
    multi("SplitV", |b, args| {
        let [x, sizes, axis] = args.operands()?;
        b.along_axis(&[x], axis, |b, x, axis| match b.ints(sizes) {
            Some(sizes) => b.split(x[0], axis, &sizes),
            None => b.split_at_run_time(x[0], axis, sizes, args.attrs.get("num_split")?),
        })
    }),
    multi("Unpack", |b, args| {
        let [x] = args.operands()?;
        let axis = resolve_axis(args.attrs.get_or("axis", 0)?, b.rank(x))?;
        b.unpack(x, axis, args.attrs.get("num")?)
    }),
];
