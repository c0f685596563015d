//! Linear algebra on batches of small real matrices, for which LiteRT has no kernels.

mod eliminate;
mod orthogonal;
mod sweep;

use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Lookups, Products, Reductions, Reshapes, Sizes,
};
use crate::ir::operators::{Binary, Reduction, no_kernel};
use crate::ir::{Builder, DType, Dim, Shape, Value, may_equal};
use crate::support::diagnostic::{Result, bail, ensure};
use eliminate::Pivoting;

const SINGULAR: &str =
    "Real matrices. A singular one, which TensorFlow rejects, gives huge numbers or NaN.";
const REAL: &str = "Real matrices.";

pub const FAMILIES: &[&[SourceOp]] = &[&[
    op("Cholesky", |b, args| {
        let batch = Batch::<1>::of(b, args.operands()?)?.square(b)?;
        let lower = eliminate::cholesky(b, batch.matrices[0])?;
        batch.restore(b, lower)
    })
    .note(REAL),
    multi("LogMatrixDeterminant", |b, args| log_determinant(b, args).map(Vec::from))
    .outputs(&["sign", "log_abs_determinant"])
    .note(REAL),
    op("MatrixDeterminant", |b, args| {
        // As in TensorFlow, since a product of the pivots could overflow on its way.
        let parts = log_determinant(b, args)?;
        b.formula(parts, |[sign, log]| sign * log.exp())
    })
    .note(REAL),
    op("MatrixInverse", |b, args| {
        let batch = Batch::<1>::of(b, args.operands()?)?.square(b)?;
        let matrices = adjoint(b, args, batch.matrices[0])?;
        let inverse = eliminate::invert(b, matrices, Pivoting::Rows)?;
        batch.restore(b, inverse)
    })
    .note(SINGULAR),
    op("MatrixSolve", |b, args| {
        let batch = Batch::of(b, args.operands()?)?.square(b)?;
        let [matrices, sides] = batch.matrices;
        let matrices = adjoint(b, args, matrices)?;
        let solution = eliminate::solve(b, matrices, sides, Pivoting::Rows)?;
        batch.restore(b, solution)
    })
    .note(SINGULAR),
    op("MatrixSolveLs", least_squares).note(
        "Real matrices. Without `fast`, rounding decides the rank of a nearly deficient one, and may \
         decide otherwise than in TensorFlow.",
    ),
    op("MatrixTriangularSolve", solve_triangular).note(SINGULAR),
]];

/// The sign, and the logarithm of the size.
fn log_determinant(b: &mut Builder, args: &Args) -> Result<[Value; 2]> {
    let (batch, pivots) = pivots(b, args)?;
    let signs = b.formula([pivots], |[pivots]| pivots.sign())?;
    let logs = b.formula([pivots], |[pivots]| pivots.abs().log())?;
    Ok([
        over_pivots(b, &batch, Reduction::Prod, signs)?,
        over_pivots(b, &batch, Reduction::Sum, logs)?,
    ])
}

/// Operands as `[batch, rows, columns]`, with as many rows each.
struct Batch<const N: usize> {
    matrices: [Value; N],
    /// The axes that count the matrices in the source.
    outer: Shape,
    dtype: DType,
}

impl<const N: usize> Batch<N> {
    fn of(b: &mut Builder, mut matrices: [Value; N]) -> Result<Self> {
        let dtype = b.common_dtype(&matrices)?;
        let is_fixed = matrices.iter().all(|&x| b.tensor(x).is_some());
        if !dtype.is_float() || dtype == DType::F64 && !is_fixed {
            return Err(no_kernel(dtype));
        }
        let mut known = b.shape(matrices[0]);
        ensure!(known.len() >= 2, InvalidModel, "a matrix must have rank 2 or more");
        known.pop();
        for x in matrices {
            let shape = b.shape(x);
            let fits = !shape.is_empty() && may_equal(&known, &shape[..shape.len() - 1]);
            ensure!(fits, InvalidModel, "{} does not fit {}", b.fact(x), b.fact(matrices[0]));
            known = known.iter().zip(shape).filter_map(|(size, other)| size.meet(other)).collect();
        }
        for x in &mut matrices {
            let shape = [&known[..], &b.shape(*x)[known.len()..]].concat();
            *x = b.reshape_to(*x, &shape)?;
            *x = b.merge_leading(*x, known.len() - 1)?;
            *x = b.cast(*x, if dtype == DType::F64 { dtype } else { DType::F32 })?;
        }
        known.pop();
        Ok(Self { matrices, outer: known, dtype })
    }

