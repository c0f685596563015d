//! Ops that write elements by index.
//!
//! No builtin overwrites part of a tensor by index. So SPARSE_TO_DENSE finds, for each row of the
//! result, the last update that names it, and GATHER then copies the rows, whatever their type.

use easy_ext::ext;

use super::gather::check_index_policy;
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::frontend::lower::tensorflow::array::segment::Segments;
use crate::frontend::lower::tensorflow::array::strided::Subscripts;
use crate::ir::build::{Arithmetic, Casts, Fills, Gathers, Joins, Reshapes, Sizes};
use crate::ir::operators::{Binary, Reduction, SparseToDense, check_updates};
use crate::ir::source::Attrs;
use crate::ir::{Builder, Value};
use crate::support::diagnostic::{Result, ensure};

pub const SCATTERED_INFINITY: &str =
    "An infinity that every update repeats becomes the nearest finite number.";

pub const ENTRIES: &[SourceOp] = &[
    op("ScatterNd", |b, args| {
        let [indices, updates, shape] = scatter_operands(args)?;
        b.scatter_nd(indices, updates, shape)
    }),
    op("TensorScatterUpdate", |b, args| {
        let [x, indices, updates] = scatter_operands(args)?;
        b.tensor_scatter_update(x, indices, updates)
    })
    .note("No strings."),
    op("TensorScatterAdd", |b, args| {
        let [x, indices, updates] = scatter_operands(args)?;
        b.tensor_scatter_add(x, indices, updates)
    }),
    op("TensorScatterSub", |b, args| {
        let [x, indices, updates] = scatter_operands(args)?;
        let sums = b.scattered_like(x, indices, updates)?;
        b.sub(x, sums)
    }),
    op("TensorScatterMax", |b, args| b.scatter_extremum(Reduction::Max, scatter_operands(args)?))
        .note(SCATTERED_INFINITY),
    op("TensorScatterMin", |b, args| b.scatter_extremum(Reduction::Min, scatter_operands(args)?))
        .note(SCATTERED_INFINITY),
    op("TensorStridedSliceUpdate", |b, args| {
        let [x, begin, end, strides, update] = args.operands()?;
        b.assign_subscript(x, [begin, end, strides], args.attrs, update)
    }),
    op("DynamicStitch", dynamic_stitch),
    op("ParallelDynamicStitch", dynamic_stitch),
    op("InvertPermutation", |b, args| {
        let [permutation] = args.operands()?;
        b.shape_of_rank::<1>(permutation, "the permutation")?;
        let (count, zero) = (b.dim(permutation, 0)?, b.int(0));
        let inverse = b.last_writers(permutation, count, zero)?;
        b.cast(inverse, b.dtype(permutation))
    }),
];

fn scatter_operands(args: &Args) -> Result<[Value; 3]> {
    check_index_policy(args)?;
    args.operands()
}

fn dynamic_stitch(b: &mut Builder, args: &Args) -> Result<Value> {
    let (indices, data) = args.inputs.split_at(args.inputs.len() / 2);
    ensure!(indices.len() == data.len(), InvalidModel, "takes indices for each data operand");
    let (mut ids, mut rows) = (Vec::new(), Vec::new());
    for (&indices, &data) in indices.iter().zip(data) {
        ids.push(b.flatten(indices)?);
        rows.push(b.merge_leading(data, b.rank(indices))?);
    }
    let (ids, rows) = (b.concat(&ids, 0)?, b.concat(&rows, 0)?);
    let (count, zero) = (b.segment_count(ids)?, b.int(0));
    let sources = b.last_writers(ids, count, zero)?;
    b.gather(rows, sources, 0, 0)
}

#[ext(Scatters)]
pub impl Builder {
    /// Of several updates for one index the last counts, as on TensorFlow's CPU.
    fn tensor_scatter_update(&mut self, x: Value, indices: Value, updates: Value) -> Result<Value> {
        let [rows, ids, updates] = self.as_rows(x, indices, updates)?;
        let written = self.overwrite_rows(rows, ids, updates)?;
        self.reshape_like(written, x)
    }

    fn tensor_scatter_add(&mut self, x: Value, indices: Value, updates: Value) -> Result<Value> {
        let sums = self.scattered_like(x, indices, updates)?;
        self.add(x, sums)
    }

    /// Each element becomes the maximum, or else the minimum, of itself and its updates.
    fn scatter_extremum(
        &mut self,
        reduction: Reduction,
        [x, indices, updates]: [Value; 3],
    ) -> Result<Value> {
        let pick = if reduction == Reduction::Max { Binary::Maximum } else { Binary::Minimum };
        let [rows, ids, updates] = self.as_rows(x, indices, updates)?;
        let count = self.dim(rows, 0)?;
        let extremes = self.segment_reduce(reduction, updates, ids, count)?;
        let (picked, sizes) =
            (self.binary(pick, rows, extremes)?, self.segment_sizes(ids, count, rows)?);
        // A row without updates must keep its infinities.
        let updated = self.with_scalar(Binary::Greater, sizes, 0.0)?;
        let written = self.select(updated, picked, rows)?;
        self.reshape_like(written, x)
    }

    /// `x` after `x[begin:end:strides] = update`.
    fn assign_subscript(
        &mut self,
        x: Value,
        bounds: [Value; 3],
        masks: &Attrs,
        update: Value,
    ) -> Result<Value> {
        let positions = self.positions(x)?;
        let targets = self.subscript(positions, bounds, masks)?;
        let update = self.broadcast_like(update, targets)?;
        let (elements, targets, update) =
            (self.flatten(x)?, self.flatten(targets)?, self.flatten(update)?);
        let written = self.overwrite_rows(elements, targets, update)?;
        self.reshape_like(written, x)
    }

    fn scattered_like(&mut self, x: Value, indices: Value, updates: Value) -> Result<Value> {
        let shape = self.shape_tensor(x)?;
        self.scatter_nd(indices, updates, shape)
    }

    /// The operands of a scatter, with the indexed axes merged into one.
    fn as_rows(&mut self, x: Value, indices: Value, updates: Value) -> Result<[Value; 3]> {
        check_updates(self.fact(updates), self.fact(indices), self.fact(x).dims())?;

        let (rows, ids) = self.indexed_rows(x, indices)?;
        Ok([rows, self.flatten(ids)?, self.merge_leading(updates, self.rank(ids))?])
    }

    fn overwrite_rows(&mut self, rows: Value, ids: Value, updates: Value) -> Result<Value> {
        let count = self.dim(rows, 0)?;
        let (written, kept) = (self.last_writers(ids, count, count)?, self.iota(count)?);
        let sources = self.binary(Binary::Maximum, written, kept)?;
        let choices = self.concat(&[rows, updates], 0)?;
        self.gather(choices, sources, 0, 0)
    }

    /// For each of `count` places, `first` plus where it last occurs in the vector `ids`, or else 0.
    fn last_writers(&mut self, ids: Value, count: Value, first: Value) -> Result<Value> {
        let (ids, positions) = (self.index_operand(ids)?, self.positions(ids)?);
        let (writers, shape) = (self.add(positions, first)?, self.flatten(count)?);

        let inputs = [ids, shape, writers, self.int(0)];
        self.push(SparseToDense, &inputs)
    }
}
