//! What `tf.image.non_max_suppression_padded` computes. Its rules are not those of the raw ops:
//! - It marks a dropped box by zeroing it, so a box with no coordinate above 0 is never selected.
//! - The first box of the first image decides for all whether corners are swapped. A box that is
//!   then still inside out overlaps nothing.
//! - A score threshold of minus infinity lets even that score pass.
//! - An IoU threshold of 0 or less suppresses nothing.

use super::kernel::{self, Suppression};
use super::rows;
use crate::compose::{Arithmetic, Gathers, Reductions, Reshapes, Sizes, Slices};
use crate::diagnostic::Result;
use crate::ir::{Builder, DType, Value};
use crate::operators::{Binary, Reduction, Unary};

/// Indices `[images, slots]` and a count for each image. The fusion has checked the operands.
pub fn padded_nms(b: &mut Builder, operands: [Value; 7]) -> Result<[Value; 2]> {
    let [boxes, scores, slots, iou, floor, is_sorted, is_canonical] = operands;

    let above_floor = b.binary(Binary::Greater, scores, floor)?;
    let has_floor = b.with_scalar(Binary::NotEqual, floor, f64::NEG_INFINITY)?;
    let passes = kernel::keep(b, has_floor, above_floor, 1.0)?;
    let highest = b.reduce(Reduction::Max, boxes, &[b.rank(scores)], false)?;
    let visible = b.with_scalar(Binary::Greater, highest, 0.0)?;
    let eligible = b.binary(Binary::And, passes, visible)?;

    let suppresses = b.with_scalar(Binary::Greater, iou, 0.0)?;
    let iou = kernel::keep(b, suppresses, iou, f64::INFINITY)?;
    let sides = sides(b, boxes, passes, is_canonical)?;
    let boxes = kernel::isolate(b, boxes, sides, iou)?;

    let operands = [boxes, scores, eligible, slots, iou, is_sorted];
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

fn one_image(b: &mut Builder, operands: [Value; 6]) -> Result<[Value; 2]> {
    let [boxes, scores, eligible, slots, iou, is_sorted] = operands;
    let (by_position, by_score) = (kernel::countdown(b, scores)?, kernel::priorities(b, scores)?);
    let priorities = b.select(is_sorted, by_position, by_score)?;
    let (scores, floor) = (kernel::keep(b, eligible, priorities, 0.0)?, b.scalar(DType::F32, 0.0)?);
    Suppression { boxes, scores, slots, iou, floor }.hard(b)
}

fn each_image(b: &mut Builder, mut operands: [Value; 6]) -> Result<[Value; 2]> {
    let [_, scores, _, slots, ..] = operands;
    let batch_rank = b.rank(scores) - 1;
    let images = b.size_of(scores, 0..batch_rank)?;
    for operand in &mut operands[..3] {
        let inner = (batch_rank..b.rank(*operand)).map(|axis| axis..axis + 1);
        let groups: Vec<_> = std::iter::once(0..batch_rank).chain(inner).collect();
        *operand = b.merge_axes(*operand, &groups)?;
    }
    let tables =
        [rows::zeros(b, DType::I32, &[images, slots])?, rows::zeros(b, DType::I32, &[images])?];
    let [indices, counts] = rows::fill_rows(b, tables, operands, |b, image, mut operands| {
        for operand in &mut operands[..3] {
            *operand = b.gather(*operand, image, 0, 0)?;
        }
        one_image(b, operands)
    })?;
    Ok([indices, b.reshape_to(counts, &b.shape(scores)[..batch_rank])?])
}
