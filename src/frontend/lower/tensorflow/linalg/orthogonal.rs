//! Least squares at any rank, by two rounds of the modified Gram-Schmidt process.

use super::sweep::{line, numbers, sweep};
use crate::ir::build::{Arithmetic, Fills, Formulas, Gathers, Reductions, Reshapes, Sizes, Term};
use crate::ir::operators::{ArgExtreme, Binary, Reduction};
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::Result;

/// Of the `x` that bring `matrices * x` nearest to `sides`, the shortest.
pub fn shortest_solution(b: &mut Builder, matrices: Value, sides: Value) -> Result<Value> {
    let (rows, columns) = (b.dim(matrices, 1)?, b.dim(matrices, 2)?);
    let steps = b.binary(Binary::Minimum, rows, columns)?;
    let [equations, targets] = independent_equations(b, [matrices, sides], steps)?;
    let none = b.zeros(b.dtype(sides), &b.shape(targets))?;
    // Each equation is made orthogonal to the later ones, and adds its own direction to the solution.
    let state = [equations, targets, none];
    let [.., solution] = sweep(b, steps, state, |b, [equations, targets, solution], step| {
        let (row, target) = (line(b, equations, 1, step)?, line(b, targets, 1, step)?);
        let direction = b.formula([row], |[row]| {
            let square = sum(row * row, 2);
            row / square.when(square.gt(0.0), 1.0)
        })?;
        let overlaps = b.formula([equations, direction], |[all, one]| sum(all * one, 2))?;
        let direction = as_column(b, direction)?;
        Ok([
            b.formula([equations, overlaps, row], |[all, overlaps, row]| all - overlaps * row)?,
            b.formula([targets, overlaps, target], |[all, overlaps, one]| all - overlaps * one)?,
            b.formula([solution, direction, target], |[x, direction, by]| x + direction * by)?,
        ])
    })?;
    Ok(solution)
}

/// `R` and `Qᵀ * sides` of a QR decomposition that takes the longest column first. Each has a row for
/// each column of the matrices, which is zero past their rank.
fn independent_equations(b: &mut Builder, system: [Value; 2], steps: Value) -> Result<[Value; 2]> {
    let [matrices, sides] = system;
    let (dtype, [count, _, columns]) =
        (b.dtype(matrices), b.shape_of_rank(matrices, "the matrices")?);
    let epsilon = if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    // TensorFlow's bound for the length of a column that counts as nothing.
    let negligible = b.formula([matrices, steps], |[x, steps]| {
        let longest =
            sum(x * x, 1).apply(|b, squares| b.reduce(Reduction::Max, squares, &[2], true));
        longest.sqrt() * (steps.cast(dtype) * epsilon)
    })?;
    let equations = b.zeros(dtype, &[count, columns, columns])?;
    let targets = b.zeros(dtype, &[count, columns, b.shape(sides)[2]])?;
    let state = [matrices, sides, equations, targets, negligible];
    let [_, _, equations, targets, _] = sweep(b, steps, state, |b, mut state, step| {
        let [rest, _, equations, _, negligible] = state;
        let (squares, last) = (b.formula([rest], |[x]| sum(x * x, 1))?, b.int(2));
        let longest = b.push(ArgExtreme { largest: true, dtype: DType::I32 }, &[squares, last])?;
        let column = b.gather(rest, longest, 2, 1)?;
        let unit = b.formula([column, negligible], |[column, negligible]| {
            let length = sum(column * column, 1).sqrt();
            (column / length).when(length.gt(negligible), 0.0)
        })?;
        let rows = numbers(b, equations, 1)?;
        for part in 0..2 {
            let row = b.formula([state[part], unit], |[x, unit]| sum(x * unit, 1))?;
            state[part] = b.formula([state[part], unit, row], |[x, unit, row]| x - unit * row)?;
            let operands = [state[part + 2], row, rows, step];
            state[part + 2] =
                b.formula(operands, |[all, row, rows, step]| row.when(rows.eq(step), all))?;
        }
        // Rounding must not leave a trace of the column that could be picked again.
        let operands = [state[0], numbers(b, rest, 2)?, b.expand_dims(longest, 2)?];
        state[0] = b.formula(operands, |[x, columns, done]| x.when(columns.ne(done), 0.0))?;
        Ok(state)
    })?;
    Ok([equations, targets])
}

fn sum(x: Term, axis: usize) -> Term {
    x.apply(|b, x| b.reduce(Reduction::Sum, x, &[axis], true))
}

fn as_column(b: &mut Builder, rows: Value) -> Result<Value> {
    let [count, _, length] = b.shape_of_rank(rows, "the rows")?;
    b.reshape_to(rows, &[count, length, Dim::Fixed(1)])
}
