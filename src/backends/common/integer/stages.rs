//! Integer kernels sum in an int32, so a sum of many elements takes several.

use crate::ir::DType::F32;
use crate::ir::build::{Arithmetic, Pads, Reductions, Reshapes};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Dim, Pending, Value, element_count};
use crate::support::diagnostic::Result;

/// The int32 holds this many 16-bit numbers.
pub const MAX_SUMMED: i64 = 1 << 16;

/// A longer axis is folded into rows of at least this length.
const MIN_FOLD: i64 = 1 << 8;

/// The operator, its operand and its axes, if the node is a real MEAN or SUM.
fn summing(b: &Builder, node: &Pending) -> Option<(Reduce, Value, Vec<usize>)> {
    let (&op, &[x, axes]) = (node.op.get::<Reduce>()?, node.inputs) else { return None };
    let axes = resolve_axes(&b.ints(axes)?, b.fact(x).rank()?).ok()?;
    let sums = matches!(op.kind, Reduction::Sum | Reduction::Mean) && b.dtype(x) == F32;
    sums.then_some((op, x, axes))
}

/// For sizes that are known to be too large.
pub fn fixed_sizes(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (op, x, axes) = need!(summing(b, node));
    let sizes = axes.iter().filter_map(|&axis| b.shape(x)[axis].fixed());
    require!(sizes.fold(1, i64::saturating_mul) > MAX_SUMMED);
    match axes[..] {
        [axis] => one(folded(b, op, x, axis)),
        _ => one(last_axis_first(b, op, x, &axes)),
    }
}

/// For sizes that may turn out so.
pub fn free_sizes(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (op, x, axes) = need!(summing(b, node));
    let sizes = Vec::from_iter(axes.iter().map(|&axis| b.shape(x)[axis]).filter(|dim| !dim.is(1)));
    require!(sizes.len() > 1 && element_count(&sizes).fixed().is_none());
    one(last_axis_first(b, op, x, &axes))
}

/// What is left is offered to the rewrites again.
fn last_axis_first(b: &mut Builder, op: Reduce, x: Value, axes: &[usize]) -> Result<Value> {
    let (others, last) = axes.split_at(axes.len() - 1);
    let partial = b.reduce(op.kind, x, last, op.keep_dims)?;
    b.reduce(op.kind, partial, others, op.keep_dims)
}

/// Makes two axes of one, with zeros at the end if its size has no fitting factor.
fn folded(b: &mut Builder, op: Reduce, x: Value, axis: usize) -> Result<Value> {
    let shape = b.shape(x);
    let size = shape[axis].fixed().unwrap_or_default();
    let length = (MIN_FOLD..=4 * MIN_FOLD).min_by_key(|length| (-size).rem_euclid(*length));
    let length = length.unwrap_or(MIN_FOLD);
    let (zeros, mut paddings) = ((-size).rem_euclid(length), vec![[0; 2]; shape.len()]);
    paddings[axis][1] = zeros;
    let padded = b.pad(x, &paddings, None)?;
    let halves = [(size + zeros) / length, length].map(Dim::Fixed);
    let rows = b.reshape_to(padded, &[&shape[..axis], &halves, &shape[axis + 1..]].concat())?;
    let partial = b.reduce(op.kind, rows, &[axis + 1], false)?;
    let whole = b.reduce(op.kind, partial, &[axis], op.keep_dims)?;
    match op.kind {
        Reduction::Mean => b.with_scalar(Binary::Mul, whole, (size + zeros) as f64 / size as f64),
        _ => Ok(whole),
    }
}

/// An average over a large window is one along its rows, and then one along its columns.
pub fn large_window(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &pool = need!(node.op.get().filter(|pool: &&Pool| pool.kind == Pooling::Average));
    let ([height, width], [down, across]) = (pool.size, pool.window.strides);
    require!(height.saturating_mul(width) > MAX_SUMMED && height > 1 && width > 1);
    let part = |size, strides| Pool { size, window: Window { strides, ..pool.window }, ..pool };
    let rows = Pool { activation: Activation::None, ..part([1, width], [1, across]) };
    let rows = b.push(rows, node.inputs)?;
    one(b.push_as(part([height, 1], [down, 1]), &[rows], node.results[0].clone()))
}
