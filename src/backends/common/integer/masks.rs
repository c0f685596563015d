//! Attention hides a score from its softmax by making it -1e9 or so. No integer range holds both
//! that and the other scores, so a moderate number takes its place.

use crate::ir::operators::{Binary, Cast, Normalize, Pairwise, Select, Unary};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, DType, Node, Pending, Scaling, Value};
use crate::support::diagnostic::Result;

/// It hides a score as long as the scores of a row lie less than about this far apart.
pub const MASKED: f32 = -256.0;

/// A constant that moves a score by at least this much is taken for a mask's.
const HUGE: f64 = 1000.0;

/// How many operators may lie between the constant and the softmax.
const MAX_DISTANCE: u32 = 8;

/// How a value gets to the softmax.
#[derive(Clone, Copy)]
struct Path {
    /// The factor by which it does.
    gain: f64,
    /// Whether it is added to scores on its way.
    is_term: bool,
    depth: u32,
}

pub fn shrink(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Normalize::Softmax && node.results[0].dtype == DType::F32);
    let path = Path { gain: 1.0, is_term: false, depth: MAX_DISTANCE };
    let scores = need!(shrunk(b, node.inputs[Normalize::INPUT], path)?);
    Ok(Some(node.pass_on(b, Normalize::Softmax, &[scores], node.results.to_vec())?))
}

/// `x` with its masks shrunk, or `None` if it has none.
fn shrunk(b: &mut Builder, x: Value, path: Path) -> Result<Option<Value>> {
    if let Some(tensor) = b.tensor(x) {
        let (elements, limit) = (tensor.floats()?, f64::from(MASKED));
        let mut effects = elements.iter().map(|x| x * path.gain);
        // Numbers between the two kinds would lose their order.
        require!(effects.clone().all(|x| x <= -HUGE || x.abs() < -limit / 2.0));
        require!(effects.any(|x| x <= -HUGE));
        let limit = b.scalar(DType::F32, limit / path.gain)?;
        let clamp = if path.gain > 0.0 { Binary::Maximum } else { Binary::Minimum };
        return b.push(clamp.plain(), &[x, limit]).map(Some);
    }
    let producer = b.producer(x).filter(|_| path.depth > 0);
    let Node { op, mut inputs, outputs, .. } = need!(producer).clone();
    let (before, kind) = (inputs.clone(), op.get().map(|&Pairwise(kind, _)| kind));
    let number = |slot: usize| b.uniform(inputs[slot]).filter(|x| x.is_normal());
    let gains = match kind {
        Some(Binary::Add) => vec![(0, 1.0), (1, 1.0)],
        Some(Binary::Sub) => vec![(0, 1.0), (1, -1.0)],
        Some(Binary::Div) => vec![(0, need!(number(1)).recip())],
        Some(Binary::Mul) => {
            let (slot, factor) = need!((0..2).find_map(|slot| Some((slot, number(1 - slot)?))));
            let effect = factor * path.gain;
            if effect.abs() >= HUGE && is_mask(b, inputs[slot], path.is_term, MAX_DISTANCE) {
                inputs[1 - slot] =
                    b.scalar(DType::F32, -f64::from(MASKED) * factor / effect.abs())?;
                Vec::new()
            } else {
                vec![(slot, factor)]
            }
        }
        _ if op == Unary::Neg => vec![(0, -1.0)],
        _ if op == Select => vec![(Select::THEN, 1.0), (Select::OTHERWISE, 1.0)],
        None if op.integers().scaling == Scaling::Moves
            && outputs.len() == 1
            && b.dtype(inputs[0]) == DType::F32 =>
        {
            vec![(0, 1.0)]
        }
        _ => Vec::new(),
    };
    for &(slot, gain) in &gains {
        let is_added =
            matches!(kind, Some(Binary::Add | Binary::Sub)) && b.tensor(inputs[1 - slot]).is_none();
        let path = Path {
            gain: path.gain * gain,
            is_term: path.is_term || is_added,
            depth: path.depth - 1,
        };
        inputs[slot] = shrunk(b, inputs[slot], path)?.unwrap_or(inputs[slot]);
    }
    require!(inputs != before);
    b.push_as(op, &inputs, b.fact(x).without_value()).map(Some)
}

/// Whether `x` is made of whole numbers. With `inputs_count`, the model's inputs are taken for such.
fn is_mask(b: &Builder, x: Value, inputs_count: bool, depth: u32) -> bool {
    let Some(Node { op, inputs, .. }) = b.producer(x) else {
        return b.floats(x).map_or(inputs_count, |all| all.iter().all(|x| x.fract() == 0.0));
    };
    let is_whole = |&x: &Value| b.dtype(x) != DType::F32 || is_mask(b, x, inputs_count, depth - 1);
    let keeps_whole = op.integers().scaling == Scaling::Moves
        || *op == Unary::Neg
        || matches!(op.get(), Some(Pairwise(Binary::Add | Binary::Sub | Binary::Mul, _)));
    match op.is::<Cast>() {
        true => !b.dtype(inputs[0]).is_float(),
        false => depth > 0 && keeps_whole && inputs.iter().all(is_whole),
    }
}
