//! Activations that are spelled out as arithmetic.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::ir::build::Arithmetic;
use crate::ir::operators::{Binary, Gelu, LeakyRelu, Pairwise, Prelu, RealFunction, Unary};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Op, Pending, Value};
use crate::passes::patterns::{Patterns, Product, both_orders, close, float_binary, intersect};
use crate::support::diagnostic::Result;

/// ```text
/// x * (1 + erf(x / √2)) / 2, x * erfc(-x / √2) / 2  =>  GELU(x)
/// x * (1 + tanh(√(2/π) * (x + 0.044715 x³))) / 2    =>  GELU(x), approximate
/// x * clip(x + 3, 0, 6) / 6                         =>  HARD_SWISH(x)
/// ```
pub fn gated(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(site.result().dtype == DType::F32);
    let Product { coefficient, factors } = need!(b.product_of(site.op, site.inputs));
    let pairs = both_orders(need!(factors.try_into().ok()));
    let (x, op) = need!(pairs.into_iter().find_map(|[x, gate]| {
        let op = gelu(b, x, gate, coefficient).or_else(|| hard_swish(b, x, gate, coefficient));
        Some((x, op?))
    }));
    require!(b.fact(x).dims() == site.result().dims());
    one(b.emit(op, &[x], site.result().clone()))
}

fn gelu(b: &Builder, x: Value, gate: Value, coefficient: f64) -> Option<Op> {
    let linear = |value, slope| b.is_polynomial(value, x, 1.0, [0.0, slope, 0.0, 0.0]);
    let exact = Op::from(Gelu { approximate: false });
    if let Some([argument]) = b.operands_of(gate, RealFunction::Erfc) {
        return (close(coefficient, 0.5) && linear(argument, -FRAC_1_SQRT_2)).then_some(exact);
    }
    let (wave, offset) = b.with_number(b.operands_of(gate, Binary::Add.plain())?)?;
    // The gate is `(1 + wave) / 2`, or `1 / 2 + wave / 2`.
    let halved = b.operands_of(wave, Binary::Mul.plain()).and_then(|pair| b.with_number(pair));
    let (wave, amplitude) = halved.unwrap_or((wave, 1.0));
    if amplitude != offset || !close(coefficient * offset, 0.5) {
        return None;
    }
    if let Some([argument]) = b.operands_of(wave, RealFunction::Erf) {
        return linear(argument, FRAC_1_SQRT_2).then_some(exact);
    }
    let cubic = [0.0, 1.0, 0.0, 0.044715].map(|term| term * FRAC_2_PI.sqrt());
    let matches = b.is_polynomial(b.argument_of(wave, Unary::Tanh)?, x, 1.0, cubic);
    matches.then_some(Gelu { approximate: true }.into())
}

fn hard_swish(b: &Builder, x: Value, gate: Value, coefficient: f64) -> Option<Op> {
    let (mut ramp, mut range) = b.clipped(gate)?;
    if let Some((inner, first)) = b.clipped(ramp).filter(|_| ramp != x) {
        (ramp, range) = (inner, intersect(range, first));
    }
    let matches = coefficient > 0.0
        && range[0] == 0.0
        && close(range[1] * coefficient, 1.0)
        && b.is_polynomial(ramp, x, coefficient, [0.5, 1.0 / 6.0, 0.0, 0.0]);
    matches.then_some(Unary::HardSwish.into())
}

