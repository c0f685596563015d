//! `non_max_suppression_padded_v2` to NON_MAX_SUPPRESSION_V4, in a loop if there is a batch.

use super::signature::{Call, Operand, mismatch, require};
use super::{Checked, Plan};
use crate::compose::Reshapes;
use crate::ir::{DType, Dim, element_count};

/// The arguments after the first five, by the count of all.
fn trailing_arguments(count: usize) -> Option<&'static [(&'static str, DType)]> {
    const ALL: &[(&str, DType)] = &[
        ("pad_to_max_output_size", DType::Bool),
        ("sorted_input", DType::Bool),
        ("canonicalized_coordinates", DType::Bool),
        ("tile_size", DType::I32),
    ];
    match count {
        5 => Some(&[]),
        8 => Some(&ALL[1..]),
        9 => Some(ALL),
        _ => None,
    }
}

pub fn check(call: &Call) -> Checked<Plan> {
    let found = call.args.len();
    let trailing = trailing_arguments(found)
        .ok_or_else(|| mismatch!("needs 5, 8 or 9 arguments, not {found}"))?;
    let roles = ["boxes", "scores", "max_output_size", "iou_threshold", "score_threshold"];
    let [boxes, scores, slots, iou, floor] = call.leading_arguments(roles)?;
    let [indices, count] = call.results(["indices", "count"])?;

    let shape = boxes.dims_from(DType::F32, 2)?;
    let (batch, anchors) = (&shape[..shape.len() - 2], shape[shape.len() - 2]);
    boxes.is(DType::F32, &[batch, &[anchors, Dim::Fixed(4)]].concat())?;
    scores.is(DType::F32, &[batch, &[anchors]].concat())?;
    require!(!anchors.is(0), "{boxes} must hold at least one box, not {}", boxes.fact);
    slots.is(DType::I32, &[])?;
    iou.is(DType::F32, &[])?;
    floor.is(DType::F32, &[])?;
    slots.if_constant("at least 0", |slots| slots >= 0.0)?;
    // At 0 the function keeps its first tile whole and drops the rest.
    iou.if_constant("above 0", |iou| iou > 0.0)?;
    for (&(role, dtype), fact) in trailing.iter().zip(&call.args[roles.len()..]) {
        let argument = Operand::argument(role, fact);
        argument.is(dtype, &[])?;
        if role == "pad_to_max_output_size" {
            argument.if_constant("true", |pads| pads != 0.0)?;
        }
    }

    // TensorFlow's function gives [1, slots] for one image. Other exporters leave out the 1.
    let is_flat = batch.is_empty() && indices.fact.rank() == Some(1);
    let shape = [element_count(batch), slots.number().map(|slots| slots as i64).into()];
    indices.may_be(DType::I32, &shape[usize::from(is_flat)..])?;
    count.may_be(DType::I32, batch)?;

    let plan = Plan::new("NON_MAX_SUPPRESSION_V4", move |b, args| {
        let no = b.scalar(DType::Bool, 0.0)?;
        let [is_sorted, is_canonical] = match args[roles.len()..] {
            [.., is_sorted, is_canonical, _tile_size] => [is_sorted, is_canonical],
            _ => [no, no],
        };
        let operands = [args[0], args[1], args[2], args[3], args[4], is_sorted, is_canonical];
        let [indices, count] = crate::compose::nms::padded_nms(b, operands)?;
        Ok(vec![if is_flat { b.squeeze(indices, &[0])? } else { indices }, count])
    })
    .note("TensorFlow adds 1e-8 to the union of two boxes, and the kernel does not")
    .note("a box with no coordinate above 0 is dropped, but does not suppress as in TensorFlow");
    Ok(match iou.number() {
        Some(_) => plan,
        None => plan.note("at an IoU threshold of 0, TensorFlow keeps at most `tile_size` boxes"),
    })
}
