//! It gets some borders wrong.

use crate::backends::gpu::kernels::{CONSTANT_TYPES, MAX_RANK, is_plain_border};
use crate::ir::build::{Fills, Joins, Reshapes, Sizes};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Dim, Pending, Tensor, Value, fixed_dims};
use crate::support::diagnostic::Result;

pub fn pad_by_joining(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Pad && !is_plain_border(b.facts(node.inputs)));
    require!(CONSTANT_TYPES.contains(&node.results[0].dtype));
    let (mut x, border) = (node.inputs[Pad::INPUT], need!(b.ints(node.inputs[Pad::BORDER])));
    let fill = node.inputs.get(Pad::FILL).copied().map_or_else(|| b.scalar_like(x, 0.0), Ok)?;
    require!(fixed_dims(&b.shape(x)).is_some() && b.tensor(fill).is_some());
    for (axis, sizes) in border.as_chunks::<2>().0.iter().enumerate() {
        let [before, after] = sizes.map(|size| {
            let mut shape = b.shape(x);
            shape[axis] = Dim::Fixed(size);
            b.dims_vector(&shape).and_then(|sizes| b.fill(sizes, fill))
        });
        x = b.concat(&[before?, x, after?], axis)?;
    }
    one(Ok(x))
}

pub fn off_the_first_axis(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Pad || node.op.is::<MirrorPad>());
    let (mut inputs, border) = (node.inputs.to_vec(), need!(b.ints(node.inputs[1])));
    // `empty_pad` would move a border back to the first axis, next to a dynamic height.
    require!(border[..2] != [0, 0] && fixed_dims(&b.shape(inputs[0])[1..]).is_some());
    let table =
        |b: &mut Builder, all: &[i64]| b.constant(Tensor::from_i32s(&[MAX_RANK as i64, 2], all));
    if border[2..].iter().any(|&size| size > 0) {
        inputs[1] = table(b, &[&[0, 0], &border[2..]].concat());
        inputs[0] = b.push(node.op.clone(), &inputs)?;
    }
    let inner = inputs[0];
    inputs[0] = b.merge_axes(inner, &[0..0, 0..1, 1..3, 3..4])?;
    inputs[1] = table(b, &[0, 0, border[0], border[1], 0, 0, 0, 0]);
    let padded = b.push(node.op.clone(), &inputs)?;
    one(b.reshape_to(padded, &[&b.shape(padded)[1..2], &b.shape(inner)[1..]].concat()))
}
