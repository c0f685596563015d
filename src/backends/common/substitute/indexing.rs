//! Operators that pick or move elements, in simpler ones.

use crate::backends::common::legalize::blocks::as_transposes;
use crate::backends::common::quirks::reverse_by_gathering;
use crate::ir::build::{Arithmetic, Casts, Fills, Formulas, Gathers, Reshapes, Sizes, Slices};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Known, Node, Pending, Role, Tensor, Value, fixed_dims};
use crate::support::diagnostic::Result;

/// How many operators back an int64 is followed to where it was narrow.
const MAX_TRACED: u32 = 8;

/// Takes an index, or the operand of a cast, from the int32 that an int64 came from.
pub fn narrow_indices(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let mut inputs = node.inputs.to_vec();
    let compares = node.op.get().is_some_and(|Pairwise(kind, _)| kind.is_comparison());
    for (slot, input) in inputs.iter_mut().enumerate().filter(|(_, input)| **input != Value::ABSENT)
    {
        let takes_either = compares || node.op.is::<Cast>() || node.op.role(slot) == Role::Index;
        if takes_either && b.dtype(*input) == DType::I64 {
            *input = need!(as_int32(b, *input, MAX_TRACED)?);
        }
    }
    require!(inputs != node.inputs);
    match node.op.get() {
        Some(&Cast { to }) => one(b.cast(inputs[0], to)),
        None => b.push_many_as(node.op.clone(), &inputs, node.results.to_vec()).map(Some),
    }
}

fn as_int32(b: &mut Builder, x: Value, depth: u32) -> Result<Option<Value>> {
    if let Some(tensor) = b.tensor(x) {
        require!(tensor.ints()?.into_iter().all(|x| i32::try_from(x).is_ok()));
        return b.cast(x, DType::I32).map(Some);
    }
    let Node { op, inputs, .. } = need!(b.producer(x).filter(|_| depth > 0)).clone();
    if let Some(&extreme) = op.get::<ArgExtreme>() {
        b.push(ArgExtreme { dtype: DType::I32, ..extreme }, &inputs).map(Some)
    } else if op.is::<Cast>() && DType::I32.holds(b.dtype(inputs[0])) {
        b.cast(inputs[0], DType::I32).map(Some)
    } else {
        require!(op == Reshape);
        let narrow = need!(as_int32(b, inputs[Reshape::INPUT], depth - 1)?);
        b.reshape_like(narrow, x).map(Some)
    }
}

pub fn one_hot(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&OneHot { axis }, &[indices, depth, on, off]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    let indices = b.merge_axes(indices, &[0..axis, axis..axis, axis..b.rank(indices)])?;
    let numbers = b.int32_scalar(depth).and_then(|depth| b.iota(depth))?;
    let numbers = b.vector_on_axis(numbers, 0, 2)?;
    let hot = b.formula([indices, numbers, on, off], |[x, numbers, on, off]| {
        on.when(x.eq(numbers.cast(x.dtype())), off)
    })?;
    one(b.reshape_to(hot, node.results[0].dims()))
}

/// One gather of rows for the whole batch, with each entry's indices moved to its own rows.
pub fn unbatched_gather(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Gather { axis, batch_dims }, &[x, indices]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    let shape = need!(fixed_dims(&b.shape(x)).filter(|_| batch_dims > 0));
    let [batches, between] =
        [&shape[..batch_dims], &shape[batch_dims..axis]].map(|sizes| sizes.iter().product::<i64>());
    let firsts = Vec::from_iter((0..batches * between).map(|number| number * shape[axis]));
    let firsts = b.constant(Tensor::from_i32s(&[batches, between, 1], &firsts));
    let indices = b.index32(indices)?;
    let indices = b.merge_axes(
        indices,
        &[0..batch_dims, batch_dims..batch_dims, batch_dims..b.rank(indices)],
    )?;
    let indices = b.add(indices, firsts).and_then(|indices| b.flatten(indices))?;
    let rows = b.merge_axes(x, &[0..axis + 1, axis + 1..shape.len()])?;
    let picked = b.gather(rows, indices, 0, 0)?;
    one(b.reshape_to(picked, node.results[0].dims()))
}

