//! Reductions over the rows that share an id.
//!
//! SEGMENT_SUM fails if an id is skipped, so sorted ids use the unsorted kernels too.

use easy_ext::ext;

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Arithmetic, Casts, Fills, Gathers, Reductions, Reshapes, Sizes};
use crate::ir::operators::{Binary, Reduction, Unary, UnsortedSegment};
use crate::ir::{Builder, Dim, Value};
use crate::support::diagnostic::{Result, bail};

const NO_INT64: &str = "No int64.";
const FINITE: &str = "No int64. A segment of infinities alone may give the nearest finite number.";

pub const ENTRIES: &[SourceOp] = &[
    op("UnsortedSegmentSum", |b, args| counted(b, args, Reduction::Sum)),
    op("UnsortedSegmentProd", |b, args| counted(b, args, Reduction::Prod)).note(NO_INT64),
    op("UnsortedSegmentMax", |b, args| counted(b, args, Reduction::Max)).note(NO_INT64),
    op("UnsortedSegmentMin", |b, args| counted(b, args, Reduction::Min)).note(NO_INT64),
    op("SegmentSum", |b, args| sorted(b, args, Reduction::Sum)),
    op("SegmentMean", |b, args| sorted(b, args, Reduction::Mean)),
    op("SegmentProd", |b, args| sorted(b, args, Reduction::Prod)).note(NO_INT64),
    op("SegmentMax", |b, args| sorted(b, args, Reduction::Max)).note(FINITE),
    op("SegmentMin", |b, args| sorted(b, args, Reduction::Min)).note(FINITE),
    op("SparseSegmentSum", |b, args| sparse(b, args, Weighting::None)),
    op("SparseSegmentSumWithNumSegments", |b, args| sparse(b, args, Weighting::None)),
    op("SparseSegmentMean", |b, args| sparse(b, args, Weighting::Size)),
    op("SparseSegmentMeanWithNumSegments", |b, args| sparse(b, args, Weighting::Size)),
    op("SparseSegmentSqrtN", |b, args| sparse(b, args, Weighting::RootOfSize)),
    op("SparseSegmentSqrtNWithNumSegments", |b, args| sparse(b, args, Weighting::RootOfSize)),
];

/// What the sum of a segment is divided by.
#[derive(PartialEq)]
pub enum Weighting {
    None,
    Size,
    RootOfSize,
}

fn counted(b: &mut Builder, args: &Args, kind: Reduction) -> Result<Value> {
    let [x, ids, count] = args.operands()?;
    b.segment_reduce(kind, x, ids, count)
}

fn sorted(b: &mut Builder, args: &Args, kind: Reduction) -> Result<Value> {
    let [x, ids] = args.operands()?;
    let count = b.segment_count(ids)?;
    if kind == Reduction::Mean {
        return b.weighted_sum(x, ids, count, Weighting::Size);
    }
    let reduced = b.segment_reduce(kind, x, ids, count)?;
    if !matches!(kind, Reduction::Max | Reduction::Min) {
        return Ok(reduced);
    }
    let (sizes, zero) = (b.segment_sizes(ids, count, reduced)?, b.scalar_like(x, 0.0)?);
    let is_empty = b.with_scalar(Binary::Equal, sizes, 0.0)?;
    b.select(is_empty, zero, reduced)
}

fn sparse(b: &mut Builder, args: &Args, weighting: Weighting) -> Result<Value> {
    let (table, indices, ids, count) = match *args.inputs {
        [table, indices, ids] => (table, indices, ids, b.segment_count(ids)?),
        [table, indices, ids, count] => (table, indices, ids, count),
        _ => bail!(InvalidModel, "takes 3 or 4 operands, not {}", args.inputs.len()),
    };
    let rows = b.gather(table, indices, 0, 0)?;
    b.weighted_sum(rows, ids, count, weighting)
}

#[ext(Segments)]
pub impl Builder {
    /// Reduces the rows of `x` into `count` segments. Rows with a negative id are dropped.
    fn segment_reduce(
        &mut self,
        kind: Reduction,
        x: Value,
        ids: Value,
        count: Value,
    ) -> Result<Value> {
        let inputs = [x, self.index32(ids)?, self.int32_scalar(count)?];
        self.push(UnsortedSegment(kind), &inputs)
    }

    /// One more than the largest of a vector of ids, as an int32 scalar.
    fn segment_count(&mut self, ids: Value) -> Result<Value> {
        self.shape_of_rank::<1>(ids, "the ids")?;
        let ids = self.index32(ids)?;
        let largest = self.reduce(Reduction::Max, ids, &[0], false)?;
        let largest = self.with_scalar(Binary::Maximum, largest, -1.0)?;
        self.with_scalar(Binary::Add, largest, 1.0)
    }

    /// How often each id occurs, as int32 in a shape that broadcasts over the rows of `like`.
    fn segment_sizes(&mut self, ids: Value, count: Value, like: Value) -> Result<Value> {
        let one = self.int(1);
        let ones = self.broadcast_like(one, ids)?;
        let sizes = self.segment_reduce(Reduction::Sum, ones, ids, count)?;
        let mut shape = self.shape(sizes);
        shape.resize(self.rank(like), Dim::Fixed(1));
        self.reshape_to(sizes, &shape)
    }

    fn weighted_sum(
        &mut self,
        x: Value,
        ids: Value,
        count: Value,
        weighting: Weighting,
    ) -> Result<Value> {
        let sums = self.segment_reduce(Reduction::Sum, x, ids, count)?;
        if weighting == Weighting::None {
            return Ok(sums);
        }
        let sizes = self.segment_sizes(ids, count, sums)?;
        let sizes = self.with_scalar(Binary::Maximum, sizes, 1.0)?;
        let mut divisor = self.cast(sizes, self.dtype(x))?;
        if weighting == Weighting::RootOfSize {
            divisor = self.unary(Unary::Sqrt, divisor)?;
        }
        self.div(sums, divisor)
    }
}
