//! Reading and writing a block that is given by its corner and its size.

use crate::compose::Slices;
use crate::lower::tensorflow::{SourceOp, op};

pub const ENTRIES: &[SourceOp] = &[
    op("Slice", |b, args| {
        let [x, begin, size] = args.operands()?;
        b.slice(x, begin, size)
    }),
    op("XlaDynamicUpdateSlice", |b, args| {
        let [x, update, starts] = args.operands()?;
        b.dynamic_update_slice(x, update, starts)
    }),
];
