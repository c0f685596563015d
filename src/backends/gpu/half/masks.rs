//! A mask such as -1e9 is infinite in float16, which gives NaN where it meets 0 or fills a row.
//!
//! The operand of a softmax is taken apart into `scores + unit * mask`, where both parts are small.
//! A softmax ignores a shift of its row, so the row's best mask becomes 0. The others then need only
//! be low enough to leave no weight.

use super::range::{LARGEST, LEAST};
use crate::ir::build::{Arithmetic, Fills, Formulas, Reductions, Reshapes};
use crate::ir::operators::{
    Activation, Binary, BroadcastTo, Normalize, Pairwise, Reduction, Reshape, Select, StridedSlice,
    Tile, Transpose, Unary,
};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, DType, Node, Pending, Value};
use crate::support::diagnostic::Result;

/// How many nodes may stand between a mask's constant and the softmax.
const MAX_DEPTH: u32 = 8;

/// Float32 loses ordinary scores whole when it adds them to this much.
const ABSORBING: f64 = (1 << 27) as f64;

/// A constant that is far larger than the unit counts as this many units.
const MAX_UNITS: f64 = 64.0;

const STEP: f64 = 1.0 / LEAST;

pub fn softmax(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Normalize::Softmax);
    let x = node.inputs[Normalize::INPUT];
    let unit = need!(least_large(b, x, MAX_DEPTH).filter(|_| b.dtype(x) == DType::F32));
    let [scores, mask] = take_apart(b, x, unit, MAX_DEPTH)?;
    let mask = b.with_leading_ones(mask, b.rank(x))?;
    let logits = b.formula([scores, mask], |[scores, mask]| {
        let best = mask.apply(|b, mask| b.reduce(Reduction::Max, mask, &[b.rank(mask) - 1], true));
        let penalty = ((mask - best).max(-2.0) * (unit / STEP).min(STEP)).max(-2.0) * STEP;
        let counts = best.abs().lt((ABSORBING / unit).clamp(16.0 * LEAST, LARGEST));
        scores * counts.cast(DType::F32) + penalty
    })?;
    let logits = b.broadcast_like(logits, x)?;
    node.pass_on(b, node.op.clone(), &[logits], node.results.to_vec()).map(Some)
}

/// The places of the operands that a node is linear in, one at a time.
fn linear_slots(node: &Node) -> &'static [usize] {
    let op = &node.op;
    match op.get() {
        Some(Pairwise(Binary::Add | Binary::Sub | Binary::Mul, Activation::None)) => &[0, 1],
        Some(Pairwise(Binary::Div, Activation::None)) => &[0],
        _ if *op == Select => &[Select::THEN, Select::OTHERWISE],
        _ if *op == Unary::Neg || *op == Reshape || *op == Transpose => &[0],
        _ if *op == BroadcastTo || *op == Tile || op.is::<StridedSlice>() => &[0],
        _ => &[],
    }
}

/// The least of the finite constants behind `value` that float16 cannot hold.
fn least_large(b: &Builder, value: Value, depth: u32) -> Option<f64> {
    if let Some(tensor) = b.tensor(value) {
        let largest = f64::from(tensor.magnitudes(None).ok()?[0]);
        return (largest.is_finite() && largest > LARGEST).then_some(largest);
    }
    let node = b.producer(value).filter(|_| depth > 0)?;
    let found =
        linear_slots(node).iter().filter_map(|&slot| least_large(b, node.inputs[slot], depth - 1));
    let found = Vec::from_iter(found);
    let is_product = node.op == Binary::Mul.plain() && found.len() > 1;
    found.into_iter().reduce(f64::min).filter(|_| !is_product)
}

/// The scores and the mask. Each broadcasts to the shape of `value`.
fn take_apart(b: &mut Builder, value: Value, unit: f64, depth: u32) -> Result<[Value; 2]> {
    let zero = b.scalar(DType::F32, 0.0)?;
    if least_large(b, value, depth).is_none() {
        return Ok([value, zero]);
    }
    let Some(node) = b.producer(value).cloned() else {
        let scores = b.formula([value], |[x]| x.when(x.abs().lt(LARGEST), 0.0))?;
        let mask = b.formula([value, scores], |[x, scores]| {
            ((x - scores) / unit).max(-MAX_UNITS).min(MAX_UNITS)
        })?;
        return Ok([if b.uniform(scores) == Some(0.0) { zero } else { scores }, mask]);
    };
    let mut slots = linear_slots(&node).to_vec();
    let is_product = node.op == Binary::Mul.plain() || node.op == Binary::Div.plain();
    slots.retain(|&slot| !is_product || least_large(b, node.inputs[slot], depth - 1).is_some());
    let mut operands = [node.inputs.clone(), node.inputs.clone()];
    for &slot in &slots {
        [operands[0][slot], operands[1][slot]] = take_apart(b, node.inputs[slot], unit, depth - 1)?;
    }
    let mut again = |mut x: Vec<Value>| match node.op.get() {
        _ if slots.iter().all(|&slot| x[slot] == zero) => Ok(zero),
        Some(&Pairwise(kind, _)) => b.binary(kind, x[0], x[1]),
        None if node.op == Select => b.select(x[0], x[1], x[2]),
        None => {
            x[0] = b.broadcast_like(x[0], node.inputs[0])?;
            b.push_as(node.op.clone(), &x, b.fact(value).without_value())
        }
    };
    let [scores, mask] = operands;
    Ok([again(scores)?, again(mask)?])
}
