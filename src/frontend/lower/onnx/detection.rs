//! Non-maximum suppression: one run of the kernel for each class of each image.

use super::attributes::Attributes;
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::frontend::lower::tensorflow::all_as_tensorflow;
use crate::ir::build::nms::{kernel, rows};
use crate::ir::build::{Arithmetic, Casts, Fills, Formulas, Gathers, Joins, Reshapes, Sizes};
use crate::ir::operators::Where;
use crate::ir::source::Attr;
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::Result;

pub const ENTRIES: &[SourceOp] = &[op("onnx.NonMaxSuppression", suppress)];

fn suppress(b: &mut Builder, args: &Args) -> Result<Value> {
    let [mut boxes, scores] = args.first()?;
    b.shape_of_rank::<3>(boxes, "the boxes")?;
    b.shape_of_rank::<3>(scores, "the scores")?;
    if args.flag("center_point_box", false)? {
        let halves = b.split(boxes, 2, &[2, 2])?;
        let [low, high] = [-0.5, 0.5]
            .map(|side| b.formula([halves[0], halves[1]], |[centre, size]| centre + size * side));
        boxes = b.concat(&[low?, high?], 2)?;
    }
    let most = args.given(2).map_or(Ok(b.int(0)), |most| b.int32_scalar(most))?;
    let [iou, floor] = [(3, 0.0), (4, f32::MIN)].map(|(slot, default)| match args.given(slot) {
        Some(threshold) => b.reshape_to(threshold, &[]),
        None => b.scalar(DType::F32, default.into()),
    });
    let (classes, count, runs) = (b.dim(scores, 1)?, b.dim(scores, 2)?, b.size_of(scores, 0..2)?);
    let slots = b.formula([most, count], |[most, count]| most.min(count).max(0.0))?;
    let tables =
        [rows::zeros(b, DType::I32, &[runs, slots])?, rows::zeros(b, DType::I32, &[runs])?];
    let shared = [boxes, b.merge_leading(scores, 2)?, classes, slots, iou?, floor?];
    let [kept, counts] = rows::fill_rows(
        b,
        tables,
        shared,
        |b, run, [boxes, scores, classes, slots, iou, floor]| {
            let image = b.div(run, classes)?;
            let operands =
                [b.gather(boxes, image, 0, 0)?, b.gather(scores, run, 0, 0)?, slots, iou, floor];
            let found = all_as_tensorflow(
                b,
                "NonMaxSuppressionV4",
                &operands,
                [("pad_to_max_output_size", Attr::Bool(true))],
            )?;
            Ok([found[0], found[1]])
        },
    )?;
    let places = match b.is_number(runs, 1.0) {
        true => b.reshape_to(counts, &[]).and_then(|count| b.iota(count))?,
        false => {
            let is_filled = kernel::filled(b, slots, counts).and_then(|it| b.flatten(it))?;
            b.push(Where, &[is_filled])
                .and_then(|it| b.flatten(it))
                .and_then(|it| b.cast(it, DType::I32))?
        }
    };
    let mut columns = b.unravel(places, &[runs, classes, slots])?;
    columns[2] = b.flatten(kept).and_then(|kept| b.gather(kept, places, 0, 0))?;
    let triples = b.pack(&columns, 1)?;
    b.cast(triples, DType::I64)
}
