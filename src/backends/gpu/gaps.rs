//! Other forms of the nodes that the accelerator leaves to the CPU. All shapes are fixed.

use super::faults::{at_rank_four, pad_by_joining};
use super::kernels::{LACKS_FORM, MAX_RANK, MOVED, Placement, placement, spreads_channels};
use crate::backends::common::legalize::ranks;
use crate::backends::common::site::Site;
use crate::backends::common::substitute;
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Joins, Products, Reshapes, Sizes, Slices,
    Transposes,
};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Fact, Pending, Rewrite, Value, fixed_dims};
use crate::support::diagnostic::Result;

pub const REWRITES: &[Rewrite] = &[
    substitute::complex_parts,
    substitute::narrow_indices,
    substitute::power,
    substitute::arc_tangent,
    substitute::normalization,
    substitute::one_hot,
    substitute::buckets,
    substitute::segments,
    substitute::reversed_sequences,
    substitute::gather_by_coordinates,
    substitute::slice_by_gathering,
    substitute::blocks,
    |b, node| ranks::lower_to(b, node, MAX_RANK),
    tiles,
    pad_by_joining,
    separate_activation,
    repeated_channels,
    whole_branches,
    with_itself,
    forward_slice,
    separate_slices,
    substitute::gather_by_vector,
    // Float16 cannot number more than 2,048 elements.
    |b, node| substitute::arg_extreme_in(DType::I32, b, node),
    equal_batches,
    substitute::mirror_by_gathering,
    |b, node| if node.op.is::<Prelu>() { substitute::rectifier(b, node) } else { Ok(None) },
    |b, node| {
        if placement(&Site::pending(b, node)) == Placement::Cpu(LACKS_FORM) {
            at_rank_four(b, node)
        } else {
            Ok(None)
        }
    },
];

/// BROADCAST_TO and FILL as TILE, which takes no bools.
fn tiles(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == BroadcastTo || *node.op == Fill || *node.op == Tile);
    let (slot, shape) = (usize::from(*node.op == Fill), node.results[0].dims());
    let (x, dtype) = (node.inputs[slot], node.results[0].dtype);
    // A constant this large is better made on the device.
    require!(b.tensor(x).is_none() || *node.op != Fill);
    require!(*node.op != Tile || dtype == DType::Bool || shape.len() > MAX_RANK);
    let x = b.with_leading_ones(x, shape.len())?;
    let mut x = if dtype == DType::Bool { b.cast(x, DType::F32)? } else { x };
    let sizes = need!(fixed_dims(&b.shape(x))).into_iter().zip(need!(fixed_dims(shape)));
    let counts = Vec::from_iter(sizes.map(|(part, whole)| whole / part.max(1)));
    if shape.len() <= MAX_RANK {
        let counts = b.int_vector(&counts);
        x = b.tile(x, counts)?;
    }
    for (axis, &count) in counts.iter().enumerate().filter(|_| shape.len() > MAX_RANK) {
        let (collapsed, counts) = (b.collapse_around(x, axis)?, b.int_vector(&[1, count, 1]));
        let tiled = b.tile(collapsed, counts)?;
        x = b.expand_around(tiled, x, axis)?;
    }
    one(b.cast(x, dtype))
}

/// With an activation, TRANSPOSE_CONV has a version that it does not know.
fn separate_activation(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &TransposeConv2d(window, activation) = need!(node.op.get());
    let kind = need!(activation.as_unary());
    let sums =
        b.push_as(TransposeConv2d(window, Activation::None), node.inputs, node.results[0].clone())?;
    one(b.unary(kind, sums))
}

/// A depth multiplier as a GATHER of channels, in front of a convolution without one.
fn repeated_channels(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (window, activation) = match (node.op.get(), node.op.get()) {
        (Some(&Conv2d(window, activation)), _)
        | (_, Some(&DepthwiseConv2d(window, activation))) => (window, activation),
        _ => return Ok(None),
    };
    require!(spreads_channels(&Site::pending(b, node), &node.results[0]));
    let mut inputs = node.inputs.to_vec();
    let (from, to) =
        (need!(b.shape(inputs[0])[3].fixed()), need!(node.results[0].dims()[3].fixed()));
    let sources = b.int_vector(&Vec::from_iter((0..to).map(|channel| channel * from / to)));
    inputs[0] = b.gather(inputs[0], sources, 3, 0)?;
    inputs[1] = b.flatten(inputs[1]).and_then(|factors| b.with_leading_ones(factors, 4))?;
    one(b.push(DepthwiseConv2d(window, activation), &inputs))
}

