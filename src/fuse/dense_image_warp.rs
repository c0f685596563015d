//! `addons:DenseImageWarp` to the custom operator `DenseImageWarp`, which has no options.

use super::custom::CustomOp;
use super::signature::{Call, require};
use super::{Argument, Checked, Plan, Probe};
use crate::ir::operators::DenseImageWarp;
use crate::ir::{DType, Dim, Fact};

pub fn check(call: &Call) -> Checked<Plan> {
    let [image, flow] = call.arguments(["image", "flow"])?;
    let [warped] = call.results(["warped"])?;
    let shape @ [batch, height, width, _] = image.sizes(DType::F32)?;
    let large_enough = [height, width].iter().all(|side| side.fixed().is_none_or(|size| size >= 2));
    require!(large_enough, "{image} must be at least 2 high and 2 wide, not {}", image.fact);
    flow.is(DType::F32, &[batch, height, width, Dim::Fixed(2)])?;
    warped.may_be(DType::F32, &shape)?;
    Ok(CustomOp::known("DenseImageWarp", DenseImageWarp, vec![Fact::new(DType::F32, shape)])
        .plan()
        .probe(Probe::new(shape, 1, |sizes, draw| {
            // An extreme flow mostly leaves the image.
            let flow =
                draw.reals(&[sizes[0], sizes[1], sizes[2], 2], sizes[1].max(sizes[2]) as f64)?;
            Ok(vec![Argument::Drawn(draw.reals(sizes, 100.0)?), Argument::Drawn(flow)])
        })))
}