/// ```text
/// relu(x) - alpha * relu(-x), max(x, 0) + alpha * min(x, 0)  =>  PRELU(x, alpha)
/// ```
/// With one number for `alpha`, it is LEAKY_RELU.
pub fn leaky_sum(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (kind, operands) = need!(float_binary(site));
    let (sign, orders) = match kind {
        Binary::Add => (1.0, &both_orders(operands)[..]),
        Binary::Sub => (-1.0, &[operands][..]),
        _ => return Ok(None),
    };
    let (x, coefficient, alpha) = need!(orders.iter().find_map(|&[positive, negative]| {
        let x = rectified(b, positive)?;
        let Product { coefficient, mut factors } = b.factors(negative);
        let alpha = factors.iter().position(|&factor| b.tensor(factor).is_some());
        let alpha = alpha.map(|at| factors.remove(at));
        let [part] = factors.try_into().ok()?;
        Some((x, sign * coefficient * negative_part(b, part, x)?, alpha))
    }));
    require!(b.fact(x).dims() == site.result().dims());
    let Some(alpha) = alpha else { return leaky_relu(b, site, x, coefficient) };

    let alpha = b.with_scalar(Binary::Mul, alpha, coefficient)?;
    one(b.emit(Prelu, &[x, alpha], site.result().clone()))
}

/// ```text
/// max(x, alpha * x), with alpha between 0 and 1  =>  LEAKY_RELU(x)
/// ```
pub fn leaky_maximum(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (kind, operands) = need!(float_binary(site));
    require!(kind == Binary::Maximum);
    let (x, alpha) = need!(both_orders(operands).into_iter().find_map(|[x, scaled]| {
        let Product { coefficient, factors } = b.factors(scaled);
        (factors == [x] && coefficient > 0.0 && coefficient < 1.0).then_some((x, coefficient))
    }));
    require!(b.fact(x).dims() == site.result().dims());
    leaky_relu(b, site, x, alpha)
}

fn leaky_relu(b: &mut Builder, site: &Pending, x: Value, alpha: f64) -> Result<Option<Vec<Value>>> {
    let alpha = alpha as f32;
    require!(alpha.is_normal());
    one(b.emit(LeakyRelu { alpha }, &[x], site.result().clone()))
}

/// The `x` of `max(x, 0)`.
fn rectified(b: &Builder, value: Value) -> Option<Value> {
    b.clipped(value).filter(|(_, range)| *range == [0.0, f64::INFINITY]).map(|(x, _)| x)
}

/// 1 if `part` is `min(x, 0)`, and -1 if it is `max(-x, 0)`.
fn negative_part(b: &Builder, part: Value, x: Value) -> Option<f64> {
    if b.clipped(part) == Some((x, [-f64::INFINITY, 0.0])) {
        return Some(1.0);
    }
    b.is_polynomial(rectified(b, part)?, x, 1.0, [0.0, -1.0, 0.0, 0.0]).then_some(-1.0)
}

/// ```text
/// POW(x, 2), POW(x, 0.5)  =>  SQUARE(x), SQRT(x)
/// ```
pub fn small_power(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Pairwise(Binary::Pow, _)), &[x, exponent]) = (site.op.get(), site.inputs) else {
        return Ok(None);
    };
    let kind = match (b.number(exponent).filter(|_| b.rank(exponent) == 0), site.result().dtype) {
        (Some(2.0), _) => Unary::Square,
        (Some(0.5), DType::F32) => Unary::Sqrt,
        _ => return Ok(None),
    };
    one(b.emit(kind, &[x], site.result().clone()))
}

/// ```text
/// x * x  =>  SQUARE(x)
/// ```
pub fn square(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (kind, [x, y]) = need!(float_binary(site));
    require!(kind == Binary::Mul && x == y);
    one(b.unary(Unary::Square, x))
}

/// ```text
/// 1 / (1 + exp(-x))  =>  LOGISTIC(x)
/// ```
pub fn logistic(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (kind, [numerator, sum]) = need!(float_binary(site));
    require!(kind == Binary::Div && b.is_number(numerator, 1.0));
    let power = need!(b.beside(need!(b.operands_of(sum, Binary::Add.plain())), 1.0));
    let x = need!(b.argument_of(need!(b.argument_of(power, Unary::Exp)), Unary::Neg));
    one(b.unary(Unary::Logistic, x))
}
