//! Other forms of the nodes that the accelerator gets wrong. Most only add RESHAPEs.

use super::kernels::{CONSTANT_TYPES, MAX_RANK, is_plain_border, is_rounded, repeated_operand};
use crate::backends::site::Site;
use crate::backends::substitute;
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Joins, Pads, Reductions, Reshapes, Sizes, Slices,
    Transposes,
};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{
    Builder, DType, Dim, Effect, Fact, Pending, Rewrite, Role, Tensor, Value, element_count,
    fixed_dims,
};
use crate::support::diagnostic::Result;
use std::collections::HashMap;

/// These add no RESHAPE.
pub const AT_ANY_SIZE: &[Rewrite] =
    &[later_version, wide_indices, substitute::rectifier, substitute::whole_power, constant_last];

pub const REWRITES: &[Rewrite] = &[
    separate_copies,
    separate_bias,
    stretch_for_constant,
    pad_by_joining,
    |b, node| {
        if node.results[0].dtype == DType::F32 {
            Ok(None)
        } else {
            substitute::mirror_by_gathering(b, node)
        }
    },
    at_rank_four,
    plain_cumsum,
    off_the_last_axis,
    off_the_first_axis,
    substitute::unbatched_gather,
    flat_table,
    cropped_transpose_conv,
    past_rank_four,
];

/// The CPU's kernels take any type under a later version, which the accelerator does not know.
fn later_version(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == TopK);
    b.push_many_as(AtVersion(TopK, (2, "1.14.0")), node.inputs, node.results.to_vec()).map(Some)
}

/// It takes ARG_MAX at any version, but not with a result in int64.
fn wide_indices(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &op: &ArgExtreme = need!(node.op.get());
    let fact = Fact { dtype: DType::I64, ..node.results[0].without_value() };
    let wide = b.push_as(ArgExtreme { dtype: DType::I64, ..op }, node.inputs, fact)?;
    one(b.cast(wide, op.dtype))
}

fn separate_copies(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(!node.op.is::<Pairwise>());
    need!(repeated_operand(&Site::pending(b, node)));
    let (mut inputs, mut latest) = (node.inputs.to_vec(), HashMap::new());
    for input in inputs.iter_mut().filter(|input| **input != Value::ABSENT) {
        let original = *input;
        if let Some(&earlier) = latest.get(&original).filter(|_| b.tensor(original).is_none()) {
            // Each is a copy of the one before, or they would be merged again.
            let sizes = b.shape_operand(&b.shape(original), None)?;
            *input = b.push_as(Reshape, &[earlier, sizes], b.fact(original).without_value())?;
        }
        latest.insert(original, *input);
    }
    b.push_many_as(node.op.clone(), &inputs, node.results.to_vec()).map(Some)
}

fn separate_bias(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let slot = need!(node.op.slot(Role::Bias));
    let bias = *need!(
        node.inputs.get(slot).filter(|&&bias| bias != Value::ABSENT && b.tensor(bias).is_none())
    );
    // Zeros of a free size would be computed too.
    need!(fixed_dims(&b.shape(bias)));
    let (mut op, mut inputs) = (node.op.clone(), node.inputs.to_vec());
    let activation =
        need!(activation_mut(&mut op).map(|fused| std::mem::replace(fused, Activation::None)));
    inputs[slot] = b.zeros(DType::F32, &b.shape(bias))?;
    let product = b.push_as(op, &inputs, node.results[0].clone())?;
    one(b.push(Pairwise(Binary::Add, activation), &[product, bias]))
}

/// It swaps the operands if the first is a constant of integers.
fn constant_last(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Pairwise(kind, _), &[left, right]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    require!(b.tensor(left).is_some() && b.tensor(right).is_none() && b.dtype(left) == DType::I32);
    let mirrored = match kind {
        Binary::Less => Binary::Greater,
        Binary::LessEqual => Binary::GreaterEqual,
        Binary::Greater => Binary::Less,
        Binary::GreaterEqual => Binary::LessEqual,
        _ => return Ok(None),
    };
    one(b.push_as(mirrored.plain(), &[right, left], node.results[0].clone()))
}

