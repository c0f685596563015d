//! Other forms of the nodes that Vela would leave to the CPU.

use super::operators::{MEAN_AXIS_LIMIT, gap};
use crate::backends::common::site::Site;
use crate::backends::common::substitute;
use crate::backends::micro;
use crate::ir::build::{Joins, Reductions, Reshapes, Slices};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Bits, Builder, DType, Pending, Rewrite, Value, fixed_dims, shape_of};
use crate::support::diagnostic::Result;

/// A longer axis is not reversed slice by slice.
const MAX_SLICES: i64 = 1 << 10;

const SUBSTITUTES: &[Rewrite] =
    &[broadcast_by_tiling, reverse_by_slices, mean_of_rows, substitute::blocks];

/// Gets a node onto the NPU if there is a way, and else makes sure that Micro runs it.
pub fn improve(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let site = Site::pending(b, node);
    let is_real = site.x.iter().any(|x| x.dtype == DType::F32);
    require!(!is_real || gap(&site, Bits::Eight).is_some());
    let found = if is_real && site.has_fixed_shapes() {
        substitute::first_of(SUBSTITUTES, b, node)?
    } else {
        None
    };
    found.map_or_else(|| micro::replace(b, node), |values| Ok(Some(values)))
}

fn broadcast_by_tiling(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == BroadcastTo);
    let shape = need!(fixed_dims(node.results[0].dims()));
    let x = b.with_leading_ones(node.inputs[BroadcastTo::INPUT], shape.len())?;
    let counts = shape.iter().zip(b.shape(x)).map(|(&size, dim)| if dim.is(1) { size } else { 1 });
    let counts = b.int_vector(&Vec::from_iter(counts));
    one(b.push(Tile, &[x, counts]))
}

fn reverse_by_slices(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Reverse), &[x, axis]) = (node.op.get(), node.inputs) else { return Ok(None) };
    let axis = need!(single_axis(b.fact(x), b.fact(axis))?);
    let size = need!(b.shape(x)[axis].fixed().filter(|size| (1..=MAX_SLICES).contains(size)));
    let slices = (0..size)
        .rev()
        .map(|at| b.slice_axis(x, axis, at, Some(at + 1)))
        .collect::<Result<Vec<_>>>()?;
    one(b.concat_in_groups(slices, axis))
}

/// A mean over neighbouring axes is one over the width of an image. Of other axes, or of too many
/// elements, it takes the last that fit, and the rest is offered again.
fn mean_of_rows(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Reduce { kind: Reduction::Mean, .. }), &[x, axes]) = (node.op.get(), node.inputs)
    else {
        return Ok(None);
    };
    let shape = need!(fixed_dims(&b.shape(x)));
    let mut axes = resolve_axes(&need!(b.ints(axes)), shape.len())?;
    axes.retain(|&axis| shape[axis] > 1);
    let Some(&last) = axes.iter().max() else {
        return one(b.reshape_to(x, node.results[0].dims()));
    };
    let apart = (0..last).rfind(|&axis| shape[axis] != 1 && !axes.contains(&axis));
    let first = apart.map_or(0, |axis| axis + 1);
    let [rows, count, channels]: [i64; 3] =
        [&shape[..first], &shape[first..=last], &shape[last + 1..]].map(|x| x.iter().product());
    let width = need!((2..MEAN_AXIS_LIMIT).rfind(|width| count % width == 0));
    let image = b.reshape_to(x, &shape_of(&[1, rows * count / width, width, channels]))?;
    let mut means = b.reduce(Reduction::Mean, image, &[2], true)?;
    axes.retain(|&axis| axis < first);
    axes.extend((count > width).then_some(first));
    if !axes.is_empty() {
        let rest = [&shape[..first], &[count / width, channels]].concat();
        means = b.reshape_to(means, &shape_of(&rest))?;
        means = b.reduce(Reduction::Mean, means, &axes, true)?;
    }
    one(b.reshape_to(means, node.results[0].dims()))
}
