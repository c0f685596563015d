//! `non_max_suppression_padded_v2` to NON_MAX_SUPPRESSION_V4, in a loop if there is a batch.

use super::signature::{Call, Operand, mismatch, require};
use super::{Argument, Checked, Plan, Probe};
use crate::ir::build::Reshapes;
use crate::ir::{DType, Dim, Fact, Tensor, element_count};

const DEFAULT_TILE_SIZE: i64 = 512;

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
        let [is_sorted, is_canonical, tile_size] = match args[roles.len()..] {
            [.., is_sorted, is_canonical, tile_size] => [is_sorted, is_canonical, tile_size],
            _ => [no, no, b.int(DEFAULT_TILE_SIZE)],
        };
        let operands =
            [args[0], args[1], args[2], args[3], args[4], is_sorted, is_canonical, tile_size];
        let [indices, count] = crate::ir::build::nms::padded_nms(b, operands)?;
        Ok(vec![if is_flat { b.squeeze(indices, &[0])? } else { indices }, count])
    });
    Ok(plan
        .probe(probe(call.args, batch, anchors))
        .note("TensorFlow adds 1e-8 to the union of two boxes, which lowers their IoU a little"))
}

/// The boxes lie in clusters, so that many overlap. All have an area and coordinates above 0, and
/// their scores differ, as with a detector's.
fn probe(given: &[Fact], batch: &[Dim], anchors: Dim) -> Probe {
    const CLUSTERS: i64 = 4;
    /// The body's time grows with the square of this.
    const TILE_SIZE: f64 = 8.0;
    let slots = Operand::argument("", &given[2]).number().map(|slots| slots as i64).into();
    let constants = Vec::from_iter(given.iter().map(|fact| fact.tensor().cloned()));
    let given_sorted = given.len() > 5 && given[given.len() - 3].uniform() != Some(0.0);
    Probe::new([batch, &[anchors, slots]].concat(), 2, move |sizes, draw| {
        let (&slots, shape) = sizes.split_last().unwrap_or((&0, &[]));
        let (count, anchors) = (draw.count(&[shape, &[4]].concat())? / 4, shape[shape.len() - 1]);
        let corners = (0..count).flat_map(|_| {
            let centre = 1.0 + draw.numbers.below(CLUSTERS) as f64;
            [-0.5, -0.5, 0.5, 0.5].map(|side| centre + side + draw.numbers.between(-0.3, 0.3))
        });
        let boxes = Tensor::from_floats(DType::F32, &[shape, &[4]].concat(), corners)?;
        let order =
            |_| if given_sorted { (0..anchors).rev().collect() } else { draw.shuffled(anchors) };
        let scores =
            (0..count / anchors).flat_map(order).map(|rank| (rank as f64 + 0.5) / anchors as f64);
        let scores = Tensor::from_floats(DType::F32, shape, scores)?;
        let scalar = |dtype, value| Tensor::from_floats(dtype, &[], [value]);
        let mut arguments = vec![Argument::Drawn(boxes), Argument::Drawn(scores)];
        for (at, constant) in constants.iter().enumerate().skip(2) {
            arguments.push(Argument::Constant(match (at, constant) {
                (2, _) => scalar(DType::I32, slots as f64)?,
                (5.., _) if at + 1 == constants.len() => scalar(DType::I32, TILE_SIZE)?,
                (_, Some(constant)) => constant.clone(),
                (3, None) => scalar(DType::F32, 0.5)?,
                (4, None) => scalar(DType::F32, 0.2)?,
                (_, None) => scalar(DType::Bool, 1.0)?,
            }));
        }
        Ok(arguments)
    })
}
