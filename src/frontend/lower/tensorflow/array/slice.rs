//! Reading and writing a block that is given by its corner and its size.

use crate::frontend::lower::source_op::{SourceOp, op};
use crate::ir::build::{Formulas, Sizes, Slices};
use crate::ir::operators::DynamicUpdateSlice;
use crate::ir::{Builder, Op, Value};
use crate::support::diagnostic::Result;

pub const ENTRIES: &[SourceOp] = &[
    op("Slice", |b, args| {
        let [x, begin, size] = args.operands()?;
        b.slice(x, begin, size)
    }),
    op("XlaDynamicSlice", |b, args| {
        let [x, starts, sizes] = args.operands()?;
        b.fact(starts).per_axis(b.fact(x), "the corner")?;
        b.fact(sizes).per_axis(b.fact(x), "the sizes")?;
        let (starts, sizes) = (b.int32_vector(starts)?, b.int32_vector(sizes)?);
        let starts = fitting_corner(b, x, starts, sizes)?;
        b.slice(x, starts, sizes)
    }),
    op("XlaDynamicUpdateSlice", |b, args| {
        let [x, update, starts] = args.operands()?;
        Op::from(DynamicUpdateSlice).infer(b.facts(&[x, update, starts]))?;
        // The GPU's kernel does not move a corner at which the update would not fit.
        let (sizes, starts) = (b.shape_tensor(update)?, b.int32(starts)?);
        let starts = fitting_corner(b, x, starts, sizes)?;
        b.dynamic_update_slice(x, update, starts)
    }),
];

/// Moves a corner as far as is needed for a block of these sizes to lie inside `x`.
fn fitting_corner(b: &mut Builder, x: Value, corner: Value, sizes: Value) -> Result<Value> {
    let whole = b.shape_tensor(x)?;
    b.formula([corner, whole, sizes], |[at, whole, part]| at.min(whole - part).max(0.0))
}
