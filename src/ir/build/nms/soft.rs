//! Soft NMS, which lowers the scores of overlapping boxes instead of dropping them.
//!
//! The kernel takes equal scores in the order of its heap. It also drops each copy of a selected box,
//! because it relies on that rule to drop the box itself. No operand changes either, so for boxes that
//! could meet one of the two, a loop selects instead. For all others the loop runs no step.

use super::kernel::{self, SELF_OVERLAP, Suppression};
use crate::ir::build::{
    Arithmetic, Fills, Formulas, Gathers, Joins, Loops, Pads, Reductions, Sizes, Slices,
};
use crate::ir::operators::{Binary, Reduction, Unary};
use crate::ir::{Builder, Value};
use crate::support::diagnostic::Result;

/// Of two boxes whose IoU rounds to [`SELF_OVERLAP`], the smaller has at least this share of the
/// other's area.
const COPY_AREA: f64 = 1.0 - 16.0 * f32::EPSILON as f64;

/// The indices and their scores, padded with zeros to one more than the slots, and their count. With
/// a `sigma` of 0 it is hard NMS.
pub fn soft_nms(b: &mut Builder, operands: Suppression, sigma: Value) -> Result<[Value; 3]> {
    let Suppression { boxes, scores, slots, iou, floor } = operands;
    let is_hard = b.with_scalar(Binary::Equal, sigma, 0.0)?;
    // Soft NMS ignores the IoU threshold, but each box must still suppress itself.
    let kernel_iou = kernel::keep(b, is_hard, iou, SELF_OVERLAP)?;
    let isolated = kernel::isolate_flat(b, boxes, kernel_iou)?;
    let [indices, selected, count] =
        Suppression { boxes: isolated, iou: kernel_iou, ..operands }.scored(b, sigma)?;

    let all = Candidates::new(b, boxes, scores, floor)?;
    let is_right = all.suit_the_kernel(b, floor)?;
    let mut found = [b.pad(indices, &[[0, 1]], None)?, b.pad(selected, &[[0, 1]], None)?, count];
    for list in &mut found {
        *list = kernel::keep(b, is_right, *list, 0.0)?;
    }
    let limit = b.formula([slots, is_right], |[slots, is_right]| {
        slots.when(is_right.unary(Unary::Not), 0.0)
    })?;
    let cut = kernel::keep(b, is_hard, iou, f64::INFINITY)?;
    let decay = b.formula([sigma], |[sigma]| {
        (-0.5 / sigma.max(f64::from(f32::MIN_POSITIVE))).when(sigma.gt(0.0), 0.0)
    })?;
    let [indices, selected, count] = all.select(b, found, [limit, floor, cut, decay])?;
    // It changes nothing, and shows how long the lists can get.
    Ok([indices, selected, b.binary(Binary::Minimum, count, slots)?])
}

/// The boxes, and two more that are never selected, so that no list is empty.
struct Candidates {
    /// The lesser and the greater corner, `[n, 2]`.
    low: Value,
    high: Value,
    areas: Value,
    /// Minus infinity for those that are not above the floor.
    scores: Value,
}

impl Candidates {
    fn new(b: &mut Builder, boxes: Value, scores: Value, floor: Value) -> Result<Self> {
        let eligible = b.binary(Binary::Greater, scores, floor)?;
        let scores = kernel::keep(b, eligible, scores, f64::NEG_INFINITY)?;
        let never = b.scalar_like(scores, f64::NEG_INFINITY)?;
        let scores = b.pad(scores, &[[0, 2]], Some(never))?;
        let boxes = b.pad(boxes, &[[0, 2], [0, 0]], None)?;
        let corners = b.split(boxes, 1, &[2, 2])?;
        let low = b.binary(Binary::Minimum, corners[0], corners[1])?;
        let high = b.binary(Binary::Maximum, corners[0], corners[1])?;
        let sides = b.sub(high, low)?;
        Ok(Self { low, high, areas: b.reduce(Reduction::Prod, sides, &[1], false)?, scores })
    }

