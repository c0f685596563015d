//! What `tf.image.non_max_suppression_padded` computes. Its rules are not those of the raw ops:
//! - It marks a dropped box by zeroing it, so a box with no coordinate above 0 is never selected.
//!   It still suppresses others.
//! - The first box of the first image decides for all whether corners are swapped. A box that is
//!   then still inside out overlaps nothing.
//! - A score threshold of minus infinity lets even that score pass.
//! - An IoU threshold of 0 or less suppresses nothing, but drops all boxes past the first tile.
//! - It adds a little to each union, so the smallest boxes overlap nothing.

use super::kernel::{self, Suppression};
use super::rows;
use crate::ir::build::{
    Arithmetic, Beside, Casts, Formulas, Gathers, Joins, Reductions, Reshapes, Sizes, Slices,
};
use crate::ir::operators::{Binary, Reduction, Unary};
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::Result;

/// What the function adds to the union of two boxes.
const EPSILON: f64 = 1e-8;

/// Indices `[images, slots]` and a count for each image. The fusion has checked the operands.
pub fn padded_nms(b: &mut Builder, operands: [Value; 8]) -> Result<[Value; 2]> {
    let [boxes, scores, slots, iou, floor, is_sorted, is_canonical, tile_size] = operands;

    let above_floor = b.binary(Binary::Greater, scores, floor)?;
    let has_floor = b.with_scalar(Binary::NotEqual, floor, f64::NEG_INFINITY)?;
    let passes = kernel::keep(b, has_floor, above_floor, 1.0)?;
    let highest = b.reduce(Reduction::Max, boxes, &[b.rank(scores)], false)?;
    let visible = b.with_scalar(Binary::Greater, highest, 0.0)?;

    let suppresses = b.with_scalar(Binary::Greater, iou, 0.0)?;
    let iou = kernel::keep(b, suppresses, iou, f64::INFINITY)?;
    let sides = sides(b, boxes, passes, is_canonical)?;
    let areas = b.reduce(Reduction::Prod, sides, &[b.rank(scores)], false)?;
    let overlaps = b.formula([areas, iou], |[areas, iou]| {
        (areas / (areas + EPSILON)).binary(Binary::GreaterEqual, iou)
    })?;
    let eligible = b.formula([passes, visible, overlaps], |[passes, visible, overlaps]| {
        passes.and(visible.or(overlaps))
    })?;
    let competes = b.expand_dims(overlaps, b.rank(scores))?;
    let boxes = kernel::isolate(b, boxes, competes)?;

    let tile_size = b.cast(tile_size, DType::F32)?;
    let reach = b.formula([tile_size, suppresses], |[tile_size, suppresses]| {
        f64::INFINITY.beside(tile_size).when(suppresses, tile_size)
    })?;
    // A box that does not pass has the score 0, and takes up that place in its tile.
    let scores =
        if is_unlimited(b, reach) { scores } else { kernel::keep(b, passes, scores, 0.0)? };
    let operands = [boxes, scores, eligible, visible, slots, iou, is_sorted, reach];
    if b.rank(scores) > 1 {
        return each_image(b, operands);
    }
    let [indices, count] = one_image(b, operands)?;
    Ok([b.expand_dims(indices, 0)?, count])
}

/// Each box's height and width, or 0 where the function takes it to be inside out.
fn sides(b: &mut Builder, boxes: Value, passes: Value, is_canonical: Value) -> Result<Value> {
    let extents = kernel::extents(b, boxes)?;
    let (mut first, mut first_passes) = (extents, passes);
    for _ in 0..b.rank(passes) {
        first = b.index_axis(first, 0, 0)?;
        first_passes = b.index_axis(first_passes, 0, 0)?;
    }
    let backwards = b.with_scalar(Binary::Less, first, 0.0)?;
    let swapped = b.binary(Binary::And, backwards, first_passes)?;
    let sign = kernel::choose(b, swapped, -1.0, 1.0)?;
    let corrected = b.mul(extents, sign)?;
    let extents = b.select(is_canonical, extents, corrected)?;
    b.unary(Unary::Relu, extents)
}

