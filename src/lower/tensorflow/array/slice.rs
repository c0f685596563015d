//! Reading and writing a block that is given by its corner and its size.

use crate::compose::{Formulas, Sizes, Slices};
use crate::ir::Op;
use crate::lower::tensorflow::{SourceOp, op};
use crate::operators::DynamicUpdateSlice;

pub const ENTRIES: &[SourceOp] = &[
    op("Slice", |b, args| {
        let [x, begin, size] = args.operands()?;
        b.slice(x, begin, size)
    }),
    op("XlaDynamicUpdateSlice", |b, args| {
        let [x, update, starts] = args.operands()?;
        Op::from(DynamicUpdateSlice).infer(b.facts(&[x, update, starts]))?;
        // The GPU's kernel does not move a corner at which the update would not fit.
        let (whole, part, starts) = (b.shape_tensor(x)?, b.shape_tensor(update)?, b.int32(starts)?);
        let starts =
            b.formula([starts, whole, part], |[at, whole, part]| at.min(whole - part).max(0.0))?;
        b.dynamic_update_slice(x, update, starts)
    }),
];
