//! Ops on ragged tensors, which are flat values and one vector of row splits for each ragged axis.

use easy_ext::ext;

use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::frontend::lower::tensorflow::array::segment::Segments;
use crate::ir::build::{
    Arithmetic, Casts, Fills, Gathers, Joins, Pads, Reductions, Reshapes, Sizes, Slices,
};
use crate::ir::operators::{Binary, Reduction};
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::{Printable, Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("RaggedTensorToTensor", to_tensor)
        .note("No strings. `shape` cannot resize a uniform inner axis."),
    multi("RaggedTensorToSparse", to_sparse).outputs(&[
        "sparse_indices",
        "sparse_values",
        "sparse_dense_shape",
    ]),
    multi("RaggedRange", range).outputs(&["rt_nested_splits", "rt_dense_values"]),
    multi("RaggedGather", gather).outputs(&["output_nested_splits", "output_dense_values"]),
];

/// Goes down the ragged axes with the row number for each place of the result. One past the last
/// row stands for padding: that row is empty, and among the values it holds the default.
fn to_tensor(b: &mut Builder, args: &Args) -> Result<Value> {
    let &[shape, values, default, ref partitions @ ..] = args.inputs else {
        bail!(InvalidModel, "takes at least 4 operands");
    };
    let levels =
        partition_splits(b, partitions, &args.attrs.get::<Vec<&str>>("row_partition_types")?)?;
    b.axis_size(values, 0)?;
    let wanted = wanted_sizes(b, shape, levels.len() + 1, values)?;
    let mut counts =
        levels.iter().map(|&splits| b.row_count(splits)).collect::<Result<Vec<_>>>()?;
    counts.push(b.dim(values, 0)?);

    let height = b.size_or(wanted[0], counts[0])?;
    let rows = b.iota(height)?;
    let mut rows = b.binary(Binary::Minimum, rows, counts[0])?;
    for ((&starts, &padding), &wanted) in levels.iter().zip(&counts[1..]).zip(&wanted[1..]) {
        let lengths = b.row_lengths(starts)?;
        let lengths = b.pad(lengths, &[[0, 1]], None)?;
        let longest = b.reduce(Reduction::Max, lengths, &[0], false)?;
        let width = b.size_or(wanted, longest)?;
        let (columns, column) = (b.iota(width)?, b.expand_dims(rows, b.rank(rows))?);
        let (start, length) = (b.gather(starts, column, 0, 0)?, b.gather(lengths, column, 0, 0)?);
        let (inside, item) = (b.binary(Binary::Less, columns, length)?, b.add(start, columns)?);
        rows = b.select(inside, item, padding)?;
    }
    let mut row_shape = b.shape(values);
    row_shape[0] = Dim::Fixed(1);
    let row_shape = b.dims_vector(&row_shape)?;
    let default = b.broadcast_to(default, row_shape)?;
    let choices = b.concat(&[values, default], 0)?;
    b.gather(choices, rows, 0, 0)
}

/// The row splits of each ragged axis, however the op gives its partitions.
fn partition_splits(b: &mut Builder, partitions: &[Value], kinds: &[&str]) -> Result<Vec<Value>> {
    ensure!(partitions.len() == kinds.len(), InvalidModel, "each partition needs a type");
    let (mut levels, mut rows) = (Vec::new(), None);
    for (&partition, &kind) in partitions.iter().zip(kinds) {
        match (kind, rows) {
            ("FIRST_DIM_SIZE", None) => rows = Some(b.int32_scalar(partition)?),
            ("ROW_SPLITS", _) => {
                let splits = b.row_splits(partition)?;
                levels.push(splits);
                rows = Some(b.index_axis(splits, 0, -1)?);
            }
            ("VALUE_ROWIDS", Some(count)) => {
                b.shape_of_rank::<1>(partition, "row ids")?;
                let lengths = b.segment_sizes(partition, count, partition)?;
                levels.push(b.splits_from_lengths(lengths)?);
                rows = Some(b.dim(partition, 0)?);
            }
            _ => bail!(InvalidModel, "partition type {} is out of place", Printable(kind)),
        }
    }
    ensure!(!levels.is_empty(), InvalidModel, "there is no ragged axis");
    Ok(levels)
}

/// An int32 scalar for at least the `outer` axes. It is negative where the data decides.
fn wanted_sizes(b: &mut Builder, shape: Value, outer: usize, values: Value) -> Result<Vec<Value>> {
    if b.rank(shape) == 0 {
        return Ok(vec![b.int(-1); outer]);
    }
    let (sizes, inner) = (b.vector_elements(shape, "the shape")?, &b.shape(values)[1..]);
    ensure!(sizes.len() == outer + inner.len(), InvalidModel, "the shape has the wrong rank");
    let kept =
        sizes[outer..].iter().zip(inner).all(|(wanted, size)| wanted.is(-1) || wanted == size);
    ensure!(kept, UnsupportedUse, "the shape may resize a uniform axis of {}", b.fact(values));
    let shape = b.int32_vector(shape)?;
    b.size_list(shape)
}

