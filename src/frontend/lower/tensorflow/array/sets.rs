//! Sets of integers. The last axis of a tensor holds one set, and the other axes count the sets.

use super::sparse::SparseTensors;
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::DType::{Bool, I32};
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Joins, Reductions, Reshapes, Sizes, Transposes,
};
use crate::ir::operators::{Binary, Reduction, Unary};
use crate::ir::{Builder, Dim, Value, may_equal};
use crate::support::diagnostic::{Result, bail, ensure};

const OUTPUTS: &[&str] = &["result_indices", "result_values", "result_shape"];
const NOTE: &str =
    "No strings. Compares every pair, so memory grows with the square of a set's size.";

pub const ENTRIES: &[SourceOp] = &[
    multi("DenseToDenseSetOperation", |b, args| {
        let [first, second] = args.operands()?;
        let sets = [Sets::dense(b, first)?, Sets::dense(b, second)?];
        combine(b, args, sets)
    })
    .outputs(OUTPUTS)
    .note(NOTE),
    multi("DenseToSparseSetOperation", |b, args| {
        let [first, indices, values, shape] = args.operands()?;
        let sets = [Sets::dense(b, first)?, Sets::sparse(b, [indices, values, shape])?];
        combine(b, args, sets)
    })
    .outputs(OUTPUTS)
    .note(NOTE),
    multi("SparseToSparseSetOperation", |b, args| {
        let [p, q, r, s, t, u] = args.operands()?;
        let sets = [Sets::sparse(b, [p, q, r])?, Sets::sparse(b, [s, t, u])?];
        combine(b, args, sets)
    })
    .outputs(OUTPUTS)
    .note(NOTE),
    op("SetSize", |b, args| {
        let sets = Sets::sparse(b, args.operands()?)?;
        let distinct = sets.distinct(b)?;
        let ones = b.cast(distinct, I32)?;
        let sizes = b.reduce(Reduction::Sum, ones, &[1], false)?;
        b.reshape_to(sizes, &sets.outer)
    })
    .note(NOTE),
];

/// One set in each row of a matrix.
struct Sets {
    values: Value,
    /// Which of the `values` count.
    present: Value,
    /// The axes that count the sets in the source.
    outer: Vec<Dim>,
}

impl Sets {
    fn dense(b: &mut Builder, values: Value) -> Result<Self> {
        let yes = b.scalar(Bool, 1.0)?;
        let present = b.broadcast_like(yes, values)?;
        Self::new(b, values, present)
    }

    fn sparse(b: &mut Builder, [indices, values, shape]: [Value; 3]) -> Result<Self> {
        let (zero, no, yes) =
            (b.zeros(b.dtype(values), &[])?, b.scalar(Bool, 0.0)?, b.scalar(Bool, 1.0)?);
        let values = b.densify([indices, shape, values, zero])?;
        let present = b.densify([indices, shape, yes, no])?;
        let present = b.reshape_like(present, values)?;
        Self::new(b, values, present)
    }

    /// Each row gains an absent value, because kernels fail on the empty rows that are common here.
    fn new(b: &mut Builder, values: Value, present: Value) -> Result<Self> {
        let (dtype, mut outer) = (b.dtype(values), b.shape(values));
        ensure!(dtype.is_integer(), UnsupportedUse, "takes sets of integers, not of {dtype}");
        ensure!(outer.len() >= 2, InvalidModel, "sets must have rank 2 or more");
        outer.pop();
        let [values, present] = [values, present].map(|x| {
            let rows = b.merge_leading(x, outer.len())?;
            let spare = b.zeros(b.dtype(x), &[b.shape(rows)[0], Dim::Fixed(1)])?;
            b.concat(&[rows, spare], 1)
        });
        let (values, present) = (values?, present?);
        Ok(Self { values, present: b.reshape_like(present, values)?, outer })
    }

    /// For each of `values` and each value of these sets, whether they are equal and the latter counts.
    fn matches(&self, b: &mut Builder, values: Value) -> Result<Value> {
        let operands = [
            b.expand_dims(values, 2)?,
            b.expand_dims(self.values, 1)?,
            b.expand_dims(self.present, 1)?,
        ];
        b.formula(operands, |[value, own, present]| value.eq(own).and(present))
    }

    /// Where a value that counts occurs for the first time.
    fn distinct(&self, b: &mut Builder) -> Result<Value> {
        let (matches, width) = (self.matches(b, self.values)?, b.dim(self.values, 1)?);
        let places = b.iota(width)?;
        let own = b.expand_dims(places, 1)?;
        let earlier =
            b.formula([matches, places, own], |[equal, at, own]| equal.and(at.lt(own)))?;
        let repeats = b.reduce(Reduction::Any, earlier, &[2], false)?;
        b.formula([self.present, repeats], |[present, repeats]| {
            present.and(repeats.unary(Unary::Not))
        })
    }

    /// The values that `other` has too, or else those that it lacks.
    fn filtered(self, b: &mut Builder, other: &Self, shared: bool) -> Result<Self> {
        let matches = other.matches(b, self.values)?;
        let mut kept = b.reduce(Reduction::Any, matches, &[2], false)?;
        if !shared {
            kept = b.unary(Unary::Not, kept)?;
        }
        Ok(Self { present: b.binary(Binary::And, self.present, kept)?, ..self })
    }
}

fn combine(b: &mut Builder, args: &Args, [first, second]: [Sets; 2]) -> Result<Vec<Value>> {
    let alike = may_equal(&first.outer, &second.outer);
    ensure!(alike, InvalidModel, "the operands differ in the number of sets");
    let sets = match args.attrs.get("set_operation")? {
        "intersection" => first.filtered(b, &second, true)?,
        "a-b" => first.filtered(b, &second, false)?,
        "b-a" => second.filtered(b, &first, false)?,
        "union" => {
            let values = b.concat(&[first.values, second.values], 1)?;
            let present = b.concat(&[first.present, second.present], 1)?;
            Sets { values, present: b.reshape_like(present, values)?, ..first }
        }
        other => bail!(InvalidModel, "there is no set operation `{other}`"),
    };
    let (distinct, width) = (sets.distinct(b)?, b.dim(sets.values, 1)?);
    let [values, order] = b.top_k(sets.values, width)?;
    let kept = b.gather(distinct, order, 1, 1)?;
    let (values, kept) = (b.reverse(values, &[1])?, b.reverse(kept, &[1])?);
    b.packed_rows(values, kept, &sets.outer).map(Vec::from)
}
