//! A cache that a decoder takes apart, updates and stacks again.

use crate::ir::build::{Joins, Reshapes, Slices};
use crate::ir::operators::{Bound, Concat, Cut, DynamicUpdateSlice, Pack, Reshape, Unpack};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Dim, Pending, Value};
use crate::passes::patterns::constant_cuts;
use crate::support::diagnostic::Result;

/// The GPU's kernel takes no more.
const MAX_RANK: usize = 4;

/// ```text
/// PACK(UPDATE(x[0], a, corner), UPDATE(x[1], b, corner), ...)  =>  UPDATE(x, PACK(a, b, ...), corner)
/// ```
/// A join of parts that have been given an axis of size 1 is a PACK too.
pub fn stacked_updates(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (axis, parts): (usize, Vec<Value>) = match (site.op.get(), site.op.get()) {
        (Some(&Pack { axis }), _) => (axis, site.inputs.to_vec()),
        (_, Some(&Concat { axis })) => {
            let flat = [&site.result().dims()[..axis], &site.result().dims()[axis + 1..]].concat();
            let part = |&x: &Value| {
                b.operands_of(x, Reshape)
                    .map(|[part, _]| part)
                    .filter(|&part| b.shape(part) == flat)
            };
            (axis, need!(site.inputs.iter().map(part).collect()))
        }
        _ => return Ok(None),
    };
    let updates: Vec<[Value; 3]> =
        need!(parts.iter().map(|&part| b.operands_of(part, DynamicUpdateSlice)).collect());
    let [_, first, corner] = updates[0];
    require!(
        updates.iter().all(|&[_, update, own]| own == corner && b.shape(update) == b.shape(first))
    );
    let whole = need!(restacked(b, &Vec::from_iter(updates.iter().map(|it| it[0])), axis)?);
    require!(b.fact(whole).dims() == site.result().dims());
    let mut corner = b.size_list(corner)?;
    corner.insert(axis, b.scalar_like(corner[0], 0.0)?);
    let (update, corner) =
        (b.pack(&Vec::from_iter(updates.iter().map(|it| it[1])), axis)?, b.pack(&corner, 0)?);
    one(b.dynamic_update_slice(whole, update, corner))
}

/// The tensor that has these parts on `axis`, if they were taken from it in this order.
fn restacked(b: &mut Builder, parts: &[Value], axis: usize) -> Result<Option<Value>> {
    let first = need!(b.producer(parts[0])).clone();
    if first.op == (Unpack { axis, count: parts.len() }) {
        return Ok((first.outputs == parts).then_some(first.inputs[0]));
    }
    // A part may have been cut with a size of 1, and then squeezed.
    let cuts_of = |&part: &Value| {
        let sliced = b.operands_of(part, Reshape).map_or(part, |[sliced, _]| sliced);
        let node = b.producer(sliced)?;
        let cuts = constant_cuts(b.graph(), node)?.into_iter().zip(b.shape(node.inputs[0]));
        let as_index =
            |(cut, size): (Cut, Dim)| match size.fixed().and_then(|size| cut.stride(size)) {
                Some(it) if it.count == 1 && !size.is(1) => Cut::Index(Bound::Constant(it.start)),
                _ => cut,
            };
        Some((node.inputs[0], Vec::from_iter(cuts.map(as_index))))
    };
    let all: Vec<_> = need!(parts.iter().map(cuts_of).collect());
    let (source, mut cuts) = all[0].clone();
    let kept_before =
        |at: usize| cuts[..at].iter().filter(|cut| !matches!(cut, Cut::Index(_))).count();
    let counts = |&at: &usize| {
        let is_next = |(number, (own, others)): (i64, &(Value, Vec<Cut>))| {
            *own == source
                && others[at] == Cut::Index(Bound::Constant(number))
                && others[..at] == cuts[..at]
                && others[at + 1..] == cuts[at + 1..]
        };
        kept_before(at) == axis
            && b.shape(source)[at].is(parts.len() as i64)
            && (0..).zip(&all).all(is_next)
    };
    let at = need!((0..cuts.len()).find(counts));
    cuts[at] = Cut::WHOLE;
    b.cut(source, cuts).map(Some)
}

/// Merges neighbouring axes that an update covers, until the rank is low enough.
pub fn low_rank_update(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(DynamicUpdateSlice), &[whole, update, corner]) = (site.op.get(), site.inputs) else {
        return Ok(None);
    };
    require!(b.rank(whole) > MAX_RANK);
    let (mut shapes, mut corner) = ([whole, update].map(|x| b.shape(x)), b.size_list(corner)?);
    for axis in (1..corner.len()).rev() {
        let size = shapes[0][axis]
            .fixed()
            .filter(|&size| shapes[1][axis].is(size) && shapes[0][axis - 1].fixed().is_some());
        let Some(size) =
            size.filter(|_| corner.len() > MAX_RANK && shapes[0][axis - 1] == shapes[1][axis - 1])
        else {
            continue;
        };
        shapes.iter_mut().for_each(|shape| {
            shape.remove(axis);
            shape[axis - 1] = shape[axis - 1] * Dim::Fixed(size);
        });
        corner.remove(axis);
    }
    require!(corner.len() <= MAX_RANK);
    let operands =
        [b.reshape_to(whole, &shapes[0])?, b.reshape_to(update, &shapes[1])?, b.pack(&corner, 0)?];
    let written = b.push(DynamicUpdateSlice, &operands)?;
    one(b.reshape_to(written, site.result().dims()))
}
