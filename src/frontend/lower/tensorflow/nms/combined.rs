//! CombinedNonMaxSuppression: one run of the kernel for each class of each image, then the best
//! detections of each image across its classes.

use crate::frontend::lower::source_op::{Args, SourceOp, multi};
use crate::ir::build::nms::kernel;
use crate::ir::build::nms::kernel::Suppression;
use crate::ir::build::nms::rows;
use crate::ir::build::{
    Arithmetic, Casts, Gathers, Joins, Pads, Reductions, Reshapes, Sizes, Transposes,
};
use crate::ir::operators::{Binary, Reduction};
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::{Result, ensure};

pub const ENTRIES: &[SourceOp] = &[multi("CombinedNonMaxSuppression", combined)
    .outputs(&["nmsed_boxes", "nmsed_scores", "nmsed_classes", "valid_detections"])
    .note("Equal scores may be taken in another order; TensorFlow defines none.")];

/// The score and class of a slot that its class left empty. TensorFlow sorts such slots with the
/// rest, so they appear in its results ahead of any detection that scores lower.
const VACANT: f64 = -1.0;

/// Checked operands. The sizes are int32 scalars.
struct Head {
    /// `[images, anchors, box_sets, 4]`
    boxes: Value,
    /// `[images, anchors, classes]`
    scores: Value,
    images: Value,
    anchors: Value,
    classes: Value,
    /// 1 if the classes share their boxes, and otherwise the number of classes.
    box_sets: Value,
}

/// Every class's slots side by side: `[images, classes * slots]`.
struct Candidates {
    anchors: Value,
    scores: Value,
    occupied: Value,
    /// Occupied slots of each image.
    counts: Value,
    slots: Value,
}

fn combined(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [boxes, scores, per_class, total, iou, floor] = args.operands()?;
    let head = Head::new(b, boxes, scores)?;
    let per_class = kernel::size(b, per_class, "max_output_size_per_class", 1)?;
    let mut total = kernel::size(b, total, "max_total_size", 1)?;
    if args.attrs.get_or("pad_per_class", false)? {
        // Capping first keeps the product from overflowing when a huge limit means "none".
        let capped = b.binary(Binary::Minimum, per_class, total)?;
        let most = b.mul(capped, head.classes)?;
        total = b.binary(Binary::Minimum, total, most)?;
    }
    let iou = kernel::exclusive_iou(b, iou)?;
    let (floor, []) = kernel::float(b, floor, "score_threshold")?;

    let real_anchors = b.dim(scores, 1)?;
    let candidates = head.suppress(b, [per_class, iou, floor], real_anchors)?;
    let mut results = head.best(b, &candidates, total)?;
    if args.attrs.get_or("clip_boxes", true)? {
        let capped = b.with_scalar(Binary::Minimum, results[0], 1.0)?;
        results[0] = b.with_scalar(Binary::Maximum, capped, 0.0)?;
    }
    Ok(results.into())
}

impl Head {
    fn new(b: &mut Builder, boxes: Value, scores: Value) -> Result<Self> {
        let (mut boxes, [images, anchors, box_sets, corners]) = kernel::float(b, boxes, "boxes")?;
        let (mut scores, [scored_images, scored, classes]) = kernel::float(b, scores, "scores")?;
        let fits = images.may_equal(scored_images)
            && anchors.may_equal(scored)
            && (box_sets.is(1) || box_sets.may_equal(classes))
            && corners.fixed().is_none_or(|size| size == 4);
        ensure!(
            fits,
            InvalidModel,
            "boxes and scores must have shapes [b,n,1 or c,4] and [b,n,c], not {} and {}",
            b.fact(boxes),
            b.fact(scores)
        );
        ensure!(!classes.is(0), UnsupportedUse, "there must be at least one class");
        if scored.fixed().is_none_or(|count| count == 0) {
            // GATHER fails on an empty tensor, so add an anchor that is never selected.
            let never = b.scalar(DType::F32, f64::NEG_INFINITY)?;
            boxes = b.pad(boxes, &[[0, 0], [0, 1], [0, 0], [0, 0]], None)?;
            scores = b.pad(scores, &[[0, 0], [0, 1], [0, 0]], Some(never))?;
        }
        let (images, anchors, classes) = (b.dim(scores, 0)?, b.dim(scores, 1)?, b.dim(scores, 2)?);
        Ok(Self { boxes, scores, images, anchors, classes, box_sets: b.dim(boxes, 2)? })
    }