pub fn gather_by_coordinates(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(GatherNd), &[x, indices]) = (node.op.get(), node.inputs) else { return Ok(None) };
    let (rows, ids) = b.indexed_rows(x, indices)?;
    one(b.gather(rows, ids, 0, 0))
}

/// A SLICE whose start is computed makes a dynamic tensor, and a GATHER does not.
pub fn slice_by_gathering(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Slice), &[mut x, begin, _]) = (node.op.get(), node.inputs) else { return Ok(None) };
    require!(b.tensor(begin).is_none());
    for (axis, &size) in node.results[0].dims().iter().enumerate() {
        if size != b.shape(x)[axis] {
            let (start, count) =
                (b.slice_axis(begin, 0, axis as i64, Some(axis as i64 + 1))?, b.dim_scalar(size)?);
            let indices = b.iota(count).and_then(|offsets| b.add(start, offsets))?;
            x = b.gather(x, indices, axis, 0)?;
        }
    }
    one(Ok(x))
}

pub fn reversed_sequences(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&ReverseSequence { seq_dim, batch_dim }, &[x, lengths]) =
        (need!(node.op.get()), node.inputs)
    else {
        return Ok(None);
    };
    one(reverse_by_gathering(b, x, lengths, [batch_dim, seq_dim]))
}

/// SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND.
pub fn blocks(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == SpaceToBatch || *node.op == BatchToSpace);
    one(as_transposes(b, node))
}

/// One BROADCAST_TO of rank 3 for each axis.
pub fn tile_by_broadcasting(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let shape = need!(node.results.first()).dims();
    require!(*node.op == Tile || *node.op == BroadcastTo && shape.len() > 3);
    let mut x = b.with_leading_ones(node.inputs[Tile::INPUT], shape.len())?;
    for (axis, whole) in need!(fixed_dims(shape)).into_iter().enumerate() {
        let count = whole / need!(b.shape(x)[axis].fixed()).max(1);
        let once = b.merge_axes(x, &[0..axis, axis..axis, axis..b.rank(x)])?;
        let (mut sizes, mut shape) = (b.shape(once), b.shape(x));
        (sizes[1], shape[axis]) = (Dim::Fixed(count), node.results[0].dims()[axis]);
        let repeated = b.dims_vector(&sizes).and_then(|sizes| b.broadcast_to(once, sizes))?;
        x = b.reshape_to(repeated, &shape)?;
    }
    one(Ok(x))
}

/// A GATHER of rank 4 at most, whose indices are one int32 vector.
pub fn gather_by_vector(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Gather { axis, batch_dims }, &[x, indices]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    // A RESHAPE of sizes would be written as this same GATHER.
    require!(!matches!(node.results[0].known, Known::Dims(_)));
    if batch_dims > 0 {
        return unbatched_gather(b, node);
    }
    require!(b.rank(indices) != 1 || b.dtype(indices) != DType::I32 || b.rank(x) > 4);
    let (x, axis) = if b.rank(x) > 4 { (b.collapse_around(x, axis)?, 1) } else { (x, axis) };
    let indices = b.index32(indices).and_then(|indices| b.flatten(indices))?;
    let picked = b.push(Gather { axis, batch_dims: 0 }, &[x, indices])?;
    one(b.reshape_to(picked, node.results[0].dims()))
}

pub fn mirror_by_gathering(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&MirrorPad { symmetric }, &[mut x, border]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    for (axis, &[before, after]) in need!(b.ints(border)).as_chunks().0.iter().enumerate() {
        if before + after > 0 {
            let size = need!(b.shape(x)[axis].fixed());
            let edge = i64::from(!symmetric);
            let indices = (edge..before + edge)
                .rev()
                .chain(0..size)
                .chain((size - after - edge..size - edge).rev());
            let indices = b.int_vector(&Vec::from_iter(indices));
            x = b.gather(x, indices, axis, 0)?;
        }
    }
    one(Ok(x))
}
