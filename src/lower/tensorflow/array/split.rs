//! Ops that cut a tensor into several.

use crate::compose::Joins;
use crate::ir::resolve_axis;
use crate::lower::tensorflow::{SourceOp, multi};

pub const ENTRIES: &[SourceOp] = &[
    multi("Split", |b, args| {
        let [axis, x] = args.operands()?;
        let axis = resolve_axis(b.const_int(axis, "the axis")?, b.rank(x))?;
        b.split_evenly(x, axis, args.attrs.get("num_split")?)
    }),
    multi("SplitV", |b, args| {
        let [x, sizes, axis] = args.operands()?;
        let axis = resolve_axis(b.const_int(axis, "the axis")?, b.rank(x))?;
        match b.ints(sizes) {
            Some(sizes) => b.split(x, axis, &sizes),
            None => b.split_at_run_time(x, axis, sizes, args.attrs.get("num_split")?),
        }
    }),
    multi("Unpack", |b, args| {
        let [x] = args.operands()?;
        let axis = resolve_axis(args.attrs.get_or("axis", 0)?, b.rank(x))?;
        b.unpack(x, axis, args.attrs.get("num")?)
    }),
];
