//! Reductions over the rows that share an id.
//!
//! SEGMENT_SUM fails if an id is skipped, so sorted ids use the unsorted kernels too.

use crate::diagnostic::{Result, bail, ensure};
use crate::ir::DType::{self, F32, I32, I64};
use crate::ir::op::{Binary, Reduction, Unary};
use crate::ir::{Builder, Dim, Fact, Op, Value};
use crate::ops::{Args, Entry, op};

const NO_INT64: &str = "No int64.";
const FINITE: &str = "No int64. A segment of infinities alone may give the nearest finite number.";

pub const ENTRIES: &[Entry] = &[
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
enum Weighting {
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

/// The lowest and highest finite values of a type that the kernels take only after widening.
fn narrow_range(dtype: DType) -> Option<(f64, f64)> {
    Some(match dtype {
        DType::F16 => (half::f16::MIN.into(), half::f16::MAX.into()),
        DType::BF16 => (half::bf16::MIN.into(), half::bf16::MAX.into()),
        DType::I8 => (i8::MIN.into(), i8::MAX.into()),
        DType::I16 => (i16::MIN.into(), i16::MAX.into()),
        DType::U8 => (0.0, u8::MAX.into()),
        DType::U16 => (0.0, u16::MAX.into()),
        _ => return None,
    })
}

impl Builder {
    /// Reduces the rows of `x` into `count` segments. Rows with a negative id are dropped.
    pub(super) fn segment_reduce(
        &mut self,
        kind: Reduction,
        x: Value,
        ids: Value,
        count: Value,
    ) -> Result<Value> {
        let (shape, id_shape) = (self.shape(x), self.shape(ids));
        let fits = id_shape.len() <= shape.len()
            && id_shape.iter().zip(&shape).all(|(a, b)| a.may_equal(*b));
        ensure!(fits, InvalidModel, "ids {} do not fit data {}", self.fact(ids), self.fact(x));
        let (ids, count) = (self.index32(ids)?, self.int32_scalar(count)?);
        let shape =
            [&[self.single_element(count, "the number of segments")?], &shape[id_shape.len()..]]
                .concat();
        if kind == Reduction::Sum && matches!(self.dtype(x), I64 | DType::U32) {
            return self.sum_by_scattering(x, ids, count);
        }
        let range = narrow_range(self.dtype(x));
        self.widened([x], &[F32, I32], |b, [x]| {
            let reduced =
                b.push(Op::UnsortedSegment(kind), &[x, ids, count], Fact::new(b.dtype(x), shape))?;
            // An empty segment holds the limit of the wider type.
            match (kind, range) {
                (Reduction::Max, Some((lowest, _))) => {
                    b.with_scalar(Binary::Maximum, reduced, lowest)
                }
                (Reduction::Min, Some((_, highest))) => {
                    b.with_scalar(Binary::Minimum, reduced, highest)
                }
                _ => Ok(reduced),
            }
        })
    }

    /// SCATTER_ND has int64, but fails on negative ids. They go to an extra row.
    fn sum_by_scattering(&mut self, x: Value, ids: Value, count: Value) -> Result<Value> {
        let dropped = self.with_scalar(Binary::Less, ids, 0.0)?;
        let ids = self.select(dropped, count, ids)?;
        let indices = self.expand_dims(ids, self.rank(ids))?;
        let mut sizes = vec![self.with_scalar(Binary::Add, count, 1.0)?];
        sizes.extend(self.sizes(x, self.rank(ids)..self.rank(x))?);
        let shape = self.pack(&sizes, 0)?;
        let sums = self.scatter_nd(indices, x, shape)?;
        self.slice_axis(sums, 0, 0, Some(-1))
    }

    /// One more than the largest of a vector of ids, as an int32 scalar.
    pub(super) fn segment_count(&mut self, ids: Value) -> Result<Value> {
        self.shape_of_rank::<1>(ids, "the ids")?;
        let ids = self.index32(ids)?;
        let largest = self.reduce(Reduction::Max, ids, &[0], false)?;
        let largest = self.with_scalar(Binary::Maximum, largest, -1.0)?;
        self.with_scalar(Binary::Add, largest, 1.0)
    }

    /// How often each id occurs, as int32 in a shape that broadcasts over the rows of `like`.
    pub(super) fn segment_sizes(&mut self, ids: Value, count: Value, like: Value) -> Result<Value> {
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
