//! A small epsilon is 0 in float16, and a large factor is infinite. Both matter where an operand is 0,
//! so that case is answered apart.

use super::range::{LARGEST, LEAST};
use crate::ir::build::Formulas;
use crate::ir::operators::{Activation, Binary, Pairwise, Unary};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Pending, Value};
use crate::support::diagnostic::Result;

/// The operands of a node of this kind, of which one is a number that does not widen the other.
pub fn with_constant(b: &Builder, value: Value, kind: Binary) -> Option<(Value, f64)> {
    let [left, right] = b.operands_of(value, kind.plain())?;
    let of =
        |x: Value, number| Some((x, b.uniform(number).filter(|_| b.shape(x) == b.shape(value))?));
    of(left, right).or_else(|| of(right, left).filter(|_| kind.commutes()))
}

/// `x + epsilon` or `max(x, epsilon)`.
#[derive(Clone, Copy)]
pub struct Floor {
    pub x: Value,
    pub kind: Binary,
    pub epsilon: f64,
}

impl Floor {
    pub fn of(b: &Builder, value: Value) -> Option<Self> {
        [Binary::Add, Binary::Maximum].into_iter().find_map(|kind| {
            let (x, epsilon) = with_constant(b, value, kind)?;
            (epsilon > 0.0 && epsilon.is_finite()).then_some(Self { x, kind, epsilon })
        })
    }

    /// One that float16 may lose, with or without a ceiling above it.
    fn vanishing(b: &Builder, value: Value) -> Option<Self> {
        let capped = with_constant(b, value, Binary::Minimum).filter(|&(_, most)| most >= LEAST);
        Self::of(b, capped.map_or(value, |(x, _)| x)).filter(|floor| floor.epsilon < LEAST)
    }
}

/// ```text
/// log(x + ε)  =>  if x == 0 { log(ε) } else { log(x + ε) }
/// ```
pub fn logarithm(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Unary::Log && node.results[0].dtype == DType::F32);
    let Floor { x, kind, epsilon } = need!(Floor::vanishing(b, node.inputs[0]));
    let plain = node.pass_on(b, Unary::Log, node.inputs, node.results.to_vec())?[0];
    let least = b.scalar(DType::F32, libm::log(epsilon))?;
    let test = if kind == Binary::Add { Binary::Equal } else { Binary::LessEqual };
    one(b.formula([x, plain, least], |[x, plain, least]| least.when(x.binary(test, 0.0), plain)))
}

/// ```text
/// x / (y + ε), x * rsqrt(y + ε), x * 1e9  =>  if x == 0 { 0 } else { the same }
/// ```
pub fn zero_times_large(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Pairwise(kind, activation), &[left, right]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    require!(node.results[0].dtype == DType::F32 && activation != Activation::Tanh);
    let under = |value, root: Unary| b.operands_of(value, root).map(|[under]| under);
    let vanishes = |value| Floor::vanishing(b, value).is_some();
    let is_large = |value| {
        b.uniform(value).is_some_and(|number| number.is_finite() && number.abs() > LARGEST)
            || under(value, Unary::Rsqrt).is_some_and(vanishes)
    };
    let x = match kind {
        Binary::Div if vanishes(under(right, Unary::Sqrt).unwrap_or(right)) => left,
        Binary::Mul if is_large(right) => left,
        Binary::Mul if is_large(left) => right,
        _ => return Ok(None),
    };
    require!(b.tensor(x).is_none());
    let plain = node.pass_on(b, node.op.clone(), node.inputs, node.results.to_vec())?[0];
    one(b.formula([x, plain], |[x, plain]| plain.when(x.ne(0.0), 0.0)))
}