    /// Declares the first operand square.
    fn square(mut self, b: &mut Builder) -> Result<Self> {
        let [count, rows, columns] = b.shape_of_rank(self.matrices[0], "the matrices")?;
        ensure!(
            rows.may_equal(columns),
            InvalidModel,
            "a matrix of {rows} by {columns} is not square"
        );
        let size = rows.meet(columns).unwrap_or(rows);
        self.matrices[0] = b.reshape_to(self.matrices[0], &[count, size, size])?;
        Ok(self)
    }

    /// Gives a result the source's outer axes and type.
    fn restore(&self, b: &mut Builder, result: Value) -> Result<Value> {
        let result = b.reshape_to(result, &[&self.outer, &b.shape(result)[1..]].concat())?;
        b.cast(result, self.dtype)
    }
}

fn adjoint(b: &mut Builder, args: &Args, matrices: Value) -> Result<Value> {
    b.swap_last_axes(matrices, args.attrs.get_or("adjoint", false)?)
}

fn pivots(b: &mut Builder, args: &Args) -> Result<(Batch<1>, Value)> {
    let batch = Batch::of(b, args.operands()?)?.square(b)?;
    let pivots = eliminate::signed_pivots(b, batch.matrices[0])?;
    Ok((batch, pivots))
}

/// One number for each matrix, from a column with one for each pivot.
fn over_pivots(b: &mut Builder, batch: &Batch<1>, kind: Reduction, column: Value) -> Result<Value> {
    let reduced = b.reduce(kind, column, &[1], false)?;
    let reduced = b.flatten(reduced)?;
    batch.restore(b, reduced)
}

fn solve_triangular(b: &mut Builder, args: &Args) -> Result<Value> {
    let operands = stretch_batches(b, args.operands()?)?;
    let batch = Batch::of(b, operands)?.square(b)?;
    let [matrices, sides] = batch.matrices;
    let is_read =
        if args.attrs.get_or("lower", true)? { Binary::GreaterEqual } else { Binary::LessEqual };
    let size = b.dim(matrices, 1)?;
    let operands = [matrices, b.column_of_numbers(size)?, b.iota(size)?];
    let triangles =
        b.formula(operands, |[x, row, column]| x.when(row.binary(is_read, column), 0.0))?;
    let triangles = adjoint(b, args, triangles)?;
    let solution = eliminate::solve(b, triangles, sides, Pivoting::None)?;
    batch.restore(b, solution)
}

/// Broadcasts the axes that count the matrices.
fn stretch_batches(b: &mut Builder, mut operands: [Value; 2]) -> Result<[Value; 2]> {
    let ranked = operands.iter().all(|&x| b.rank(x) >= 2);
    ensure!(ranked, InvalidModel, "a matrix must have rank 2 or more");
    let [first, second] = operands.map(|x| b.shape(x)[..b.rank(x) - 2].to_vec());
    if first == second {
        return Ok(operands);
    }
    let (first, second) = (b.zeros(DType::F32, &first)?, b.zeros(DType::F32, &second)?);
    let both = b.add(first, second)?;
    for x in &mut operands {
        let shape = [&b.shape(both), &b.shape(*x)[b.rank(*x) - 2..]].concat();
        let sizes = b.dims_vector(&shape)?;
        *x = b.broadcast_to(*x, sizes)?;
    }
    Ok(operands)
}

fn least_squares(b: &mut Builder, args: &Args) -> Result<Value> {
    let [matrices, sides, penalty] = args.operands()?;
    let batch = Batch::of(b, [matrices, sides])?;
    let [matrices, sides] = batch.matrices;
    if !args.attrs.get_or("fast", true)? {
        let solution = orthogonal::shortest_solution(b, matrices, sides)?;
        return batch.restore(b, solution);
    }
    // The normal equations, over the rows or the columns, whichever are fewer.
    let [_, rows, columns] = b.shape_of_rank(matrices, "the matrices")?;
    let (Dim::Fixed(rows), Dim::Fixed(columns)) = (rows, columns) else {
        bail!(UnsupportedUse, "with `fast`, the matrices must have a fixed size");
    };
    let is_tall = rows >= columns;
    let gram = b.matmul(matrices, matrices, is_tall, !is_tall)?;
    let (identity, penalty) = (eliminate::identity_like(b, gram)?, b.reshape_to(penalty, &[])?);
    let gram = b.formula([gram, identity, penalty], |[gram, identity, penalty]| {
        gram + identity * penalty.cast(gram.dtype())
    })?;
    let solution = if is_tall {
        let projected = b.matmul(matrices, sides, true, false)?;
        eliminate::solve(b, gram, projected, Pivoting::None)?
    } else {
        let weights = eliminate::solve(b, gram, sides, Pivoting::None)?;
        b.matmul(matrices, weights, true, false)?
    };
    batch.restore(b, solution)
}