fn to_sparse(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let &[_, .., values] = args.inputs else { bail!(InvalidModel, "takes at least 2 operands") };
    let flat = b.flatten(values)?;
    b.axis_size(values, 0)?;
    let (positions, mut sizes) = (b.positions(flat)?, b.sizes(values, 0..b.rank(values))?);
    let mut coordinates = b.unravel(positions, &sizes)?;
    // Each ragged axis turns the first coordinate into a row and a place in that row.
    for &splits in args.inputs.iter().rev().skip(1) {
        let splits = b.row_splits(splits)?;
        let (row_ids, lengths) = (b.row_ids(splits)?, b.row_lengths(splits)?);
        let rows = b.gather(row_ids, coordinates[0], 0, 0)?;
        let starts = b.gather(splits, rows, 0, 0)?;
        let places = b.sub(coordinates[0], starts)?;
        coordinates.splice(..1, [rows, places]);
        let longest = b.reduce(Reduction::Max, lengths, &[0], false)?;
        sizes.splice(..1, [b.row_count(splits)?, b.with_scalar(Binary::Maximum, longest, 0.0)?]);
    }
    let (indices, shape) = (b.pack(&coordinates, 1)?, b.pack(&sizes, 0)?);
    Ok(vec![b.cast(indices, DType::I64)?, flat, b.cast(shape, DType::I64)?])
}

fn range(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [starts, limits, deltas] = args.operands()?;
    let lengths = b.range_length(starts, limits, deltas)?;
    let lengths = b.with_scalar(Binary::Maximum, lengths, 0.0)?;
    let lengths = b.flatten(lengths)?;
    let (splits, values) = b.ranges(starts, lengths, deltas)?;
    Ok(vec![b.cast(splits, args.attrs.get_or("Tsplits", DType::I64)?)?, values])
}

fn gather(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let &[ref levels @ .., values, indices] = args.inputs else {
        bail!(InvalidModel, "takes at least 3 operands");
    };
    let (mut results, one) = (Vec::new(), b.int(1));
    for axis in 1..b.rank(indices) {
        let (rows, length) = (b.size_of(indices, 0..axis)?, b.dim(indices, axis)?);
        let count = b.add(rows, one)?;
        let numbers = b.iota(count)?;
        results.push(b.mul(numbers, length)?);
    }
    let mut rows = b.flatten(indices)?;
    for &splits in levels {
        let splits = b.row_splits(splits)?;
        let lengths = b.row_lengths(splits)?;
        let (starts, lengths) = (b.gather(splits, rows, 0, 0)?, b.gather(lengths, rows, 0, 0)?);
        let (splits, items) = b.ranges(starts, lengths, one)?;
        results.push(splits);
        rows = items;
    }
    let dtype = args.attrs.get_or("Tsplits", DType::I64)?;
    let mut results =
        results.into_iter().map(|splits| b.cast(splits, dtype)).collect::<Result<Vec<_>>>()?;
    results.push(b.gather(values, rows, 0, 0)?);
    Ok(results)
}

#[ext(RaggedRows)]
pub impl Builder {
    /// Row splits as the int32 vector that the methods below take.
    fn row_splits(&mut self, splits: Value) -> Result<Value> {
        self.shape_of_rank::<1>(splits, "row splits")?;
        self.index32(splits)
    }

    fn row_count(&mut self, splits: Value) -> Result<Value> {
        let size = self.dim(splits, 0)?;
        self.with_scalar(Binary::Sub, size, 1.0)
    }

    fn row_lengths(&mut self, splits: Value) -> Result<Value> {
        let (starts, ends) =
            (self.slice_axis(splits, 0, 0, Some(-1))?, self.slice_axis(splits, 0, 1, None)?);
        self.sub(ends, starts)
    }

    fn splits_from_lengths(&mut self, lengths: Value) -> Result<Value> {
        let padded = self.pad(lengths, &[[1, 0]], None)?;
        self.cumsum(padded, 0, false, false)
    }

    /// The row of each value, which is the number of rows that end at or before it.
    fn row_ids(&mut self, splits: Value) -> Result<Value> {
        let (ends, total) = (self.slice_axis(splits, 0, 1, None)?, self.index_axis(splits, 0, -1)?);
        let places = self.with_scalar(Binary::Add, total, 1.0)?;
        let ending = self.segment_sizes(ends, places, ends)?;
        let ended = self.cumsum(ending, 0, false, false)?;
        self.slice_axis(ended, 0, 0, Some(-1))
    }

    /// The splits and values of rows that count from `starts` by `deltas`, which may be scalars.
    fn ranges(&mut self, starts: Value, lengths: Value, deltas: Value) -> Result<(Value, Value)> {
        let splits = self.splits_from_lengths(lengths)?;
        let rows = self.row_ids(splits)?;
        let [starts, deltas, firsts] = [starts, deltas, splits]
            .map(|x| if self.rank(x) == 0 { Ok(x) } else { self.gather(x, rows, 0, 0) });
        let (starts, positions) = (starts?, self.positions(rows)?);
        let steps = self.sub(positions, firsts?)?;
        Ok((splits, self.steps_from(starts, steps, deltas?)?))
    }
}
