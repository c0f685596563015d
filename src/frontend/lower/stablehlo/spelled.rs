//! Functions that JAX spells out, and that have an operator.
//!
//! They are put together as their last op is lowered, and not by the optimizer, because the recogniser of
//! recurrent cells runs before that and needs them.

use std::collections::HashMap;

use super::window;
use crate::ir::build::{Arithmetic, Sizes};
use crate::ir::operators::{
    Binary, Cast, LeakyRelu, Normalize, Prelu, RealFunction, Reduce, Reduction, Select, Unary,
};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, Constants, DType, Dim, Effect, Folding, Tensor, Value, element_count};
use crate::support::diagnostic::Result;
use crate::support::limits::MAX_FOLD_GROWTH;

/// Whether `value` is a scalar constant that equals `number`.
pub fn is_number(b: &Builder, value: Value, number: f64) -> bool {
    b.rank(value) == 0 && b.uniform(value) == Some(number)
}

/// Of two operands in either order, the one that is not `number`.
fn beside(b: &Builder, [x, y]: [Value; 2], number: f64) -> Option<Value> {
    [[x, y], [y, x]].into_iter().find(|&[_, other]| is_number(b, other, number)).map(|[x, _]| x)
}

/// What `x <kind> y` is, if it ends such a function.
pub fn arithmetic(b: &mut Builder, kind: Binary, x: Value, y: Value) -> Result<Option<Value>> {
    require!(b.dtype(x) == DType::F32 && b.dtype(y) == DType::F32);
    match kind {
        Binary::Div if b.tensor(x).is_some() && b.rank(x) == 1 && b.uniform(y).is_some() => {
            pixel_centres(b, x, y)
        }
        Binary::Div => match logistic(b, x, y) {
            Some(x) => b.unary(Unary::Logistic, x).map(Some),
            None => mean(b, x, y)?.map_or_else(|| window::average(b, x, y), |mean| Ok(Some(mean))),
        },
        Binary::Mul if x == y => b.unary(Unary::Square, x).map(Some),
        Binary::Sub => b.push(Normalize::LogSoftmax, &[need!(log_softmax(b, x, y))]).map(Some),
        Binary::Maximum => {
            let x = need!(beside(b, [x, y], 0.0));
            variance(b, x)?.map_or_else(|| b.unary(Unary::Relu, x), Ok).map(Some)
        }
        Binary::Minimum => {
            let [x] = need!(beside(b, [x, y], 6.0).and_then(|x| b.operands_of(x, Unary::Relu)));
            b.unary(Unary::Relu6, x).map(Some)
        }
        _ => Ok(None),
    }
}

/// `(arange(new) + 0.5) * old / new` as XLA computes it, with `old * (1 / new)` first. Where a centre
/// lies on the border of two pixels, that last bit decides which one a nearest resize takes.
fn pixel_centres(b: &mut Builder, scaled: Value, new: Value) -> Result<Option<Value>> {
    let (scaled, new) = (need!(b.tensor(scaled)).clone(), need!(b.uniform(new)));
    require!(scaled.len() as f64 == new && (1..=MAX_FOLD_GROWTH).contains(&scaled.len()));
    let (numbers, centres) = (scaled.f32s()?, (0..scaled.len()).map(|at| at as f32 + 0.5));
    let old = numbers[0] * 2.0;
    require!(centres.clone().zip(numbers.iter()).all(|(centre, &x)| centre * old == x));
    let step = old * (new as f32).recip();
    let centres = centres.map(|centre| centre * step).collect();
    Ok(Some(b.constant(Tensor::from_f32s(DType::F32, scaled.shape(), centres)?)))
}

/// The `x` of `1 / (1 + exp(-x))`.
fn logistic(b: &Builder, one: Value, sum: Value) -> Option<Value> {
    let power = beside(
        b,
        b.operands_of(sum, Binary::Add.plain()).filter(|_| is_number(b, one, 1.0))?,
        1.0,
    )?;
    let [negated] = b.operands_of(power, Unary::Exp)?;
    b.operands_of(negated, Unary::Neg).map(|[x]| x)
}

fn reduced(b: &Builder, value: Value, kind: Reduction) -> Option<[Value; 2]> {
    b.operands_of(value, Reduce { kind, keep_dims: true })
}

/// `sum(x) / n`, where `n` counts what was summed.
fn mean(b: &mut Builder, sum: Value, divisor: Value) -> Result<Option<Value>> {
    let (&Reduce { kind, keep_dims }, &[x, axes]) = need!(b.made_by::<Reduce>(sum)) else {
        return Ok(None);
    };
    let summed =
        Vec::from_iter(need!(b.ints(axes)).into_iter().map(|axis| b.shape(x)[axis as usize]));
    let counts = match (element_count(&summed), b.made_by::<Cast>(divisor)) {
        (Dim::Fixed(count), _) => count > 0 && is_number(b, divisor, count as f64),
        (count, Some((_, &[size]))) => {
            b.rank(size) == 0 && b.single_element(size, "").ok() == Some(count)
        }
        _ => false,
    };
    require!(kind == Reduction::Sum && counts);
    b.push(Reduce { kind: Reduction::Mean, keep_dims }, &[x, axes]).map(Some)
}

