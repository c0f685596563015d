//! Merges axes until a kernel takes the rank.

use std::mem;
use std::ops::Range;

use crate::backends::common::kernels::{Kernel, MAX_DELEGATED_RANK, element_slots};
use crate::ir::Op;
use crate::ir::build::Broadcasts;
use crate::ir::build::{
    Arithmetic, Fills, Joins, Pads, Products, Reductions, Reshapes, Sizes, Slices, Transposes,
};
use crate::ir::operators::StridedSlice;
use crate::ir::operators::{
    BatchMatMul, Concat, Cut, FullyConnected, Normalize, Pad, Reduce, Reverse, Slice, Split,
    SplitV, Transpose, matrices, resolve_axes,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Effect, Fact, Pending, Shape, Value};
use crate::support::diagnostic::{Result, ensure};

pub fn lower(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let rank = need!(highest_rank(b, node));
    // Every kernel takes images.
    require!(rank > 4);
    if let Some(merged) = for_xnnpack(b, node, rank)? {
        return one(Ok(merged));
    }
    let limit = Kernel::of(node.op, b.facts(node.inputs)).max_rank;
    require!(rank > limit);
    let lowered = lower_to(b, node, limit)?;
    ensure!(
        lowered.is_some(),
        UnsupportedUse,
        "the kernel takes at most {limit} dimensions, not {rank}"
    );
    Ok(lowered)
}

fn highest_rank(b: &Builder, node: &Pending) -> Option<usize> {
    let operands = element_slots(node).map(|slot| b.rank(node.inputs[slot]));
    operands.chain(node.results.iter().filter_map(Fact::rank)).max()
}

/// `None` if the node is within a `limit` of 4 or more, or if there is no way.
pub fn lower_to(b: &mut Builder, node: &Pending, limit: usize) -> Result<Option<Vec<Value>>> {
    let rank = need!(highest_rank(b, node).filter(|&rank| rank > limit));
    let (op, x) = (node.op, node.inputs[need!(element_slots(node).next())]);
    if op.effect() == Effect::ELEMENTWISE {
        one(elementwise(b, node, limit))
    } else if let Some(&Concat { axis }) = op.get() {
        let parts = node
            .inputs
            .iter()
            .map(|&part| b.collapse_around(part, axis))
            .collect::<Result<Vec<_>>>()?;
        let joined = b.concat(&parts, 1)?;
        one(b.expand_around(joined, x, axis))
    } else if op.is::<Split>() || op.is::<SplitV>() {
        split(b, node).map(Some)
    } else if *op == Slice || op.is::<StridedSlice>() {
        one(slice_each_axis(b, node))
    } else if *op == Pad {
        one(pad_each_axis(b, x, node.inputs[Pad::BORDER], node.inputs.get(Pad::FILL).copied()))
    } else if *op == Reverse {
        let axis = b.const_int(node.inputs[Reverse::AXIS], "the axis")?;
        one(b.cut_axis(x, axis as usize, Cut::REVERSED))
    } else if let Some(&Reduce { kind, .. }) = op.get()
        && let Some(axes) = b.ints(node.inputs[Reduce::AXES])
    {
        let axes = resolve_axes(&axes, rank)?;
        let others = Vec::from_iter((0..rank).filter(|axis| !axes.contains(axis)));
        let sorted = b.transpose(x, &[&others[..], &axes].concat())?;
        let rows = b.merge_axes(sorted, &[0..others.len(), others.len()..rank])?;
        let reduced = b.reduce(kind, rows, &[1], false)?;
        one(b.reshape_to(reduced, node.results[0].dims()))
    } else if op.is::<Normalize>() || op.is::<FullyConnected>() {
        let rows = b.merge_leading(x, rank - 1)?;
        let rows = b.push(op.clone(), &[&[rows], &node.inputs[1..]].concat())?;
        one(b.reshape_to(rows, node.results[0].dims()))
    } else if let Some(&product) = op.get() {
        one(with_one_batch_axis(b, product, [x, node.inputs[BatchMatMul::RIGHT]], &node.results[0]))
    } else if *op == Transpose {
        let order = resolve_order(&need!(b.ints(node.inputs[Transpose::ORDER])));
        let moved = match transpose_runs(b, x, &order)? {
            Some(merged) => merged,
            None => transpose_in_steps(b, x, &order)?,
        };
        one(b.reshape_to(moved, node.results[0].dims()))
    } else {
        Ok(None)
    }
}