fn is_unlimited(b: &Builder, reach: Value) -> bool {
    b.uniform(reach) == Some(f64::INFINITY)
}

/// How many of the operands of [`one_image`] have an element or a row for each box.
const LISTS: usize = 4;

/// Only the `reach` boxes with the highest scores take part.
fn one_image(b: &mut Builder, operands: [Value; 8]) -> Result<[Value; 2]> {
    let [boxes, scores, mut eligible, visible, slots, iou, is_sorted, reach] = operands;
    let (by_position, by_score) = (kernel::countdown(b, scores)?, kernel::priorities(b, scores)?);
    let (priorities, total) = (b.select(is_sorted, by_position, by_score)?, b.dim(scores, 0)?);
    if !is_unlimited(b, reach) {
        let operands = [eligible, priorities, total, reach];
        eligible = b.formula(operands, |[eligible, priorities, total, reach]| {
            eligible.and((total.cast(DType::F32) - priorities).lt(reach))
        })?;
    }
    let (scores, floor) = (kernel::keep(b, eligible, priorities, 0.0)?, b.scalar(DType::F32, 0.0)?);
    let first = Suppression { boxes, scores, slots, iou, floor };
    let [indices, count] = first.hard(b)?;

    // A selected box that is not visible has taken a slot. Only then does a second run get boxes,
    // because with a slot for each it cannot stop early.
    let shown = b.gather(visible, indices, 0, 0)?;
    let is_done = b.reduce(Reduction::All, shown, &[0], false)?;
    let floor = kernel::choose(b, is_done, f64::INFINITY, 0.0)?;
    let all = Suppression { slots: total, floor, ..first }.hard(b)?;
    let [other_indices, other_count] = first_visible(b, all, visible, slots)?;
    Ok([b.select(is_done, indices, other_indices)?, b.select(is_done, count, other_count)?])
}

/// Of the selected boxes, the first that are visible, padded with zeros, and their count.
fn first_visible(
    b: &mut Builder,
    [indices, count]: [Value; 2],
    visible: Value,
    slots: Value,
) -> Result<[Value; 2]> {
    let total = b.dim(indices, 0)?;
    let (filled, shown) = (kernel::filled(b, total, count)?, b.gather(visible, indices, 0, 0)?);
    let stays = b.binary(Binary::And, filled, shown)?;
    let ones = b.cast(stays, DType::I32)?;
    // The others add 0 to some place, and those past the slots go to one more that is cut off.
    let (places, kept) = (b.cumsum(ones, 0, true, false)?, b.mul(indices, ones)?);
    let places = b.binary(Binary::Minimum, places, slots)?;
    let (places, length) = (b.expand_dims(places, 1)?, b.with_scalar(Binary::Add, slots, 1.0)?);
    let shape = b.pack(&[length], 0)?;
    let gathered = b.scatter_nd(places, kept, shape)?;
    let count = b.reduce(Reduction::Sum, ones, &[0], false)?;
    Ok([b.slice_axis(gathered, 0, 0, Some(-1))?, b.binary(Binary::Minimum, count, slots)?])
}

fn each_image(b: &mut Builder, mut operands: [Value; 8]) -> Result<[Value; 2]> {
    let [_, scores, _, _, slots, ..] = operands;
    let batch_rank = b.rank(scores) - 1;
    let images = b.size_of(scores, 0..batch_rank)?;
    for operand in &mut operands[..LISTS] {
        let inner = (batch_rank..b.rank(*operand)).map(|axis| axis..axis + 1);
        let groups: Vec<_> = std::iter::once(0..batch_rank).chain(inner).collect();
        *operand = b.merge_axes(*operand, &groups)?;
    }
    let tables =
        [rows::zeros(b, DType::I32, &[images, slots])?, rows::zeros(b, DType::I32, &[images])?];
    let [indices, counts] = rows::fill_rows(b, tables, operands, |b, image, mut operands| {
        for operand in &mut operands[..LISTS] {
            *operand = b.gather(*operand, image, 0, 0)?;
        }
        one_image(b, operands)
    })?;
    Ok([indices, b.reshape_to(counts, &b.shape(scores)[..batch_rank])?])
}