    /// Whether no two have the same score or nearly the same area, as copies would.
    fn suit_the_kernel(&self, b: &mut Builder, floor: Value) -> Result<Value> {
        let areas = b.formula([self.areas, self.scores, floor], |[areas, scores, floor]| {
            areas.when(scores.gt(floor).and(areas.gt(0.0)), 0.0)
        })?;
        let ([higher, lower], [larger, smaller]) =
            (sorted_neighbours(b, self.scores)?, sorted_neighbours(b, areas)?);
        let operands = [higher, lower, larger, smaller, floor];
        let clashes = b.formula(operands, |[higher, lower, larger, smaller, floor]| {
            higher.eq(lower).and(lower.gt(floor)).or(smaller.gt(larger * COPY_AREA))
        })?;
        let has_clash = b.reduce(Reduction::Any, clashes, &[0], false)?;
        b.unary(Unary::Not, has_clash)
    }

    /// Adds one box to `found` in each step. Its limits are the count, the score that a box must
    /// exceed, the IoU that drops one, and the factor of the squared IoU in the exponent.
    fn select(&self, b: &mut Builder, found: [Value; 3], limits: [Value; 4]) -> Result<[Value; 3]> {
        let length = b.dim(found[0], 0)?;
        let (slots, count) = (b.iota(length)?, b.dim(self.scores, 0)?);
        let fixed = [self.low, self.high, self.areas, slots, b.iota(count)?];
        let start = [&found[..], &[self.scores; 2], &limits, &fixed].concat();
        let goes_on = |b: &mut Builder, state: &[Value]| {
            let [_, _, count, ranks, _, limit, floor] = first(state);
            let best = b.reduce(Reduction::Max, ranks, &[0], false)?;
            b.formula([count, limit, best, floor], |[count, limit, best, floor]| {
                count.lt(limit).and(best.gt(floor))
            })
        };
        Ok(first(&b.while_loop(&start, goes_on, step)?))
    }
}

/// TensorFlow lowers a score only once its box leads the queue. A negative one rises by that, and so
/// keeps the lead. A box therefore ranks by the least score that it has had.
fn step(b: &mut Builder, state: &[Value]) -> Result<Vec<Value>> {
    let [indices, selected, count, ranks, scores, _, _, cut, decay] = first(state);
    let [low, high, areas, slots, numbers] = first(&state[9..]);
    let one = b.int(1);
    let [_, best] = b.top_k(ranks, one)?;
    let [score, own_low, own_high, area] =
        [scores, low, high, areas].map(|list| b.gather(list, best, 0, 0));
    let sides = b.formula([low, high, own_low?, own_high?], |[low, high, own_low, own_high]| {
        (high.min(own_high) - low.max(own_low)).max(0.0)
    })?;
    let common = b.reduce(Reduction::Prod, sides, &[1], false)?;
    let iou = b.formula([common, areas, area?], |[common, areas, area]| {
        common / (areas + area - common).max(f64::from(f32::MIN_POSITIVE))
    })?;
    let scores =
        b.formula([scores, decay, iou], |[scores, decay, iou]| scores * (decay * iou * iou).exp())?;
    let stays = b.formula([numbers, best, iou, cut], |[numbers, best, iou, cut]| {
        numbers.ne(best).and(iou.lt(cut))
    })?;
    let ranks = b.binary(Binary::Minimum, ranks, scores)?;
    let is_next = b.binary(Binary::Equal, slots, count)?;
    let changed = [
        b.select(is_next, best, indices)?,
        b.select(is_next, score?, selected)?,
        b.add(count, one)?,
        kernel::keep(b, stays, ranks, f64::NEG_INFINITY)?,
        // Minus infinity times a weight of 0 would be NaN.
        b.with_scalar(Binary::Maximum, scores, f32::MIN.into())?,
    ];
    Ok([&changed, &state[changed.len()..]].concat())
}

/// Each element of the sorted list but the least, and the next smaller one.
fn sorted_neighbours(b: &mut Builder, list: Value) -> Result<[Value; 2]> {
    let count = b.dim(list, 0)?;
    let [sorted, _] = b.top_k(list, count)?;
    Ok([b.slice_axis(sorted, 0, 0, Some(-1))?, b.slice_axis(sorted, 0, 1, None)?])
}

fn first<const N: usize>(values: &[Value]) -> [Value; N] {
    std::array::from_fn(|at| values[at])
}
