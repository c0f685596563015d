//! `TFLite_Detection_PostProcess` to the custom operator of that name.
//!
//! The body is a stub that returns four scalar zeros, so the declared shapes of the results mean
//! nothing. The kernel gives boxes, classes, scores and their count.

use super::custom::CustomOp;
use super::signature::{Call, Operand, positive, require};
use super::{Checked, Plan};
use crate::ir::operators::DetectionPostProcess;
use crate::ir::source::Attrs;
use crate::ir::{DType, Dim, Fact, shape_of};

pub const NAME: &str = DetectionPostProcess::NAME;
pub const ARGUMENTS: [&str; 3] = ["encodings", "scores", "anchors"];

pub fn check(call: &Call) -> Checked<Plan> {
    let arguments = call.arguments(ARGUMENTS)?;
    for result in call.results(["boxes", "classes", "scores", "count"])? {
        result.has_type(DType::F32)?;
    }
    let plan = operator(arguments, call.annotation.attrs)?.plan();
    Ok(plan.note("entries past the count may hold any value"))
}

/// Frozen graphs hold the same operator as a node, with the same attributes.
pub fn operator([encodings, scores, anchors]: [Operand; 3], attrs: &Attrs) -> Checked<CustomOp> {
    let size = |name| positive(name, attrs.get(name)?);
    let (max_detections, max_classes_per_detection) =
        (size("max_detections")?, size("max_classes_per_detection")?);
    let slots = i64::from(max_detections) * i64::from(max_classes_per_detection);
    require!(i32::try_from(slots).is_ok(), "{slots} detections are more than the kernel can count");
    let mut op = DetectionPostProcess {
        max_detections,
        max_classes_per_detection,
        num_classes: size("num_classes")?,
        detections_per_class: attrs
            .raw("detections_per_class")
            .map(|_| size("detections_per_class"))
            .transpose()?,
        use_regular_nms: attrs.get_or("use_regular_nms", false)?,
        score_threshold: attrs.get("nms_score_threshold")?,
        iou_threshold: attrs.get("nms_iou_threshold")?,
        scales: [0.0; 4],
    };
    let (iou, classes) = (op.iou_threshold, i64::from(op.num_classes));
    require!(iou > 0.0 && iou <= 1.0, "attribute `nms_iou_threshold` must be in (0, 1], not {iou}");
    for (name, scale) in DetectionPostProcess::SCALE_NAMES.into_iter().zip(&mut op.scales) {
        *scale = attrs.get(name)?;
        require!(scale.abs() > 0.0, "attribute `{name}` must be a divisor, not {scale}");
    }

    let [_, count, coordinates] = encodings.sizes(DType::F32)?;
    encodings.is(DType::F32, &[Dim::Fixed(1), count, coordinates])?;
    let enough = coordinates.fixed().is_none_or(|size| size >= 4);
    require!(enough, "{encodings} must have at least 4 coordinates, not {}", encodings.fact);
    let [_, _, columns] = scores.sizes(DType::F32)?;
    scores.is(DType::F32, &[Dim::Fixed(1), count, columns])?;
    require!(
        columns.fixed().is_none_or(|columns| columns == classes || columns == classes + 1),
        "{scores} must have {classes} classes and at most one background column, not {}",
        scores.fact
    );
    anchors.is(DType::F32, &[count, Dim::Fixed(4)])?;

    let shapes: [&[i64]; 4] = [&[1, slots, 4], &[1, slots], &[1, slots], &[1]];
    let results = shapes.map(|shape| Fact::new(DType::F32, shape_of(shape))).into();
    Ok(CustomOp::known(NAME, op, results))
}
