//! Ops on sparse tensors, which are int64 coordinates, one value for each, and a dense shape.

use easy_ext::ext;

use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::frontend::lower::tensorflow::array::scatter::Scatters;
use crate::frontend::lower::tensorflow::array::search::Searches;
use crate::frontend::lower::tensorflow::array::segment::Segments;
use crate::ir::build::{
    Arithmetic, Casts, ComplexNumbers, Fills, Gathers, Joins, Lookups, Pads, Reductions, Reshapes,
    Sizes, Slices, Transposes,
};
use crate::ir::operators::{Binary, Reduction};
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::Result;

pub const ENTRIES: &[SourceOp] = &[
    op("SparseToDense", |b, args| b.densify(args.operands()?)).note("No strings."),
    multi("SparseReshape", reshape).outputs(&["output_indices", "output_shape"]),
    multi("SparseReorder", reorder).outputs(&["output_indices", "output_values"]),
    multi("SparseFillEmptyRows", fill_empty_rows)
        .outputs(&["output_indices", "output_values", "empty_row_indicator", "reverse_index_map"])
        .note("No strings, and no `reverse_index_map`, which only gradients use."),
    op("SparseTensorDenseMatMul", matmul),
    op("SparseTensorDenseAdd", |b, args| {
        let [indices, values, _, dense] = args.operands()?;
        b.tensor_scatter_add(dense, indices, values)
    }),
];

fn reshape(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [indices, shape, wanted] = args.operands()?;
    let (sizes, wanted_sizes) = (b.size_list(shape)?, b.size_list(wanted)?);
    let (count, given) = (b.product(&sizes)?, b.product(&wanted_sizes)?);
    // With a size of -1, the product of the wanted sizes is minus that of the others.
    let given = b.with_scalar(Binary::Mul, given, -1.0)?;
    let given = b.with_scalar(Binary::Maximum, given, 1.0)?;
    let rest = b.binary(Binary::FloorDiv, count, given)?;
    let new_shape = b.size_or(wanted, rest)?;
    let (positions, new_sizes) = (b.flat_indices(indices, &sizes)?, b.size_list(new_shape)?);
    let coordinates = b.unravel(positions, &new_sizes)?;
    Ok(vec![b.pack(&coordinates, 1)?, new_shape])
}

fn reorder(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [indices, values, shape] = args.operands()?;
    let sizes = b.size_list(shape)?;
    let positions = b.flat_indices(indices, &sizes)?;
    sorted_by(b, positions, [indices, values])
}

fn fill_empty_rows(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [indices, values, shape, default] = args.operands()?;
    let rank = b.size_list(shape)?.len() as i64;
    let (rows, count) = (b.index_axis(indices, 1, 0)?, b.index_axis(shape, 0, 0)?);
    let sizes = b.segment_sizes(rows, count, rows)?;
    let is_empty = b.with_scalar(Binary::Equal, sizes, 0.0)?;
    let empty = b.true_places(is_empty)?;
    let (added, defaults) = (b.pad(empty, &[[0, 0], [0, rank - 1]], None)?, b.flatten(empty)?);
    let defaults = b.broadcast_like(default, defaults)?;
    let (indices, values) = (b.concat(&[indices, added], 0)?, b.concat(&[values, defaults], 0)?);
    let rows = b.index_axis(indices, 1, 0)?;
    let mut results = sorted_by(b, rows, [indices, values])?;
    results.push(is_empty);
    Ok(results)
}

/// Entries with equal keys keep their order.
fn sorted_by(b: &mut Builder, keys: Value, entries: [Value; 2]) -> Result<Vec<Value>> {
    let count = b.dim(keys, 0)?;
    let [_, order] = b.bottom_k(keys, count)?;
    entries.into_iter().map(|x| b.gather(x, order, 0, 0)).collect()
}

fn matmul(b: &mut Builder, args: &Args) -> Result<Value> {
    let [indices, mut values, shape, mut dense] = args.operands()?;
    let adjoint = args.attrs.get_or("adjoint_a", false)?;
    if adjoint {
        values = b.conjugate(values)?;
    }
    if args.attrs.get_or("adjoint_b", false)? {
        let transposed = b.transpose(dense, &[1, 0])?;
        dense = b.conjugate(transposed)?;
    }
    let (outer, inner) = (i64::from(adjoint), i64::from(!adjoint));
    let (rows, columns) = (b.index_axis(indices, 1, outer)?, b.index_axis(indices, 1, inner)?);
    let (picked, weights) = (b.gather(dense, columns, 0, 0)?, b.expand_dims(values, 1)?);
    let (products, count) = (b.mul(picked, weights)?, b.index_axis(shape, 0, outer)?);
    b.segment_reduce(Reduction::Sum, products, rows, count)
}

#[ext(SparseTensors)]
pub impl Builder {
    fn densify(&mut self, [indices, shape, values, default]: [Value; 4]) -> Result<Value> {
        let shape = self.int32_vector(shape)?;
        let sizes = self.size_list(shape)?;
        let indices = self.reshape_to(indices, &[Dim::Unknown, Dim::Fixed(sizes.len() as i64)])?;
        let (ids, count) = (self.flat_indices(indices, &sizes)?, self.product(&sizes)?);
        let (default, values) =
            (self.reshape_to(default, &[Dim::Fixed(1)])?, self.broadcast_like(values, ids)?);
        let (choices, one) = (self.concat(&[default, values], 0)?, self.int(1));
        let sources = self.last_writers(ids, count, one)?;
        let dense = self.gather(choices, sources, 0, 0)?;
        self.reshape(dense, shape)
    }

    /// The sparse tensor whose rows hold, from their start, the `kept` elements of the rows of a
    /// matrix. `outer` are the axes that count its rows.
    fn packed_rows(&mut self, matrix: Value, kept: Value, outer: &[Dim]) -> Result<[Value; 3]> {
        let ones = self.cast(kept, DType::I32)?;
        let (ranks, counts) =
            (self.cumsum(ones, 1, true, false)?, self.reduce(Reduction::Sum, ones, &[1], false)?);
        // A count of 0 gives a batch of no rows a maximum too.
        let counts = self.pad(counts, &[[0, 1]], None)?;
        let width = self.reduce(Reduction::Max, counts, &[0], false)?;
        let mut sizes =
            outer.iter().map(|&size| self.dim_scalar(size)).collect::<Result<Vec<_>>>()?;

        // The coordinates are made for all elements, because division fails if none is kept.
        let count = self.dim(matrix, 0)?;
        let rows = self.column_of_numbers(count)?;
        let rows = self.unravel(rows, &sizes)?.into_iter();
        let mut coordinates =
            rows.map(|row| self.broadcast_like(row, ranks)).collect::<Result<Vec<_>>>()?;
        coordinates.push(ranks);
        let coordinates = self.pack(&coordinates, 2)?;
        let coordinates = self.merge_leading(coordinates, 2)?;
        let (values, kept) = (self.flatten(matrix)?, self.flatten(kept)?);
        let [values, places] = self.keep_rows(values, kept)?;
        let indices = self.gather(coordinates, places, 0, 0)?;
        sizes.push(width);
        let shape = self.pack(&sizes, 0)?;
        Ok([self.cast(indices, DType::I64)?, values, self.cast(shape, DType::I64)?])
    }
}
