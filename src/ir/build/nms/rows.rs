//! The kernel takes one list of boxes, so batches and classes become the rows of a loop. The graph
//! then stays small for any number of them.

use crate::ir::build::{Arithmetic, Fills, Joins, Loops, Reshapes, Sizes, Slices};
use crate::ir::operators::Binary;
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::Result;

/// Zeros with these sizes, each an int32 scalar.
pub fn zeros(b: &mut Builder, dtype: DType, sizes: &[Value]) -> Result<Value> {
    let (shape, zero) = (b.pack(sizes, 0)?, b.scalar(dtype, 0.0)?);
    b.fill(shape, zero)
}

/// Overwrites each row of `tables` with what `compute` makes of the row's number and of `shared`.
pub fn fill_rows<const T: usize, const S: usize>(
    b: &mut Builder,
    tables: [Value; T],
    shared: [Value; S],
    compute: impl FnOnce(&mut Builder, Value, [Value; S]) -> Result<[Value; T]>,
) -> Result<[Value; T]> {
    let first = b.int(0);
    if b.shape(tables[0])[0].is(1) {
        let mut rows = compute(b, first, shared)?;
        for row in &mut rows {
            *row = b.expand_dims(*row, 0)?;
        }
        return Ok(rows);
    }
    // The kernel's results have a fixed size only if the body itself holds the constant.
    let constants = shared.map(|value| b.tensor(value).cloned());
    let variables = shared.into_iter().filter(|&value| b.tensor(value).is_none());
    let variables: Vec<Value> = variables.collect();
    let start = [&[first, b.dim(tables[0], 0)?], &tables[..], &variables].concat();
    let end = b.while_loop(
        &start,
        |b, state| b.binary(Binary::Less, state[0], state[1]),
        |b, state| {
            let (number, mut next, mut position) = (state[0], state.to_vec(), 1 + T);
            let shared = constants.map(|constant| match constant {
                Some(tensor) => b.constant(tensor),
                None => {
                    position += 1;
                    state[position]
                }
            });
            for (table, row) in next[2..].iter_mut().zip(compute(b, number, shared)?) {
                let mut corner = vec![b.int(0); b.rank(*table)];
                corner[0] = number;
                let (row, corner) = (b.expand_dims(row, 0)?, b.pack(&corner, 0)?);
                *table = b.dynamic_update_slice(*table, row, corner)?;
            }
            next[0] = b.with_scalar(Binary::Add, number, 1.0)?;
            Ok(next)
        },
    )?;
    Ok(std::array::from_fn(|index| end[2 + index]))
}
