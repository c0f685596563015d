//! NonMaxSuppression to NonMaxSuppressionV5. Each version adds operands to the one before.

use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::build::nms::kernel;
use crate::ir::build::nms::kernel::Suppression;
use crate::ir::build::nms::soft_nms;
use crate::ir::build::{Arithmetic, Casts, Fills, Gathers, Pads, Sizes};
use crate::ir::operators::Binary;
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::{Result, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("NonMaxSuppression", |b, args| {
        let [boxes, scores, slots] = args.operands()?;
        let iou = b.scalar(DType::F32, args.attrs.get_or("iou_threshold", 0.5f32)?.into())?;
        without_floor(b, [boxes, scores, slots, iou])
    }),
    op("NonMaxSuppressionV2", |b, args| without_floor(b, args.operands()?)),
    op("NonMaxSuppressionV3", |b, args| Ok(Raw::new(b, args.operands()?, false)?.hard(b)?[0])),
    multi("NonMaxSuppressionV4", |b, args| {
        Ok(Raw::new(b, args.operands()?, is_padded(args)?)?.hard(b)?.into())
    })
    .outputs(&["selected_indices", "valid_outputs"]),
    multi("NonMaxSuppressionV5", with_scores).outputs(&[
        "selected_indices",
        "selected_scores",
        "valid_outputs",
    ]),
];

fn is_padded(args: &Args) -> Result<bool> {
    args.attrs.get_or("pad_to_max_output_size", false)
}

fn without_floor(b: &mut Builder, [boxes, scores, slots, iou]: [Value; 4]) -> Result<Value> {
    let floor = b.scalar(DType::F32, f32::MIN.into())?;
    Ok(Raw::new(b, [boxes, scores, slots, iou, floor], false)?.hard(b)?[0])
}

fn with_scores(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [boxes, scores, slots, iou, floor, sigma] = args.operands()?;
    let raw = Raw::new(b, [boxes, scores, slots, iou, floor], is_padded(args)?)?;
    let (sigma, []) = kernel::float(b, sigma, "soft_nms_sigma")?;
    let [indices, selected, count] = match b.uniform(sigma) {
        Some(0.0) => {
            let [indices, count] = raw.hard(b)?;
            [indices, raw.scores_at(b, indices, count)?, count]
        }
        known => {
            let fits = known.is_none_or(|sigma| sigma > 0.0);
            ensure!(fits, InvalidModel, "soft_nms_sigma must be at least 0");
            raw.soft(b, sigma)?
        }
    };
    Ok(vec![indices, b.cast(selected, b.dtype(scores))?, count])
}

struct Raw {
    operands: Suppression,
    padded: bool,
}

impl Raw {
    fn new(b: &mut Builder, operands: [Value; 5], padded: bool) -> Result<Self> {
        let [boxes, scores, slots, iou, floor] = operands;
        let (boxes, [count, corners]) = kernel::float(b, boxes, "boxes")?;
        let (scores, [scored]) = kernel::float(b, scores, "scores")?;
        ensure!(
            corners.fixed().is_none_or(|size| size == 4) && count.may_equal(scored),
            InvalidModel,
            "boxes and scores must have shapes [n,4] and [n], not {} and {}",
            b.fact(boxes),
            b.fact(scores)
        );
        let mut slots = kernel::size(b, slots, "max_output_size", 0)?;
        if !padded {
            // Models say "no limit" with a huge number, which the kernel would allocate.
            let count = b.dim(scores, 0)?;
            slots = b.binary(Binary::Minimum, slots, count)?;
        }
        let iou = kernel::exclusive_iou(b, iou)?;
        let (floor, []) = kernel::float(b, floor, "score_threshold")?;
        Ok(Self { operands: Suppression { boxes, scores, slots, iou, floor }, padded })
    }

    fn hard(&self, b: &mut Builder) -> Result<[Value; 2]> {
        let Suppression { boxes, scores, iou, floor, .. } = self.operands;
        let eligible = b.binary(Binary::Greater, scores, floor)?;
        let priorities = kernel::priorities(b, scores)?;
        let scores = kernel::keep(b, eligible, priorities, 0.0)?;
        let (boxes, floor) = (kernel::isolate_flat(b, boxes, iou)?, b.scalar(DType::F32, 0.0)?);
        let [indices, count] = Suppression { boxes, scores, floor, ..self.operands }.hard(b)?;
        Ok([self.cut(b, indices, count)?, count])
    }

    fn soft(&self, b: &mut Builder, sigma: Value) -> Result<[Value; 3]> {
        let [indices, scores, count] = soft_nms(b, self.operands, sigma)?;
        let kept = b.iota(if self.padded { self.operands.slots } else { count })?;
        Ok([b.gather(indices, kept, 0, 0)?, b.gather(scores, kept, 0, 0)?, count])
    }

    fn scores_at(&self, b: &mut Builder, indices: Value, count: Value) -> Result<Value> {
        // The extra score gives the padding an element to point at, even if there are no boxes.
        let scores = b.pad(self.operands.scores, &[[0, 1]], None)?;
        let selected = b.gather(scores, indices, 0, 0)?;
        if !self.padded {
            return Ok(selected);
        }
        let filled = kernel::filled(b, self.operands.slots, count)?;
        kernel::keep(b, filled, selected, 0.0)
    }

    fn cut(&self, b: &mut Builder, list: Value, count: Value) -> Result<Value> {
        if self.padded {
            return Ok(list);
        }
        // LiteRT's Python API cannot read an empty result of SLICE, but can one of GATHER.
        let positions = b.iota(count)?;
        b.gather(list, positions, 0, 0)
    }
}