/// Only the condition of SELECT_V2 broadcasts.
fn whole_branches(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Select);
    let (mut inputs, sizes) = (node.inputs.to_vec(), b.dims_vector(node.results[0].dims())?);
    for branch in inputs[1..].iter_mut() {
        if b.rank(*branch) > 0 {
            *branch = b.broadcast_to(*branch, sizes)?;
        }
    }
    require!(inputs != node.inputs);
    one(b.push(Select, &inputs))
}

/// `x == x` and `x != x` look for NaN. Neither half of the numbers holds it.
fn with_itself(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Pairwise(kind @ (Binary::Equal | Binary::NotEqual), _), &[x, y]) =
        (need!(node.op.get()), node.inputs)
    else {
        return Ok(None);
    };
    require!(x == y && b.dtype(x) == DType::F32);
    let is_number = b.formula([x], |[x]| x.lt(1.0).or(x.gt(0.0)))?;
    one(if kind == Binary::Equal { Ok(is_number) } else { b.unary(Unary::Not, is_number) })
}

/// STRIDED_SLICE neither drops an axis, nor steps backwards, nor takes bools.
fn forward_slice(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (cuts, x) =
        (need!(node.op.get::<StridedSlice>()).cuts(b.facts(node.inputs))?, node.inputs[0]);
    let (dtype, sizes) = (b.dtype(x), need!(fixed_dims(&b.shape(x))));
    let kept: Vec<_> =
        need!(cuts.iter().zip(sizes).map(|(cut, size)| cut.stride(size)).collect::<Option<_>>());
    require!(MOVED.contains(&dtype));
    let backwards = Vec::from_iter((0..kept.len()).filter(|&axis| kept[axis].step < 0));
    require!(
        !backwards.is_empty() || node.results[0].dims().len() < kept.len() || dtype == DType::Bool
    );
    let forwards = kept.iter().map(|kept| {
        let ends = [kept.start, kept.start + (kept.count - 1) * kept.step];
        let [start, end] =
            [ends[0].min(ends[1]), ends[0].max(ends[1]) + 1].map(|at| Some(Bound::Constant(at)));
        Cut::Span { start, end, step: Bound::Constant(kept.step.abs()) }
    });
    let x = if dtype == DType::Bool { b.cast(x, DType::F32)? } else { x };
    let part = b.cut(x, forwards.collect())?;
    let part = b.reverse(part, &backwards)?;
    let part = b.reshape_to(part, node.results[0].dims())?;
    one(b.cast(part, dtype))
}

/// SPLIT and UNPACK take only reals, and PACK and UNPACK no more than rank 4 with the extra axis.
fn separate_slices(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    if let Some(&Pack { axis }) = node.op.get() {
        require!(node.results[0].dims().len() > MAX_RANK);
        let parts = node
            .inputs
            .iter()
            .map(|&part| b.expand_dims(part, axis))
            .collect::<Result<Vec<_>>>()?;
        return one(b.concat(&parts, axis));
    }
    let (x, axis) = match (node.op.get(), node.inputs) {
        (Some(&Unpack { axis, .. }), &[x]) => (x, axis),
        (_, &[axis, x]) if node.op.is::<Split>() => (x, need!(b.ints(axis))[0] as usize),
        (_, &[x, _, axis]) if node.op.is::<SplitV>() => (x, need!(b.ints(axis))[0] as usize),
        _ => return Ok(None),
    };
    let mut end = 0;
    let piece = |result: &Fact| {
        let size =
            if node.op.is::<Unpack>() { 1 } else { result.dims()[axis].fixed().unwrap_or(0) };
        end += size;
        let piece = b.slice_axis(x, axis, end - size, Some(end))?;
        b.reshape_to(piece, result.dims())
    };
    node.results.iter().map(piece).collect::<Result<_>>().map(Some)
}

/// BATCH_MATMUL does not broadcast, and takes a constant only on the right.
fn equal_batches(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&BatchMatMul { adj_x, adj_y }, &[left, right]) = (need!(node.op.get()), node.inputs)
    else {
        return Ok(None);
    };
    if b.tensor(left).is_some() && b.tensor(right).is_none() {
        let flipped = b.matmul(right, left, !adj_y, !adj_x)?;
        return one(b.swap_last_axes(flipped, true));
    }
    let (mut inputs, shape) = ([left, right], node.results[0].dims());
    for input in &mut inputs {
        let sizes = b.dims_vector(
            &[&shape[..shape.len() - 2], &b.shape(*input)[b.rank(*input) - 2..]].concat(),
        )?;
        *input = b.broadcast_to(*input, sizes)?;
    }
    require!(inputs != [left, right]);
    one(b.push(node.op.clone(), &inputs))
}