/// `mean(x²) - mean(x)²` as `mean((x - mean(x))²)`, which takes fewer operators and cancels no digits.
fn variance(b: &mut Builder, difference: Value) -> Result<Option<Value>> {
    let [of_squares, squared] = need!(b.operands_of(difference, Binary::Sub.plain()));
    let ([squares, axes], [centre]) = (
        need!(reduced(b, of_squares, Reduction::Mean)),
        need!(b.operands_of(squared, Unary::Square)),
    );
    let [x] = need!(b.operands_of(squares, Unary::Square));
    require!(reduced(b, centre, Reduction::Mean) == Some([x, axes]));
    let deviations = b.binary(Binary::SquaredDifference, x, centre)?;
    b.push(Reduce { kind: Reduction::Mean, keep_dims: true }, &[deviations, axes]).map(Some)
}

/// The `x` of `s - log(sum(exp(s)))`, with `s = x - max(x)`, over the last axis.
fn log_softmax(b: &Builder, shifted: Value, logarithm: Value) -> Option<Value> {
    let ([x, peak], [sum]) =
        (b.operands_of(shifted, Binary::Sub.plain())?, b.operands_of(logarithm, Unary::Log)?);
    let [powers, axes] = reduced(b, sum, Reduction::Sum)?;
    let fits = b.operands_of(powers, Unary::Exp) == Some([shifted])
        && reduced(b, peak, Reduction::Max) == Some([x, axes])
        && b.ints(axes)? == [b.rank(x) as i64 - 1];
    fits.then_some(x)
}

/// What `holds ? x : y` is, if it ends such a function.
pub fn choice(b: &mut Builder, holds: Value, x: Value, y: Value) -> Result<Option<Value>> {
    require!(b.dtype(x) == DType::F32);
    if let Some(argument) = erfc(b, holds, [x, y]) {
        return b.push(RealFunction::Erfc, &[argument]).map(Some);
    }
    let is_positive = |kind: Binary| {
        b.operands_of(holds, kind.plain())
            .is_some_and(|[tested, zero]| tested == x && is_number(b, zero, 0.0))
    };
    require!(
        (is_positive(Binary::Greater) || is_positive(Binary::GreaterEqual))
            && b.shape(y) == b.shape(x)
    );
    if let Some([clipped]) = b.operands_of(y, RealFunction::Expm1) {
        let is_guard = |[tested, zero, other]: [Value; 3]| {
            tested == holds && is_number(b, zero, 0.0) && other == x
        };
        require!(clipped == x || b.operands_of(clipped, Select).is_some_and(is_guard));
        return b.unary(Unary::Elu, x).map(Some);
    }
    let [left, right] = need!(b.operands_of(y, Binary::Mul.plain()));
    let [_, slope] = need!(
        [[left, right], [right, left]]
            .into_iter()
            .find(|&[own, slope]| own == x && b.tensor(slope).is_some())
    );
    match b.uniform(slope).map(|alpha| alpha as f32) {
        Some(alpha) if alpha.is_normal() => b.push(LeakyRelu { alpha }, &[x]).map(Some),
        Some(_) => Ok(None),
        None => b.push(Prelu, &[x, slope]).map(Some),
    }
}

/// Serializing replaces erfc with some 60 ops, which change between releases, and the exact GELU needs it
/// whole. So a choice by `|z| < 1` between two functions of `z` is evaluated, and held against erfc.
fn erfc(b: &Builder, holds: Value, [near, far]: [Value; 2]) -> Option<Value> {
    let [size, one] = b.operands_of(holds, Binary::Less.plain())?;
    let [z] = b.operands_of(size, Unary::Abs).filter(|_| is_number(b, one, 1.0))?;
    let points = (-400..=400).map(|step| f64::from(step) / 37.0).chain([-1e30, -1e3, 1e3, 1e30]);
    let points = Tensor::from_floats(DType::F32, &[805], points).ok()?;
    let mut known = HashMap::from([(z, points.clone())]);
    let [holds, near, far] = [holds, near, far].map(|value| evaluate(b, value, &mut known, 64));
    let found = Constants::apply(Select, &[&holds?, &near?, &far?]).ok()?.floats().ok()?;
    let agrees =
        |(z, found): (f64, f64)| (found - libm::erfc(z)).abs() <= 2e-5 * libm::erfc(z) + 1e-35;
    points.floats().ok()?.into_iter().zip(found).all(agrees).then_some(z)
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
