//! `embedding_matmul`, the product of one-hot ids and a table, to EMBEDDING_LOOKUP.

use super::signature::{Call, require};
use super::{Argument, Checked, Plan, Probe};
use crate::ir::build::{Arithmetic, Casts, Reshapes, Sizes};
use crate::ir::operators::{Binary, EmbeddingLookup};
use crate::ir::{Builder, DType, Dim, Fact, Tensor, Value};
use crate::support::diagnostic::Result;

pub fn check(call: &Call) -> Checked<Plan> {
    let [table, ids] = call.arguments(["table", "ids"])?;
    let [rows] = call.results(["rows"])?;
    let table_shape = table.dims_from(DType::F32, 2)?;
    require!(!table_shape[0].is(0), "{table} must have at least one row, not {}", table.fact);
    let ids_shape = ids.dims_from(ids.index_type()?, 0)?;
    rows.may_be(DType::F32, &[ids_shape, &table_shape[1..]].concat())?;
    Ok(Plan::new("EMBEDDING_LOOKUP", |b, args| Ok(vec![look_up(b, args[0], args[1])?]))
        .probe(probe(ids.fact, table_shape)))
}

/// The ids lie inside the table, and name its first and its last row.
fn probe(ids: &Fact, table: &[Dim]) -> Probe {
    let (dtype, rank) = (ids.dtype, ids.dims().len());
    Probe::new([ids.dims(), table].concat(), 1, move |sizes, draw| {
        let (ids, table) = sizes.split_at(rank);
        let (count, last) = (draw.count(ids)?, table[0] - 1);
        let edges = if draw.extreme { [last, 0] } else { [0, last] };
        let others = std::iter::repeat_with(|| draw.numbers.below(last + 1));
        let ids =
            Tensor::from_ints(dtype, ids, edges.into_iter().chain(others).take(count as usize))?;
        Ok(vec![Argument::Weights(draw.reals(table, 100.0)?), Argument::Drawn(ids)])
    })
}

/// An id outside the table gives zeros, as the product does. It would fail the kernel.
fn look_up(b: &mut Builder, table: Value, ids: Value) -> Result<Value> {
    let row_shape = b.shape(table)[1..].to_vec();
    let flat = b.flatten(ids)?;
    let count = b.dim(table, 0)?;
    let last = b.with_scalar(Binary::Sub, count, 1.0)?;
    let last = b.cast(last, b.dtype(ids))?;
    let nearest = b.with_scalar(Binary::Maximum, flat, 0.0)?;
    let nearest = b.binary(Binary::Minimum, nearest, last)?;
    let mut in_range = b.binary(Binary::Equal, nearest, flat)?;
    for axis in 1..=row_shape.len() {
        in_range = b.expand_dims(in_range, axis)?;
    }

    let inputs = [b.cast(nearest, DType::I32)?, table];

    let rows = b.push(EmbeddingLookup, &inputs)?;
    let zero = b.scalar(DType::F32, 0.0)?;
    let rows = b.select(in_range, rows, zero)?;
    b.reshape_to(rows, &[b.shape(ids), row_shape].concat())
}