/// Makes the computed operand as large as the result, and a constant computed where that is not enough.
fn stretch_for_constant(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&op @ Pairwise(kind, _), mut inputs) = (need!(node.op.get()), node.inputs.to_vec());
    let slot = need!(inputs.iter().position(|&x| b.tensor(x).is_some()));
    let (constant, other, shape) = (inputs[slot], inputs[1 - slot], node.results[0].dims());
    require!(fixed_dims(shape).is_some() || b.shape(other) == shape);
    let is_swapped = slot == 0
        && b.dtype(other) == DType::I32
        && !kind.commutes()
        && !element_count(&b.shape(constant)).is(1);
    if b.shape(other) != shape {
        let sizes = b.dims_vector(shape)?;
        inputs[1 - slot] = b.broadcast_to(other, sizes)?;
    } else if is_rounded(b.fact(constant)) {
        let whole = b.uniform(constant).unwrap_or_default();
        let low = whole % f64::from(1 << 16);
        // Each of the two parts is exact in float32.
        inputs[slot] = b.formula([other], |[x]| x.min(0.0).max(0.0) + low)?;
        let high = b.scalar(DType::I32, (whole - low) / f64::from(1 << 16))?;
        let high = b.formula([other, high], |[x, high]| {
            (x.min(0.0).max(0.0) + high) * f64::from(1 << 16)
        })?;
        inputs[slot] = b.add(inputs[slot], high)?;
    } else if is_swapped {
        inputs[slot] =
            b.formula([other, constant], |[x, constant]| x.min(0.0).max(0.0) + constant)?;
    } else {
        return Ok(None);
    }
    one(b.push(op, &inputs))
}

/// Below rank 4 it is inconsistent about which axes are missing.
pub fn at_rank_four(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (op, mut inputs) = (node.op, node.inputs.to_vec());
    let added = MAX_RANK.saturating_sub(inputs.first().map_or(MAX_RANK, |&x| b.rank(x)));
    if op.is::<Pairwise>() || *op == Select {
        for input in &mut inputs {
            let is_number =
                b.tensor(*input).is_some() && b.rank(*input) == 0 && b.dtype(*input) != DType::Bool;
            *input = if is_number { *input } else { b.with_leading_ones(*input, MAX_RANK)? };
        }
        require!(inputs != node.inputs);
    } else {
        require!(added > 0);
        if op.is::<Cumsum>() {
            inputs[1] = b.with_scalar(Binary::Add, inputs[1], added as f64)?;
        } else if *op == Pad || op.is::<MirrorPad>() {
            require!(b.tensor(inputs[1]).is_some());
            inputs[1] = b.pad(inputs[1], &[[added as i64, 0], [0, 0]], None)?;
        } else {
            require!(
                *op == Normalize::Softmax
                    || op.get().is_some_and(|dense: &FullyConnected| dense.keep_dims)
            );
        }
        inputs[0] = b.with_leading_ones(inputs[0], MAX_RANK)?;
    }
    let result = b.push(op.clone(), &inputs)?;
    one(with_rank(b, result, node.results[0].dims().len()))
}

/// Drops leading axes of size 1.
fn with_rank(b: &mut Builder, x: Value, rank: usize) -> Result<Value> {
    b.reshape_to(x, &b.shape(x)[b.rank(x) - rank..])
}

fn plain_cumsum(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Cumsum { exclusive, reverse }, &[x, axis]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    let axis = need!(b.ints(axis))[0] as usize;
    if reverse {
        let backwards = b.reverse(x, &[axis])?;
        let sums = b.cumsum(backwards, axis, exclusive, false)?;
        return one(b.reverse(sums, &[axis]));
    }
    require!(exclusive);
    let mut border = vec![[0; 2]; b.rank(x)];
    border[axis][0] = 1;
    let shifted = b.pad(x, &border, None)?;
    let shifted = b.without_last(shifted, &[axis])?;
    one(b.cumsum(shifted, axis, false, false))
}

/// The unused lanes of the last slice would take part.
fn off_the_last_axis(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Reverse);
    let rows = b.merge_leading(node.inputs[0], b.rank(node.inputs[0]) - 1)?;
    let columns = b.expand_dims(rows, 2)?;
    let result = b.reverse(columns, &[1])?;
    one(b.reshape_to(result, node.results[0].dims()))
}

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

