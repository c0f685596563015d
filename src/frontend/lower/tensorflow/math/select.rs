//! The choice between two tensors, element by element.

use crate::frontend::lower::source_op::{SourceOp, op};
use crate::ir::build::{Arithmetic, Reshapes};

const NO_STRINGS: &str = "Strings only if all operands are constant.";

pub const ENTRIES: &[SourceOp] = &[
    op("Select", |b, args| {
        let [mut condition, x, y] = args.operands()?;
        // A vector chooses whole rows.
        if b.rank(condition) == 1 && b.rank(x) > 1 {
            condition = b.vector_on_axis(condition, 0, b.rank(x))?;
        }
        b.select(condition, x, y)
    })
    .note(NO_STRINGS),
    op("SelectV2", |b, args| {
        let [condition, x, y] = args.operands()?;
        b.select(condition, x, y)
    })
    .note(NO_STRINGS),
];
