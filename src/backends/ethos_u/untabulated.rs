//! Vela leaves a GATHER from a table to the CPU. These forms need only the functions that it has:
//! EXP, LOG, RSQRT and LOGISTIC.

use crate::ir::DType::F32;
use crate::ir::build::{Formulas, Term};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

/// Past this, a table rounds less than the products or the logarithm would.
const MAX_EXPONENT: f64 = 64.0;

/// How many operators back a sign is followed.
const MAX_DEPTH: u32 = 8;

pub fn function(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &[x] = node.inputs else { return Ok(None) };
    require!(b.dtype(x) == F32);
    if *node.op == Unary::Sqrt {
        return one(raised(b, x, 0.5));
    }
    let Tabulated { op, number } = need!(node.op.get());
    let is_power = *op == Binary::Pow.plain();
    one(match number.map(|(slot, number)| (slot, f64::from(number))) {
        None if *op == RealFunction::Softplus => {
            // This sigmoid stays above 1/2, so its logarithm magnifies no rounding.
            b.formula([x], |[x]| x.unary(Unary::Relu) - x.abs().unary(Unary::Logistic).log())
        }
        None if *op == RealFunction::Log1p => b.formula([x], |[x]| (x + 1.0).log()),
        Some((0, 1.0)) if *op == Binary::Div.plain() => raised(b, x, -1.0),
        Some((0, base)) if is_power && base > 0.0 && base.is_finite() => {
            b.formula([x], |[x]| (x * libm::log(base)).exp())
        }
        Some((1, exponent)) if is_power && exponent.abs() <= MAX_EXPONENT => raised(b, x, exponent),
        _ => return Ok(None),
    })
}

/// With a computed exponent. That may be whole, and then a base of 0 or less has a power too.
pub fn power(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (true, &[x, y]) = (*node.op == Binary::Pow.plain(), node.inputs) else { return Ok(None) };
    require!(b.dtype(x) == F32);
    let is_fraction = |exponent: &f64| exponent.fract() != 0.0 && exponent.is_finite();
    let has_fractions = b.floats(y).is_some_and(|all| all.iter().all(is_fraction));
    require!(has_fractions || sign(b, x, MAX_DEPTH) == Sign::Positive);
    one(b.formula([x, y], |[x, y]| (x.log() * y).exp()))
}

fn raised(b: &mut Builder, x: Value, exponent: f64) -> Result<Value> {
    let is_signed = sign(b, x, MAX_DEPTH) == Sign::Any;
    b.formula([x], |[x]| {
        let factors = exponent.abs() as u32;
        match exponent {
            -0.5 => x.unary(Unary::Rsqrt),
            // A negative number has no such power, and that of 0 comes out right.
            _ if exponent.fract() != 0.0 => (x.log() * exponent).exp(),
            0.0.. => product(x, factors),
            _ => {
                let inverse = product(if is_signed { x.abs() } else { x }.unary(Unary::Rsqrt), 2);
                let size = product(inverse, factors);
                // After rounding, `x / |x|` is only near 1 or -1, so it is enlarged and clamped.
                let sign = || (x * inverse * 4.0).min(1.0).max(-1.0);
                if is_signed && factors % 2 == 1 { sign() * size } else { size }
            }
        }
    })
}

fn product(x: Term, factors: u32) -> Term {
    match factors {
        0 => x * 0.0 + 1.0,
        1 => x,
        _ if factors % 2 == 1 => product(x, factors - 1) * x,
        _ => product(x * x, factors / 2),
    }
}

/// What is known of all elements of a tensor, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Any,
    NotNegative,
    Positive,
}

fn sign(b: &Builder, x: Value, depth: u32) -> Sign {
    if let Some(all) = b.floats(x) {
        return match all.into_iter().fold(f64::INFINITY, f64::min) {
            least if least > 0.0 => Sign::Positive,
            0.0 => Sign::NotNegative,
            _ => Sign::Any,
        };
    }
    let (Some(node), Some(depth)) = (b.producer(x), depth.checked_sub(1)) else { return Sign::Any };
    let (op, of) = (&node.op, |slot: usize| sign(b, node.inputs[slot], depth));
    match (op.get(), op.get()) {
        (Some(Unary::Exp | Unary::Logistic | Unary::Rsqrt), _) => Sign::Positive,
        (Some(Unary::Abs | Unary::Relu | Unary::Relu6), _) => Sign::NotNegative,
        (_, Some(&Pairwise(kind, Activation::None))) => match kind {
            Binary::SquaredDifference => Sign::NotNegative,
            Binary::Mul if node.inputs[0] == node.inputs[1] => of(0).max(Sign::NotNegative),
            Binary::Mul | Binary::Minimum => of(0).min(of(1)),
            Binary::Maximum => of(0).max(of(1)),
            Binary::Add => match [of(0), of(1)] {
                [Sign::Any, _] | [_, Sign::Any] => Sign::Any,
                [first, second] => first.max(second),
            },
            _ => Sign::Any,
        },
        _ if *op == Reshape || op.is::<Reduce>() => of(0),
        _ => Sign::Any,
    }
}