fn off_the_first_axis(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Pad || node.op.is::<MirrorPad>());
    let (mut inputs, border) = (node.inputs.to_vec(), need!(b.ints(node.inputs[1])));
    // `empty_pad` would move a border back to the first axis, next to a free height.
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

fn flat_table(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(EmbeddingLookup), &[ids, table]) = (node.op.get(), node.inputs) else {
        return Ok(None);
    };
    require!(b.rank(table) > 2);
    let table = b.merge_axes(table, &[0..1, 1..b.rank(table)])?;
    let rows = b.push(EmbeddingLookup, &[ids, table])?;
    one(b.reshape_to(rows, node.results[0].dims()))
}

/// It works out SAME padding without regard to the stride.
fn cropped_transpose_conv(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &TransposeConv2d(window, activation) = need!(node.op.get());
    require!(window.padding == Padding::Same);
    let [input, filter] =
        [TransposeConv2d::INPUT, TransposeConv2d::FILTER].map(|slot| b.shape(node.inputs[slot]));
    let (mut shape, mut cuts) = (node.results[0].dims().to_vec(), vec![Cut::WHOLE; 4]);
    for axis in [1, 2] {
        let [rows, taps, wanted] = need!(
            fixed_dims(&[input[axis], filter[axis], shape[axis]])
                .and_then(|all| all.try_into().ok())
        );
        let whole = wanted.max((rows - 1) * window.strides[axis - 1] + taps);
        let start = (whole - wanted) / 2;
        (shape[axis], cuts[axis]) = (Dim::Fixed(whole), Cut::between(start, Some(start + wanted)));
    }
    let mut inputs = node.inputs.to_vec();
    inputs[TransposeConv2d::SHAPE] = b.dims_vector(&shape)?;
    let op = TransposeConv2d(Window { padding: Padding::Valid, ..window }, activation);
    let whole = b.push_as(op, &inputs, Fact::new(DType::F32, shape))?;
    one(b.cut(whole, cuts))
}

/// At rank 5 it leaves a node to the CPU.
fn past_rank_four(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (mut op, mut inputs) = (node.op.clone(), node.inputs.to_vec());
    let shape = need!(node.results.first()).dims();
    let added = (MAX_RANK + 1 - shape.len()) as i64;
    let is_elementwise = op.effect() == Effect::ELEMENTWISE;
    let data = if let Some(Concat { axis }) = op.get_mut() {
        *axis += added as usize;
        inputs.len()
    } else if let Some(Gather { axis, batch_dims: 0 }) = op.get_mut() {
        *axis += added as usize;
        1
    } else if op == Pad {
        inputs[Pad::BORDER] = b.pad(inputs[Pad::BORDER], &[[added, 0], [0, 0]], None)?;
        1
    } else if op == DynamicUpdateSlice {
        inputs[DynamicUpdateSlice::CORNER] =
            b.pad(inputs[DynamicUpdateSlice::CORNER], &[[added, 0]], None)?;
        2
    } else if op == Binary::RightShift.plain() {
        // That kernel broadcasts over 4 axes at most.
        require!(fixed_dims(shape).is_some());
        let sizes = b.dims_vector(shape)?;
        inputs = inputs.into_iter().map(|x| b.broadcast_to(x, sizes)).collect::<Result<_>>()?;
        2
    } else {
        // The kernels of POW and ATAN2 do not broadcast at that rank.
        let is_even = inputs.iter().all(|&x| b.shape(x) == shape);
        let is_function = op == Binary::Pow.plain() || op == Binary::Atan2.plain();
        require!(op.is::<Bitcast>() || op.is::<Cast>() || op == Select || is_function && is_even);
        inputs.len()
    };

    for input in &mut inputs[..data] {
        *input = b.with_leading_ones(
            *input,
            if is_elementwise { MAX_RANK + 1 } else { b.rank(*input) + added as usize },
        )?;
    }
    let inferred = op.infer(b.facts(&inputs))?;
    let result = node.pass_on(b, op, &inputs, inferred)?[0];
    one(with_rank(b, result, shape.len()))
}
