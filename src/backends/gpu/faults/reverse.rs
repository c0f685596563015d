//! It gets REVERSE_V2 wrong on the last axis.

use crate::ir::build::{Reshapes, Transposes};
use crate::ir::operators::*;
use crate::ir::rule::{one, require};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

/// The unused lanes of the last slice would take part.
pub fn off_the_last_axis(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Reverse);
    let rows = b.merge_leading(node.inputs[0], b.rank(node.inputs[0]) - 1)?;
    let columns = b.expand_dims(rows, 2)?;
    let result = b.reverse(columns, &[1])?;
    one(b.reshape_to(result, node.results[0].dims()))
}
