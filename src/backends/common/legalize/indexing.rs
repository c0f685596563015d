//! Operators that pick or write elements, in the cases that their kernels lack.

use super::types::through;
use crate::ir::DType::{F32, I32, I64, U32};
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Joins, Lists, Reductions, Reshapes, Sizes, Slices,
    wide_enough,
};
use crate::ir::operators::{
    ArgExtreme, Binary, Reduce, Reduction, ResizeNearest, ScatterNd, Unpack, UnsortedSegment,
    WriteRows, finite_range, single_axis,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Dim, Pending, Value, may_be_empty};
use crate::support::diagnostic::Result;

pub fn list_write(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&WriteRows { lengthens }, &[mut list, rows, position]) =
        (need!(node.op.get()), node.inputs)
    else {
        return Ok(None);
    };
    if lengthens {
        let count = b.dim(rows, 0)?;
        let end = b.add(position, count)?;
        list = b.lengthen_rows(list, end)?;
    }
    let list = b.widen_rows(list, rows)?;
    one(b.write_rows(list, rows, position))
}

/// ARG_MAX and ARG_MIN take no int64.
pub fn arg_extreme(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&op, &[x, axis]) = (need!(node.op.get::<ArgExtreme>()), node.inputs) else {
        return Ok(None);
    };
    require!(matches!(b.dtype(x), I64 | U32));
    let (x, axes) = (b.cast(x, I64)?, b.int32_vector(axis)?);
    let kind = if op.largest { Reduction::Max } else { Reduction::Min };
    let extreme = match single_axis(b.fact(x), b.fact(axis))? {
        Some(at) => b.reduce(kind, x, &[at], true)?,
        None => b.push(Reduce { kind, keep_dims: true }, &[x, axes])?,
    };
    let matches = b.binary(Binary::Equal, x, extreme)?;
    one(b.push(ArgExtreme { largest: true, ..op }, &[matches, axis]))
}

/// The kernels of segments take only float32 and int32.
pub fn segments(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&UnsortedSegment(kind), &[x, ids, count]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    let dtype = b.dtype(x);
    let (lowest, highest) = finite_range(dtype);
    // An empty segment holds the limit of the wider type.
    let (clip, limit) = match (kind, dtype) {
        (Reduction::Sum, I64 | U32) => return one(sum_by_scattering(b, x, ids, count)),
        (_, F32 | I32) => return Ok(None),
        (Reduction::Max, _) => (Binary::Maximum, lowest),
        (Reduction::Min, _) => (Binary::Minimum, highest),
        _ => return Ok(None),
    };
    let wide = wide_enough(dtype, &[F32, I32])?;
    through(
        b,
        node,
        |b, x| b.cast(x, wide),
        |b, y| b.formula([y], |[y]| y.binary(clip, limit).cast(dtype)),
    )
}

/// SCATTER_ND has int64, but fails on negative ids. They go to an extra row.
fn sum_by_scattering(b: &mut Builder, x: Value, ids: Value, count: Value) -> Result<Value> {
    let dropped = b.with_scalar(Binary::Less, ids, 0.0)?;
    let ids = b.select(dropped, count, ids)?;
    let indices = b.expand_dims(ids, b.rank(ids))?;
    let mut sizes = vec![b.with_scalar(Binary::Add, count, 1.0)?];
    sizes.extend(b.sizes(x, b.rank(ids)..b.rank(x))?);
    let shape = b.pack(&sizes, 0)?;
    let sums = b.scatter_nd(indices, x, shape)?;
    b.slice_axis(sums, 0, 0, Some(-1))
}

/// SCATTER_ND takes no single index.
pub fn scalar_updates(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(ScatterNd), &[indices, updates, shape]) = (node.op.get(), node.inputs) else {
        return Ok(None);
    };
    require!(b.rank(indices) == 1);
    let inputs = [b.expand_dims(indices, 0)?, b.expand_dims(updates, 0)?, shape];
    one(b.push(ScatterNd, &inputs))
}

/// UNPACK fails on an empty tensor, and has no type that is wider than 32 bits.
pub fn unpack(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Unpack { axis, count }, x) = (need!(node.op.get()), node.inputs[Unpack::INPUT]);
    require!(may_be_empty(node.results[0].dims()) || b.dtype(x).size() > Some(4));
    let slices = b.split(x, axis, &vec![1; count])?;
    slices.into_iter().map(|slice| b.squeeze(slice, &[axis])).collect::<Result<_>>().map(Some)
}

/// RESIZE_NEAREST_NEIGHBOR lacks most types, and picks other pixels for 8-bit ones. So for those it
/// resizes the numbers of the rows and of the columns, which then pick the pixels.
pub fn nearest_pixels(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&op, &[mut images, size]) = (need!(node.op.get::<ResizeNearest>()), node.inputs) else {
        return Ok(None);
    };
    require!(b.dtype(images) != F32);
    for axis in [1, 2] {
        if b.shape(images)[axis] == node.results[0].dims()[axis] {
            continue;
        }
        let length = b.dim(images, axis)?;
        let numbers = b.iota(length)?;
        let numbers = b.cast(numbers, F32)?;
        let numbers =
            b.reshape_to(numbers, &[Dim::Fixed(1), Dim::Unknown, Dim::Fixed(1), Dim::Fixed(1)])?;
        let sizes = [b.index_axis(size, 0, axis as i64 - 1)?, b.int(1)];
        let sizes = b.pack(&sizes, 0)?;
        let picked = b.push(op, &[numbers, sizes])?;
        let picked = b.squeeze(picked, &[0, 2, 3])?;
        let picked = b.cast(picked, I32)?;
        images = b.gather(images, picked, axis, 0)?;
    }
    one(Ok(images))
}