/// Moves one axis at a time to its place, at rank 4.
fn transpose_in_steps(b: &mut Builder, mut x: Value, order: &[usize]) -> Result<Value> {
    let mut axes = Vec::from_iter(0..order.len());
    for (place, wanted) in order.iter().enumerate() {
        let at = place + axes[place..].iter().take_while(|&axis| axis != wanted).count();
        let mut shape = b.shape(x);
        shape[place..=at].rotate_right(1);
        axes[place..=at].rotate_right(1);
        let blocks = b.merge_axes(x, &[0..place, place..at, at..at + 1, at + 1..order.len()])?;
        let moved = b.transpose(blocks, &[0, 2, 1, 3])?;
        x = b.reshape_to(moved, &shape)?;
    }
    Ok(x)
}

/// Another form of TRANSPOSE, which the builtin kernel takes at a higher rank than XNNPACK does.
fn for_xnnpack(b: &mut Builder, node: &Pending, rank: usize) -> Result<Option<Value>> {
    require!(rank > MAX_DELEGATED_RANK);
    require!(*node.op == Transpose);
    let order = resolve_order(&b.const_ints(node.inputs[Transpose::ORDER], "the permutation")?);
    let merged = need!(transpose_runs(b, node.inputs[Transpose::INPUT], &order)?);
    b.reshape_to(merged, node.results[0].dims()).map(Some)
}

fn resolve_order(order: &[i64]) -> Vec<usize> {
    order.iter().map(|&axis| axis as usize).collect()
}

/// Transposes with axes that stay neighbours merged into one, if there are such.
fn transpose_runs(b: &mut Builder, x: Value, permutation: &[usize]) -> Result<Option<Value>> {
    let runs = permutation.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len());
    let runs: Vec<Range<usize>> = runs.collect();
    if runs.len() == permutation.len() {
        return Ok(None);
    }
    let mut groups = runs.clone();
    groups.sort_by_key(|group| group.start);
    let place = |run: &Range<usize>| groups.partition_point(|group| group.start < run.start);
    let merged = b.merge_axes(x, &groups)?;
    b.transpose(merged, &runs.iter().map(place).collect::<Vec<_>>()).map(Some)
}

fn elementwise(b: &mut Builder, node: &Pending, limit: usize) -> Result<Value> {
    let mut shape = node.results[0].dims().to_vec();
    let aligned = node.inputs.iter().map(|&operand| b.with_leading_ones(operand, shape.len()));
    let aligned = aligned.collect::<Result<Vec<_>>>()?;
    let groups = alike_axes(&shape, &Vec::from_iter(aligned.iter().map(|&x| b.shape(x))));
    if groups.len() > limit {
        // Operands of one shape merge into one axis.
        let sizes = b.broadcast_sizes(node.inputs)?;
        let stretch = |&operand: &Value| {
            let whole = b.broadcast_to(operand, sizes)?;
            b.flatten(whole)
        };
        let flat = node.inputs.iter().map(stretch).collect::<Result<Vec<_>>>()?;
        let flat = b.push(node.op.clone(), &flat)?;
        return b.reshape_with(flat, shape, Some(sizes));
    }
    let merged = aligned
        .iter()
        .map(|&operand| b.merge_axes(operand, &groups))
        .collect::<Result<Vec<_>>>()?;
    let merged = b.push(node.op.clone(), &merged)?;
    for (group, dim) in groups.into_iter().zip(b.shape(merged)) {
        shape[group]
            .iter_mut()
            .filter(|old| old.fixed().is_none() && b.symbol_axis(**old).is_none())
            .for_each(|old| *old = dim);
    }
    b.reshape_to(merged, &shape)
}

/// Splits the axes of a result into runs that may be merged, because each of the `operands`, which
/// have its rank, either has the whole run or repeats along it.
fn alike_axes(result: &[Dim], operands: &[Shape]) -> Vec<Range<usize>> {
    let pattern = |axis: usize| -> Option<Vec<bool>> {
        let whole =
            |dim: Dim| if dim == result[axis] { Some(true) } else { dim.is(1).then_some(false) };
        operands.iter().map(|shape| whole(shape[axis])).collect()
    };
    let axes: Vec<usize> = (0..result.len()).filter(|&axis| !result[axis].is(1)).collect();
    let differs =
        |pair: &&[usize]| pattern(pair[0]).is_none() || pattern(pair[0]) != pattern(pair[1]);
    let ends = axes.windows(2).filter(differs).map(|pair| pair[1]).chain([result.len()]);
    ends.scan(0, |start, end| Some(mem::replace(start, end)..end)).collect()
}

