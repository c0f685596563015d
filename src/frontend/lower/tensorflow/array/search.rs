//! Ops that find elements by their values.

use easy_ext::ext;

use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::frontend::lower::tensorflow::array::segment::Segments;
use crate::ir::DType::{Bool, I32};
use crate::ir::build::{
    Arithmetic, Casts, Gathers, Reductions, Reshapes, Sizes, Slices, Transposes,
};
use crate::ir::operators::{Binary, Reduction, Unary, Unique, Where};
use crate::ir::{Builder, Constants, Value, resolve_axis};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::limits::MAX_RESULTS;

const NAN_LAST: &str = "NaN counts as the smallest number.";
const NO_NAN: &str = "Vectors of numbers only. The kernel does not tell NaN from other numbers.";
const PAIRS: &str = "Compares every pair, so memory grows with the product of both lengths.";

pub const ENTRIES: &[SourceOp] = &[
    multi("TopKV2", |b, args| {
        let [x, k] = args.operands()?;
        let [values, indices] = b.top_k(x, k)?;
        Ok(vec![values, b.cast(indices, args.attrs.get_or("index_type", I32)?)?])
    })
    .outputs(&["values", "indices"])
    .note(NAN_LAST),
    multi("ApproxTopK", approx_top_k).outputs(&["values", "indices"]).note("The result is exact."),
    op("NthElement", nth_element).note(NAN_LAST),
    op("InTopKV2", in_top_k),
    multi("Unique", unique).outputs(&["y", "idx"]).note(NO_NAN),
    multi("UniqueV2", unique).outputs(&["y", "idx"]).note(NO_NAN),
    multi("UniqueWithCounts", unique).outputs(&["y", "idx", "count"]).note(NO_NAN),
    multi("UniqueWithCountsV2", unique).outputs(&["y", "idx", "count"]).note(NO_NAN),
    op("Where", |b, args| {
        let [condition] = args.operands()?;
        b.true_places(condition)
    }),
    multi("DynamicPartition", dynamic_partition),
    multi("ListDiff", list_diff).outputs(&["out", "idx"]).note(PAIRS),
    op("LowerBound", |b, args| count_before(b, args, Binary::Less)).note(PAIRS),
    op("UpperBound", |b, args| count_before(b, args, Binary::LessEqual)).note(PAIRS),
];

fn approx_top_k(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [x] = args.operands()?;
    let aggregated = args.attrs.get_or("aggregate_to_topk", true)?;
    ensure!(
        aggregated,
        UnsupportedUse,
        "without `aggregate_to_topk` the device decides the result"
    );
    let axis = resolve_axis(args.attrs.get_or("reduction_dimension", -1)?, b.rank(x))?;
    let mut swap: Vec<usize> = (0..b.rank(x)).collect();
    swap.swap(axis, b.rank(x) - 1);
    let (rows, k) = (b.transpose(x, &swap)?, b.int(args.attrs.get("k")?));
    let found =
        if args.attrs.get_or("is_max_k", true)? { b.top_k(rows, k)? } else { b.bottom_k(rows, k)? };
    found.into_iter().map(|found| b.transpose(found, &swap)).collect()
}

fn nth_element(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, n] = args.operands()?;
    let k = if args.attrs.get_or("reverse", false)? {
        b.with_scalar(Binary::Add, n, 1.0)?
    } else {
        let size = b.dim(x, resolve_axis(-1, b.rank(x))?)?;
        b.sub(size, n)?
    };
    let [largest, _] = b.top_k(x, k)?;
    b.index_axis(largest, b.rank(x) - 1, -1)
}

/// A row with a score that is not finite, or with a target out of range, gives `false`.
fn in_top_k(b: &mut Builder, args: &Args) -> Result<Value> {
    let [scores, targets, k] = args.operands()?;
    b.shape_of_rank::<2>(scores, "the predictions")?;
    b.shape_of_rank::<1>(targets, "the targets")?;
    let (targets, classes, k) = (b.int32(targets)?, b.dim(scores, 1)?, b.int32_scalar(k)?);
    let class = b.binary(Binary::FloorMod, targets, classes)?;
    let own = b.gather(scores, class, 1, 1)?;
    let own = b.expand_dims(own, 1)?;
    let better = b.binary(Binary::Greater, scores, own)?;
    let rank = b.count_true(better, 1)?;
    let sizes = b.unary(Unary::Abs, scores)?;
    let finite = b.with_scalar(Binary::Less, sizes, f64::INFINITY)?;
    let (finite, exists) =
        (b.reduce(Reduction::All, finite, &[1], false)?, b.binary(Binary::Equal, class, targets)?);
    let (valid, near_top) =
        (b.binary(Binary::And, finite, exists)?, b.binary(Binary::Less, rank, k)?);
    b.binary(Binary::And, valid, near_top)
}

