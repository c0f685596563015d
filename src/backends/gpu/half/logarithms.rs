//! An exponential overflows from 11 on and vanishes below -10, although its logarithm would fit.

use super::epsilons::Floor;
use crate::ir::build::{Formulas, Reductions, Reshapes, Term};
use crate::ir::operators::{
    Binary, Normalize, RealFunction, Reduce, Reduction, Unary, resolve_axes,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Pending, Value};
use crate::support::diagnostic::Result;

/// The logarithm of a softmax, a sigmoid, an exponential or a sum of those, with or without an epsilon.
pub fn of_exponentials(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Unary::Log && node.results[0].dtype == DType::F32);
    let floor = Floor::of(b, node.inputs[0]);
    let log = need!(logarithm(b, floor.map_or(node.inputs[0], |floor| floor.x))?);
    let Some(Floor { kind, epsilon, .. }) = floor else { return one(Ok(log)) };
    let least = libm::log(epsilon);
    one(b.formula([log], |[log]| match kind {
        Binary::Add => log.max(least) + softplus(-(log - least).abs()),
        _ => log.max(least),
    }))
}

fn softplus(x: Term) -> Term {
    x.function(RealFunction::Softplus)
}

fn logarithm(b: &mut Builder, value: Value) -> Result<Option<Value>> {
    let node = need!(b.producer(value)).clone();
    let x = *need!(node.inputs.first());
    Ok(Some(if node.op == Normalize::Softmax {
        b.push(Normalize::LogSoftmax, &[x])?
    } else if node.op == Unary::Logistic {
        b.formula([x], |[x]| -softplus(-x))?
    } else if node.op == Unary::Exp {
        x
    } else {
        let (x, axes) = need!(sum_of_exponentials(b, value));
        let log = b.formula([x], |[x]| {
            let peak = peak(x, &axes);
            peak + (x - peak).exp().apply(|b, x| b.reduce(Reduction::Sum, x, &axes, true)).log()
        })?;
        b.reshape_like(log, value)?
    }))
}

/// It is finite even if all elements are infinite.
fn peak<'s>(x: Term<'s>, axes: &[usize]) -> Term<'s> {
    let peak = x.apply(|b, x| b.reduce(Reduction::Max, x, axes, true));
    peak.max(f64::from(f32::MIN)).min(f64::from(f32::MAX))
}

/// The exponents and the axes, unless something has been subtracted from the exponents already.
fn sum_of_exponentials(b: &Builder, value: Value) -> Option<(Value, Vec<usize>)> {
    let (Reduce { kind: Reduction::Sum, .. }, &[powers, axes]) = b.made_by(value)? else {
        return None;
    };
    let [x] = b.operands_of(powers, Unary::Exp)?;
    let is_shifted = b
        .operands_of(x, Binary::Sub.plain())
        .is_some_and(|[_, shift]| b.shape(shift) != b.shape(x));
    Some((x, resolve_axes(&b.ints(axes).filter(|_| !is_shifted)?, b.rank(x)).ok()?))
}

/// ```text
/// exp(x) / sum(exp(x))  =>  exp(x - max(x)) / sum(exp(x - max(x)))
/// ```
pub fn softmax(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Binary::Div.plain() && node.results[0].dtype == DType::F32);
    let (powers, sum) = (node.inputs[0], node.inputs[1]);
    let (x, axes) = need!(sum_of_exponentials(b, sum));
    require!(b.operands_of(powers, Unary::Exp) == Some([x]) && b.rank(sum) == b.rank(x));
    one(b.formula([x], |[x]| {
        let powers = (x - peak(x, &axes)).exp();
        powers / powers.apply(|b, x| b.reduce(Reduction::Sum, x, &axes, true))
    }))
}