    fn suppress(
        &self,
        b: &mut Builder,
        [per_class, iou, floor]: [Value; 3],
        real_anchors: Value,
    ) -> Result<Candidates> {
        let slots = b.binary(Binary::Minimum, per_class, self.anchors)?;
        let score_rows = b.mul(self.images, self.classes)?;
        let scores = b.transpose(self.scores, &[0, 2, 1])?;
        let scores = b.merge_axes(scores, &[0..2, 2..3])?;
        let boxes = b.transpose(self.boxes, &[0, 2, 1, 3])?;
        let boxes = b.merge_axes(boxes, &[0..2, 2..3, 3..4])?;
        let boxes = kernel::isolate_flat(b, boxes, iou)?;
        let sharing = b.div(self.classes, self.box_sets)?;

        let tables = [
            rows::zeros(b, DType::I32, &[score_rows, slots])?,
            rows::zeros(b, DType::F32, &[score_rows, slots])?,
            rows::zeros(b, DType::I32, &[score_rows])?,
        ];
        let shared = [boxes, scores, sharing, slots, iou, floor];
        let [anchors, scores, counts] = rows::fill_rows(b, tables, shared, |b, row, shared| {
            let [boxes, scores, sharing, slots, iou, floor] = shared;
            let box_row = b.div(row, sharing)?;
            let (boxes, scores) = (b.gather(boxes, box_row, 0, 0)?, b.gather(scores, row, 0, 0)?);
            let sigma = b.scalar(DType::F32, 0.0)?;
            Suppression { boxes, scores, slots, iou, floor }.scored(b, sigma)
        })?;

        let occupied = kernel::filled(b, slots, counts)?;
        let is_real_slot = kernel::filled(b, slots, real_anchors)?;
        let vacant = kernel::choose(b, is_real_slot, VACANT, f64::NEG_INFINITY)?;
        let scores = b.select(occupied, scores, vacant)?;
        let sizes = [self.images, b.mul(self.classes, slots)?];
        let (by_image, by_class) = (b.pack(&sizes, 0)?, b.pack(&[self.images, self.classes], 0)?);
        let counts = b.reshape(counts, by_class)?;
        Ok(Candidates {
            anchors: b.reshape(anchors, by_image)?,
            scores: b.reshape(scores, by_image)?,
            occupied: b.reshape(occupied, by_image)?,
            counts: b.reduce(Reduction::Sum, counts, &[1], false)?,
            slots,
        })
    }

    /// The op's four results, with `total` slots for each image.
    fn best(&self, b: &mut Builder, candidates: &Candidates, total: Value) -> Result<[Value; 4]> {
        let available = b.dim(candidates.scores, 1)?;
        let taken = b.binary(Binary::Minimum, total, available)?;
        let [_, places] = b.top_k(candidates.scores, taken)?;
        let missing = b.sub(total, taken)?;
        let padding = rows::zeros(b, DType::I32, &[self.images, missing])?;
        let places = b.concat(&[places, padding], 1)?;
        let counts = b.binary(Binary::Minimum, candidates.counts, total)?;
        let valid = kernel::filled(b, total, counts)?;
        let occupied = b.gather(candidates.occupied, places, 1, 1)?;

        let classes = b.div(places, candidates.slots)?;
        let anchors = b.gather(candidates.anchors, places, 1, 1)?;
        let boxes = self.boxes_at(b, anchors, classes)?;
        let has_box = b.binary(Binary::And, valid, occupied)?;
        let has_box = b.expand_dims(has_box, 2)?;
        let scores = b.gather(candidates.scores, places, 1, 1)?;
        let classes = b.cast(classes, DType::F32)?;
        let classes = kernel::keep(b, occupied, classes, VACANT)?;
        Ok([
            kernel::keep(b, has_box, boxes, 0.0)?,
            kernel::keep(b, valid, scores, 0.0)?,
            kernel::keep(b, valid, classes, 0.0)?,
            counts,
        ])
    }

    fn boxes_at(&self, b: &mut Builder, anchors: Value, classes: Value) -> Result<Value> {
        let mut places = anchors;
        if b.uniform(self.box_sets) != Some(1.0) {
            let first = b.mul(anchors, self.box_sets)?;
            let set = b.binary(Binary::FloorMod, classes, self.box_sets)?;
            places = b.add(first, set)?;
        }
        let boxes = b.merge_axes(self.boxes, &[0..1, 1..3, 3..4])?;
        b.gather(boxes, places, 1, 1)
    }
}
