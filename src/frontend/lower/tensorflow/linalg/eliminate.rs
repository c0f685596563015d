//! Gaussian elimination, on all matrices of a `[batch, rows, columns]` tensor at once.

use super::sweep::{line, numbers, sweep};
use crate::ir::build::{Beside, Fills, Formulas, Gathers, Products, Reductions, Reshapes, Sizes};
use crate::ir::operators::{ArgExtreme, Reduction};
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Pivoting {
    None,
    /// Each step takes the row with the largest element in its column.
    Rows,
}

pub fn identity_like(b: &mut Builder, matrices: Value) -> Result<Value> {
    let (dtype, operands) =
        (b.dtype(matrices), [numbers(b, matrices, 1)?, numbers(b, matrices, 2)?]);
    let identity = b.formula(operands, |[row, column]| row.eq(column).cast(dtype))?;
    b.broadcast_like(identity, matrices)
}

pub fn invert(b: &mut Builder, matrices: Value, pivoting: Pivoting) -> Result<Value> {
    let identity = identity_like(b, matrices)?;
    gauss_jordan(b, [matrices, identity], pivoting)
}

pub fn solve(b: &mut Builder, matrices: Value, sides: Value, pivoting: Pivoting) -> Result<Value> {
    if b.tensor(matrices).is_some() && b.tensor(sides).is_none() {
        let inverse = invert(b, matrices, pivoting)?;
        return b.matmul(inverse, sides, false, false);
    }
    gauss_jordan(b, [matrices, sides], pivoting)
}

/// Turns the matrices into the identity, and so the right-hand sides into the solution.
fn gauss_jordan(b: &mut Builder, system: [Value; 2], pivoting: Pivoting) -> Result<Value> {
    let size = b.dim(system[0], 1)?;
    let [_, solution] = sweep(b, size, system, |b, mut system, step| {
        let rows = numbers(b, system[0], 1)?;
        if pivoting == Pivoting::Rows {
            let best = pivot_row(b, system[0], step)?;
            system = [swap_rows(b, system[0], step, best)?, swap_rows(b, system[1], step, best)?];
        }
        let column = line(b, system[0], 2, step)?;
        let pivot = line(b, column, 1, step)?;
        for part in &mut system {
            let operands = [*part, line(b, *part, 1, step)?, column, pivot, rows, step];
            let next = b.formula(operands, |[x, row, column, pivot, rows, step]| {
                (row / pivot).when(rows.eq(step), x - column / pivot * row)
            })?;
            *part = b.reshape_like(next, *part)?;
        }
        Ok(system)
    })?;
    Ok(solution)
}

/// A column of numbers for each matrix, whose product is its determinant.
pub fn signed_pivots(b: &mut Builder, matrices: Value) -> Result<Value> {
    let (size, mut shape) = (b.dim(matrices, 1)?, b.shape(matrices));
    shape[2] = Dim::Fixed(1);
    let none = b.zeros(b.dtype(matrices), &shape)?;
    let [_, pivots] = sweep(b, size, [matrices, none], |b, [matrices, pivots], step| {
        let (rows, best) = (numbers(b, matrices, 1)?, pivot_row(b, matrices, step)?);
        let swapped = swap_rows(b, matrices, step, best)?;
        let (row, column) = (line(b, swapped, 1, step)?, line(b, swapped, 2, step)?);
        let pivot = line(b, column, 1, step)?;
        // Below a pivot of 0 there are only zeros, so there is nothing to eliminate.
        let rest = b.formula([swapped, row, column, pivot], |[x, row, column, pivot]| {
            x - column / pivot.when(pivot.ne(0.0), 1.0) * row
        })?;
        let best = b.expand_dims(best, 2)?;
        let pivots =
            b.formula([pivots, pivot, best, rows, step], |[pivots, pivot, best, rows, step]| {
                pivot.when(best.eq(step), -pivot).when(rows.eq(step), pivots)
            })?;
        Ok([rest, pivots])
    })?;
    Ok(pivots)
}

/// It reads the lower triangles. As in TensorFlow, a matrix that is not positive definite gives NaN.
pub fn cholesky(b: &mut Builder, matrices: Value) -> Result<Value> {
    let size = b.dim(matrices, 1)?;
    // Columns before the step hold the factor, and the others what is left to factor.
    let [factors] = sweep(b, size, [matrices], |b, [matrices], step| {
        let (columns, column) = (numbers(b, matrices, 2)?, line(b, matrices, 2, step)?);
        let pivot = line(b, column, 1, step)?;
        let factor = b.formula([column, pivot], |[column, pivot]| {
            (column / pivot.sqrt()).when(pivot.gt(0.0), 0.0)
        })?;
        let row = b.swap_last_axes(factor, true)?;
        let operands = [matrices, factor, row, columns, step];
        let next = b.formula(operands, |[x, factor, row, columns, step]| {
            (x - factor * row).when(columns.gt(step), factor.when(columns.eq(step), x))
        })?;
        Ok([next])
    })?;
    let operands = [factors, numbers(b, factors, 1)?, numbers(b, factors, 2)?];
    b.formula(operands, |[x, row, column]| {
        let least =
            x.when(row.eq(column), 1.0).apply(|b, x| b.reduce(Reduction::Min, x, &[1, 2], true));
        0.0.beside(x).when(row.lt(column), x.when(least.gt(0.0), f64::NAN))
    })
}

/// For each matrix, a row with the number of the row, from `step` on, that is largest in that column.
fn pivot_row(b: &mut Builder, matrices: Value, step: Value) -> Result<Value> {
    let operands = [line(b, matrices, 2, step)?, numbers(b, matrices, 1)?, step];
    let sizes = b.formula(operands, |[x, rows, step]| x.abs().when(rows.gt(step - 1.0), -1.0))?;
    let axis = b.int(1);
    b.push(ArgExtreme { largest: true, dtype: DType::I32 }, &[sizes, axis])
}

fn swap_rows(b: &mut Builder, matrices: Value, step: Value, best: Value) -> Result<Value> {
    let size = b.dim(matrices, 1)?;
    let rows = b.iota(size)?;
    let order = b.formula([rows, step, best], |[rows, step, best]| {
        best.when(rows.eq(step), step.when(rows.eq(best), rows))
    })?;
    let swapped = b.gather(matrices, order, 1, 1)?;
    b.reshape_like(swapped, matrices)
}
