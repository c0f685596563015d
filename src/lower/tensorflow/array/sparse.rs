//! Ops on sparse tensors, which are int64 coordinates, one value for each, and a dense shape.

use crate::compose::{
    Arithmetic, ComplexNumbers, Fills, Gathers, Joins, Pads, Reshapes, Sizes, Slices, Transposes,
};
use crate::diagnostic::Result;
use crate::ir::{Builder, Dim, Value};
use crate::lower::tensorflow::array::scatter::Scatters;
use crate::lower::tensorflow::array::search::Searches;
use crate::lower::tensorflow::array::segment::Segments;
use crate::lower::tensorflow::{Args, SourceOp, multi, op};
use crate::operators::{Binary, Reduction};

pub const ENTRIES: &[SourceOp] = &[
    op("SparseToDense", to_dense).note("No strings."),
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

fn to_dense(b: &mut Builder, args: &Args) -> Result<Value> {
    let [indices, shape, values, default] = args.operands()?;
    let shape = b.int32_vector(shape)?;
    let sizes = b.size_list(shape)?;
    let indices = b.reshape_to(indices, &[Dim::Unknown, Dim::Fixed(sizes.len() as i64)])?;
    let (ids, count) = (b.flat_indices(indices, &sizes)?, b.product(&sizes)?);
    let (default, values) =
        (b.reshape_to(default, &[Dim::Fixed(1)])?, b.broadcast_like(values, ids)?);
    let (choices, one) = (b.concat(&[default, values], 0)?, b.int(1));
    let sources = b.last_writers(ids, count, one)?;
    let dense = b.gather(choices, sources, 0, 0)?;
    b.reshape(dense, shape)
}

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
