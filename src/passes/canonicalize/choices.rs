//! Functions that are spelled out as a choice between two others.

use std::collections::HashMap;

use crate::ir::build::Arithmetic;
use crate::ir::operators::{Binary, LeakyRelu, Prelu, RealFunction, Select, Unary};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Constants, DType, Effect, Folding, Pending, Tensor, Value};
use crate::passes::patterns::{Patterns, both_orders};
use crate::support::diagnostic::Result;

/// The condition and the two cases of a choice between float32 tensors.
fn choice(site: &Pending) -> Option<[Value; 3]> {
    site.inputs.try_into().ok().filter(|_| *site.op == Select && site.result().dtype == DType::F32)
}

/// ```text
/// x > 0 ? x : expm1(x)   =>  ELU(x)
/// x > 0 ? x : alpha * x  =>  PRELU(x, alpha)
/// ```
/// With one number for `alpha`, it is LEAKY_RELU.
pub fn leaky(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let [holds, x, y] = need!(choice(site));
    let is_positive = |kind: Binary| {
        b.operands_of(holds, kind.plain())
            .is_some_and(|[tested, zero]| tested == x && b.is_number(zero, 0.0))
    };
    require!(is_positive(Binary::Greater) || is_positive(Binary::GreaterEqual));
    require!(b.shape(y) == b.shape(x));
    if let Some([clipped]) = b.operands_of(y, RealFunction::Expm1) {
        let is_guard = |[tested, zero, other]: [Value; 3]| {
            tested == holds && b.is_number(zero, 0.0) && other == x
        };
        require!(clipped == x || b.operands_of(clipped, Select).is_some_and(is_guard));
        return one(b.unary(Unary::Elu, x));
    }
    let mut orders = both_orders(need!(b.operands_of(y, Binary::Mul.plain()))).into_iter();
    let [_, slope] = need!(orders.find(|&[own, slope]| own == x && b.tensor(slope).is_some()));
    match b.uniform(slope).map(|alpha| alpha as f32) {
        Some(alpha) if alpha.is_normal() => one(b.push(LeakyRelu { alpha }, &[x])),
        Some(_) => Ok(None),
        None => one(b.push(Prelu, &[x, slope])),
    }
}

/// ```text
/// |z| < 1 ? f(z) : g(z), where that is erfc  =>  ERFC(z)
/// ```
/// Serializing StableHLO replaces erfc with some 60 ops, which change between releases, and the exact GELU
/// needs it whole. So the two cases are evaluated, and compared with erfc.
pub fn erfc(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let operands = need!(choice(site));
    let [size, bound] = need!(b.operands_of(operands[0], Binary::Less.plain()));
    let z = need!(b.argument_of(size, Unary::Abs).filter(|_| b.is_number(bound, 1.0)));
    let points = (-400..=400).map(|step| f64::from(step) / 37.0).chain([-1e30, -1e3, 1e3, 1e30]);
    let points = Tensor::from_floats(DType::F32, &[805], points)?;
    let mut known = HashMap::from([(z, points.clone())]);
    let [holds, near, far] = operands.map(|value| evaluate(b, value, &mut known, 64));
    let found = need!(Constants::apply(Select, &[&need!(holds), &need!(near), &need!(far)]).ok());
    let agrees =
        |(z, found): (f64, f64)| (found - libm::erfc(z)).abs() <= 2e-5 * libm::erfc(z) + 1e-35;
    require!(
        b.dtype(z) == DType::F32 && points.floats()?.into_iter().zip(found.floats()?).all(agrees)
    );
    one(b.push(RealFunction::Erfc, &[z]))
}

/// An elementwise function of the `known` values and of scalar constants, at most `depth` operators deep.
fn evaluate(
    b: &Builder,
    value: Value,
    known: &mut HashMap<Value, Tensor>,
    depth: u32,
) -> Option<Tensor> {
    if let Some(tensor) = known.get(&value).or(b.tensor(value).filter(|_| b.rank(value) == 0)) {
        return Some(tensor.clone());
    }
    let node =
        b.producer(value).filter(|node| node.op.effect() == Effect::Pure(Folding::Elementwise))?;
    let operands =
        node.inputs.iter().map(|&operand| evaluate(b, operand, known, depth.checked_sub(1)?));
    let operands = operands.collect::<Option<Vec<_>>>()?;
    let result = Constants::apply(node.op.clone(), &Vec::from_iter(&operands)).ok()?;
    Some(known.entry(value).or_insert(result).clone())
}
