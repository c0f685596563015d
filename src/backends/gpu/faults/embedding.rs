//! It gets a lookup wrong in a table above rank 2.

use crate::ir::build::Reshapes;
use crate::ir::operators::*;
use crate::ir::rule::{one, require};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

pub fn flat_table(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(EmbeddingLookup), &[ids, table]) = (node.op.get(), node.inputs) else {
        return Ok(None);
    };
    require!(b.rank(table) > 2);
    let table = b.merge_axes(table, &[0..1, 1..b.rank(table)])?;
    let rows = b.push(EmbeddingLookup, &[ids, table])?;
    one(b.reshape_to(rows, node.results[0].dims()))
}