fn split(b: &mut Builder, node: &Pending) -> Result<Vec<Value>> {
    let (data, at) = if node.op.is::<Split>() {
        (Split::INPUT, Split::AXIS)
    } else {
        (SplitV::INPUT, SplitV::AXIS)
    };
    let (mut inputs, x) = (node.inputs.to_vec(), node.inputs[data]);
    let axis = b.const_int(inputs[at], "the axis")? as usize;
    (inputs[data], inputs[at]) = (b.collapse_around(x, axis)?, b.int(1));
    let pieces = b.push_many(node.op.clone(), &inputs)?;
    pieces.into_iter().map(|piece| b.expand_around(piece, x, axis)).collect()
}

/// Slices one axis at a time, at rank 3.
fn slice_each_axis(b: &mut Builder, node: &Pending) -> Result<Value> {
    let (mut x, strided) = (node.inputs[Slice::INPUT], node.op.get::<StridedSlice>());
    let cuts = strided.map(|op| op.cuts(b.facts(node.inputs))).transpose()?;
    // What keeps a whole axis in each of the operands that follow the input.
    let whole: &[f64] = if strided.is_some() { &[0.0, 0.0, 1.0] } else { &[0.0, -1.0] };
    // From the back, so that an axis that is dropped does not move those to come.
    for axis in (0..b.rank(x)).rev() {
        let bounds = node.inputs[1..].iter().map(|&vector| b.index_axis(vector, 0, axis as i64));
        let bounds = bounds.collect::<Result<Vec<_>>>()?;
        let keeps_all = match &cuts {
            Some(cuts) => cuts[axis] == Cut::WHOLE,
            None => bounds.iter().zip(whole).all(|(&bound, &all)| b.uniform(bound) == Some(all)),
        };
        if keeps_all {
            continue;
        }
        let mut inputs = vec![b.collapse_around(x, axis)?];
        for (&bound, &all) in bounds.iter().zip(whole) {
            let all = b.scalar_like(bound, all)?;
            inputs.push(b.pack(&[all, bound, all], 0)?);
        }
        let middle = |mask: i32| (mask >> axis & 1) << 1;
        let op = strided.map_or(Slice.into(), |op| {
            Op::from(StridedSlice {
                begin_mask: middle(op.begin_mask) | 0b101,
                end_mask: middle(op.end_mask) | 0b101,
                shrink_mask: middle(op.shrink_mask),
            })
        });
        let (part, mut shape) = (b.push(op, &inputs)?, b.shape(x));
        match b.shape(part)[..] {
            [_, kept, _] => shape[axis] = kept,
            _ => _ = shape.remove(axis),
        }
        x = b.reshape_to(part, &shape)?;
    }
    Ok(x)
}

/// Pads one axis at a time, at rank 3.
fn pad_each_axis(
    b: &mut Builder,
    mut x: Value,
    paddings: Value,
    fill: Option<Value>,
) -> Result<Value> {
    let none = b.zeros(b.dtype(paddings), &[Dim::Fixed(2)])?;
    for axis in 0..b.rank(x) {
        let border = b.index_axis(paddings, 0, axis as i64)?;
        if b.uniform(border) != Some(0.0) {
            let collapsed = b.collapse_around(x, axis)?;
            let paddings = b.pack(&[none, border, none], 0)?;
            let padded = b.pad_by(collapsed, paddings, fill)?;
            x = b.expand_around(padded, x, axis)?;
        }
    }
    Ok(x)
}

fn with_one_batch_axis(
    b: &mut Builder,
    op: BatchMatMul,
    mut operands: [Value; 2],
    result: &Fact,
) -> Result<Value> {
    let mut batches = operands;
    for batch in &mut batches {
        *batch = b.zeros(DType::F32, &b.shape(*batch)[..b.rank(*batch) - 2])?;
    }
    let both = b.add(batches[0], batches[1])?;
    let batch = b.shape(both);
    for operand in &mut operands {
        let sizes = b.dims_vector(&[&batch[..], &matrices(b.fact(*operand), false)?.1].concat())?;
        let full = b.broadcast_to(*operand, sizes)?;
        *operand = b.merge_leading(full, batch.len())?;
    }
    let product = b.matmul(operands[0], operands[1], op.adj_x, op.adj_y)?;
    b.reshape_to(product, &[&batch[..], &result.dims()[batch.len()..]].concat())
}