/// The axis of the V2 ops makes no difference to a vector.
fn unique(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let &[x, ..] = args.inputs else { bail!(InvalidModel, "has no operands") };

    let index_type = args.attrs.get_or("out_idx", I32)?;
    let results = b.push_many(Unique, &[x])?;
    let (values, ids) = (results[0], results[1]);
    let count = b.dim(values, 0)?;
    let counts = b.segment_sizes(ids, count, ids)?;
    Ok(vec![values, b.cast(ids, index_type)?, b.cast(counts, index_type)?])
}

fn dynamic_partition(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [x, partitions] = args.operands()?;
    let count: i64 = args.attrs.get("num_partitions")?;
    ensure!(count <= MAX_RESULTS as i64, Limit, "a node has more than {MAX_RESULTS} results");
    let (rows, partitions) = (b.merge_leading(x, b.rank(partitions))?, b.flatten(partitions)?);
    let partition = |number| {
        let belongs = b.with_scalar(Binary::Equal, partitions, number as f64)?;
        b.keep_rows(rows, belongs).map(|[kept, _]| kept)
    };
    (0..count).map(partition).collect()
}

fn list_diff(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [x, excluded] = args.operands()?;
    b.shape_of_rank::<1>(x, "x")?;
    b.shape_of_rank::<1>(excluded, "y")?;
    let column = b.expand_dims(x, 1)?;
    let differs = b.binary(Binary::NotEqual, column, excluded)?;
    let absent = b.reduce(Reduction::All, differs, &[1], false)?;
    let [kept, places] = b.keep_rows(x, absent)?;
    Ok(vec![kept, b.cast(places, args.attrs.get_or("out_idx", I32)?)?])
}

fn count_before(b: &mut Builder, args: &Args, comes_before: Binary) -> Result<Value> {
    let [sorted, values] = args.operands()?;
    b.shape_of_rank::<2>(sorted, "the sorted input")?;
    b.shape_of_rank::<2>(values, "the values")?;
    let (sorted, values) = (b.expand_dims(sorted, 1)?, b.expand_dims(values, 2)?);
    let before = b.binary(comes_before, sorted, values)?;
    let count = b.count_true(before, 2)?;
    b.cast(count, args.attrs.get_or("out_type", I32)?)
}

#[ext(Searches)]
pub impl Builder {
    fn bottom_k(&mut self, x: Value, k: Value) -> Result<[Value; 2]> {
        let negated = self.unary(Unary::Neg, x)?;
        let [values, indices] = self.top_k(negated, k)?;
        Ok([self.unary(Unary::Neg, values)?, indices])
    }

    fn count_true(&mut self, x: Value, axis: usize) -> Result<Value> {
        let ones = self.cast(x, I32)?;
        self.reduce(Reduction::Sum, ones, &[axis], false)
    }

    /// The rows of `x` for which the vector `mask` holds, and their int64 numbers.
    fn keep_rows(&mut self, x: Value, mask: Value) -> Result<[Value; 2]> {
        let places = self.true_places(mask)?;
        let places = self.flatten(places)?;
        Ok([self.gather(x, places, 0, 0)?, places])
    }

    /// The int64 coordinates of each element that is not zero, one row for each.
    fn true_places(&mut self, condition: Value) -> Result<Value> {
        ensure!(!self.dtype(condition).is_complex(), UnsupportedUse, "the condition is complex");
        self.axis_size(condition, 0)?;
        let condition = self.cast(condition, Bool)?;
        match self.tensor(condition).filter(|_| self.ints(condition).is_some()) {
            Some(tensor) => Ok(self.constant(Constants::apply(Where, &[tensor])?)),
            None => self.push(Where, &[condition]),
        }
    }
}
