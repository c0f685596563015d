//! `TFLite_Detection_PostProcess` to the custom operator of that name.
//!
//! The body is a stub that returns four scalar zeros, so the declared shapes of the results mean
//! nothing. The kernel gives boxes, classes, scores and their count.

use super::custom::CustomOp;
use super::flexbuffer::{Flex, Map, encode};
use super::signature::{Call, Operand, positive, require};
use super::{Checked, Kernel, Plan};
use crate::ir::source::Attrs;
use crate::ir::{DType, Dim, Fact, shape_of};

pub const NAME: &str = "TFLite_Detection_PostProcess";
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
    let mut options = Map::new();
    let mut size = |name| -> Checked<i64> {
        let size = positive(name, attrs.get(name)?)?.into();
        options.insert(name, Flex::Int(size));
        Ok(size)
    };
    let slots = size("max_detections")? * size("max_classes_per_detection")?;
    require!(i32::try_from(slots).is_ok(), "{slots} detections are more than the kernel can count");
    let classes = size("num_classes")?;
    if attrs.raw("detections_per_class").is_some() {
        size("detections_per_class")?;
    }
    options.insert("use_regular_nms", Flex::Bool(attrs.get_or("use_regular_nms", false)?));
    options.insert("nms_score_threshold", Flex::Float(attrs.get("nms_score_threshold")?));
    let iou: f32 = attrs.get("nms_iou_threshold")?;
    require!(iou > 0.0 && iou <= 1.0, "attribute `nms_iou_threshold` must be in (0, 1], not {iou}");
    options.insert("nms_iou_threshold", Flex::Float(iou));
    for name in ["y_scale", "x_scale", "h_scale", "w_scale"] {
        let scale: f32 = attrs.get(name)?;
        require!(scale.abs() > 0.0, "attribute `{name}` must be a divisor, not {scale}");
        options.insert(name, Flex::Float(scale));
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
    Ok(CustomOp::new(NAME, Kernel::Stock, encode(&options), results))
}
