//! Attention hides a score from its softmax by making it -1e9 or so. No integer range holds both
//! that and the other scores, so a moderate number takes its place.

use crate::diagnostic::Result;
use crate::ir::{Builder, DType, Node, Pending, Scaling, Value};
use crate::operators::{Binary, Cast, Normalize, Pairwise, Select};
use crate::rule::{need, require};

/// It hides a score as long as the scores of a row lie less than about this far apart.
pub const MASKED: f32 = -256.0;

/// A constant of at least this size is taken for a mask's.
const HUGE: f64 = 1000.0;

/// How many operators may lie between the constant and the softmax.
const MAX_DISTANCE: u32 = 8;

pub fn shrink(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Normalize::Softmax && node.results[0].dtype == DType::F32);
    let scores = need!(shrunk(b, node.inputs[Normalize::INPUT], MAX_DISTANCE)?);
    Ok(Some(node.pass_on(b, Normalize::Softmax, &[scores], node.results.to_vec())?))
}

/// `x` with its masks shrunk, or `None` if it has none.
fn shrunk(b: &mut Builder, x: Value, depth: u32) -> Result<Option<Value>> {
    if let Some(tensor) = b.tensor(x) {
        let (elements, limit) = (tensor.floats()?, f64::from(MASKED));
        // Numbers between the two kinds would lose their order.
        require!(
            elements.iter().any(|&x| x <= -HUGE)
                && elements.iter().all(|&x| x <= -HUGE || x.abs() < -limit / 2.0)
        );
        let limit = b.scalar(DType::F32, limit)?;
        return b.push(Binary::Maximum.plain(), &[x, limit]).map(Some);
    }
    let Node { op, mut inputs, outputs, .. } = need!(b.producer(x).filter(|_| depth > 0)).clone();
    let before = inputs.clone();
    let terms: &[usize] = match op.get().map(|&Pairwise(kind, _)| kind) {
        Some(Binary::Add) => &[0, 1],
        Some(Binary::Sub) => {
            inputs[1] = scaled_mask(b, inputs[1])?.unwrap_or(inputs[1]);
            &[0]
        }
        Some(Binary::Mul) => return scaled_mask(b, x),
        _ if op == Select => &[Select::THEN, Select::OTHERWISE],
        None if op.integers().scaling == Scaling::Moves
            && outputs.len() == 1
            && b.dtype(inputs[0]) == DType::F32 =>
        {
            &[0]
        }
        _ => &[],
    };
    for &slot in terms {
        inputs[slot] = shrunk(b, inputs[slot], depth - 1)?.unwrap_or(inputs[slot]);
    }
    require!(inputs != before);
    b.push_as(op, &inputs, b.fact(x).without_value()).map(Some)
}

/// A product of zeros and ones with a huge number.
fn scaled_mask(b: &mut Builder, x: Value) -> Result<Option<Value>> {
    let [left, right] = need!(b.operands_of(x, Binary::Mul.plain()));
    let (mask, factor) = need!(
        [[left, right], [right, left]]
            .into_iter()
            .find_map(|[mask, factor]| Some((mask, b.uniform(factor)?)))
    );
    require!(factor.abs() >= HUGE && is_mask(b, mask, MAX_DISTANCE));
    let factor = b.scalar(DType::F32, f64::from(MASKED).copysign(factor))?;
    b.push_as(Binary::Mul.plain(), &[mask, factor], b.fact(x).without_value()).map(Some)
}

/// Whether `x` is made of whole numbers, or is 1 minus an input.
fn is_mask(b: &Builder, x: Value, depth: u32) -> bool {
    let Some(Node { op, inputs, .. }) = b.producer(x).filter(|_| depth > 0) else {
        return b.floats(x).is_some_and(|all| all.iter().all(|x| x.fract() == 0.0));
    };
    let are_masks = || inputs.iter().all(|&x| b.dtype(x) != DType::F32 || is_mask(b, x, depth - 1));
    match op.get().map(|&Pairwise(kind, _)| kind) {
        Some(Binary::Sub) if b.uniform(inputs[0]) == Some(1.0) && is_input(b, inputs[1]) => true,
        Some(Binary::Add | Binary::Sub | Binary::Mul) => are_masks(),
        _ if op.is::<Cast>() => !b.dtype(inputs[0]).is_float(),
        _ => op.integers().scaling == Scaling::Moves && are_masks(),
    }
}

/// Whether `x` is an input, perhaps in another shape.
fn is_input(b: &Builder, mut x: Value) -> bool {
    while let Some(node) = b.producer(x).filter(|node| node.op.integers().scaling == Scaling::Moves)
    {
        x = node.inputs[0];
    }
    b.producer(x).is_none() && b.tensor(x).is_none()
}
