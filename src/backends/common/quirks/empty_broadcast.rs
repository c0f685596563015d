//! BROADCAST_TO of TensorFlow Lite 2.14 crashes if it stretches one axis to size 0 and also stretches
//! a later one: it writes the first row before it looks at the count. TILE does not.

use crate::ir::build::{Arithmetic, Joins, Reshapes, Sizes, Slices};
use crate::ir::operators::{Binary, BroadcastTo, Tile};
use crate::ir::rule::{one, require};
use crate::ir::{Builder, Dim, Pending, Value};
use crate::support::diagnostic::Result;

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(BroadcastTo), &[x, sizes]) = (node.op.get(), node.inputs) else { return Ok(None) };
    let to = node.results[0].dims();
    let from = [vec![Dim::Fixed(1); to.len().saturating_sub(b.rank(x))], b.shape(x)].concat();
    let may_stretch = |axis: usize| from[axis] != to[axis] && from[axis].may_equal(Dim::Fixed(1));
    let stretched = Vec::from_iter((0..to.len()).filter(|&axis| may_stretch(axis)));
    require!(stretched.iter().rev().skip(1).any(|&axis| to[axis].fixed().is_none()));

    let x = b.with_leading_ones(x, to.len())?;
    let mut counts = vec![b.int(1); to.len()];
    for axis in stretched {
        let (size, wanted) = (b.dim(x, axis)?, b.index_axis(sizes, 0, axis as i64)?);
        let is_single = b.with_scalar(Binary::Equal, size, 1.0)?;
        counts[axis] = b.select(is_single, wanted, counts[axis])?;
    }
    let counts = b.pack(&counts, 0)?;
    one(b.push_as(Tile, &[x, counts], node.results[0].clone()))
}
