//! Real functions that have no builtin. Each formula keeps its relative accuracy near zero, and
//! overflows only where the function does.

use std::f64::consts::LN_2;

use super::evaluate;
use super::term::{Formula, Term};
use crate::diagnostic::{Result, ensure};
use crate::ir::op::{Activation, Binary, Unary};
use crate::ir::{Builder, DType, Op, Value};
use crate::ops::{Args, Entry, op};

pub const ENTRIES: &[Entry] = &[
    op("Acos", |b, args| lower(b, args, libm::acos, |[x]| other_leg(x).atan2(x))),
    op("Acosh", |b, args| lower(b, args, libm::acosh, |[x]| acosh(x))),
    op("Asin", |b, args| lower(b, args, libm::asin, |[x]| x.atan2(other_leg(x)))),
    op("Asinh", |b, args| lower(b, args, libm::asinh, |[x]| asinh(x))),
    op("Atan", |b, args| lower(b, args, libm::atan, |[x]| x.atan2(1.0))),
    op("Atanh", |b, args| lower(b, args, libm::atanh, |[x]| atanh(x))),
    op("Cosh", |b, args| lower(b, args, libm::cosh, |[x]| cosh(x))),
    op("Erf", |b, args| lower(b, args, libm::erf, |[x]| erf(x))),
    op("Erfc", |b, args| lower(b, args, libm::erfc, |[x]| erfc(x))),
    op("Expm1", |b, args| lower(b, args, libm::expm1, |[x]| (x * 0.5).tanh() * (x.exp() + 1.0))),
    op("Log1p", |b, args| lower(b, args, libm::log1p, |[x]| log1p(x))),
    op("Sinh", |b, args| lower(b, args, libm::sinh, |[x]| x.tanh() * cosh(x))),
    op("Softplus", |b, args| {
        let exact = |x: f64| x.max(0.0) + libm::log1p(libm::exp(-x.abs()));
        lower(b, args, exact, |[x]| x.unary(Unary::Relu) + log1p_near_zero((-x.abs()).exp()))
    }),
    op("Tan", |b, args| lower(b, args, libm::tan, |[x]| x.sin() / x.cos())),
];

// Minimax fits, the highest power first. Each function's relative error is below 1e-6.

/// atanh(x) / x in x², for |x| up to 1/3.
const ATANH: &[f64] = &[0.171208061, 0.197934381, 0.333380551, 0.999999832];

/// atanh(erf(x)) / x in x², up to [`ERF_SATURATED`].
const ERF: &[f64] = &[
    1.4186618e-7,
    -5.668661e-6,
    8.763817e-5,
    -6.1978627e-4,
    -1.9182962e-4,
    0.102769054,
    std::f64::consts::FRAC_2_SQRT_PI,
];

/// From this x² on, erf(x) rounds to 1.
const ERF_SATURATED: f64 = 16.0;

/// erfc(x) exp(x²) in 2 / (2 + x), for x from 0 to 10, where erfc(x) underflows.
const ERFC: &[f64] = &[
    0.09771662,
    -0.39240998,
    0.44374365,
    -0.005891568,
    0.30135286,
    0.27252343,
    0.28300092,
    -3.55087e-5,
];

/// From here on, x² + 1 and x² - 1 round to x².
const LARGE: f64 = 8192.0;

/// `exact` folds constants, so that those of float64 keep their precision.
pub fn lower(
    b: &mut Builder,
    args: &Args,
    exact: fn(f64) -> f64,
    body: Formula<1>,
) -> Result<Value> {
    let [x] = args.operands()?;
    let fact = b.fact(x).without_value();
    ensure!(fact.dtype.is_float(), UnsupportedUse, "takes real numbers, not {}", fact.dtype);
    let compute = move |x: &[_], shape: &[i64]| evaluate::map_floats(&x[0], shape, exact);
    match b.fold_elementwise(&[x], &fact, compute)? {
        Some(folded) => Ok(folded),
        None => b.widened([x], &[DType::F32], |b, x| b.formula(x, body)),
    }
}

/// sqrt(1 - x²)
fn other_leg(x: Term) -> Term {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

fn cosh(x: Term) -> Term {
    (x - LN_2).exp() + (-LN_2 - x).exp()
}

fn atanh_near_zero(x: Term) -> Term {
    x * x.square().polynomial(ATANH)
}

fn atanh(x: Term) -> Term {
    atanh_near_zero(x).when(x.abs().lt(1.0 / 3.0), ((1.0 + x).log() - (1.0 - x).log()) * 0.5)
}

/// For x from -1/2 to 1. XNNPACK's logarithm has no relative accuracy near 1, so none is used.
fn log1p_near_zero(x: Term) -> Term {
    atanh_near_zero(x / (x + 2.0)) * 2.0
}

pub fn log1p(x: Term) -> Term {
    log1p_near_zero(x).when(x.abs().lt(0.5), (x + 1.0).log())
}

fn asinh(x: Term) -> Term {
    let (size, square) = (x.abs(), x.square());
    let moderate = log1p(size + square / ((square + 1.0).sqrt() + 1.0));
    (size.log() + LN_2).when(size.gt(LARGE), moderate) * x.sign()
}

fn acosh(x: Term) -> Term {
    let excess = x - 1.0;
    (x.log() + LN_2).when(x.gt(LARGE), log1p(excess + excess.sqrt() * (x + 1.0).sqrt()))
}

fn erf(x: Term) -> Term {
    (x * x.square().min(ERF_SATURATED).polynomial(ERF)).tanh()
}

fn erfc(x: Term) -> Term {
    let tail = (2.0 / (x.abs() + 2.0)).polynomial(ERFC) * (-x.square()).exp();
    (2.0 - tail).when(x.lt(0.0), tail)
}

impl Builder {
    /// The `x` for which `value` is what Erf of `x` was lowered to.
    pub fn erf_argument(&self, value: Value) -> Option<Value> {
        let [product] = self.unary_operand(value, Unary::Tanh)?;
        let [x, factor] = self.binary_operands(product, Binary::Mul)?;
        let bounded = self.polynomial_variable(factor, ERF)?;
        let square = self.left_of_number(bounded, Binary::Minimum, ERF_SATURATED)?;
        (self.unary_operand(square, Unary::Square)? == [x]).then_some(x)
    }

    /// The `x` for which `value` is what Erfc of `x` was lowered to.
    pub fn erfc_argument(&self, value: Value) -> Option<Value> {
        let [negative, _, tail] = self.operands_of(value, Op::Select)?;
        let [factor, _] = self.binary_operands(tail, Binary::Mul)?;
        let [_, sum] =
            self.binary_operands(self.polynomial_variable(factor, ERFC)?, Binary::Div)?;
        let [x] = self.unary_operand(self.left_of_number(sum, Binary::Add, 2.0)?, Unary::Abs)?;
        (self.left_of_number(negative, Binary::Less, 0.0)? == x).then_some(x)
    }

    /// Undoes [`Term::polynomial`].
    fn polynomial_variable(&self, mut sum: Value, coefficients: &[f64]) -> Option<Value> {
        let mut variable = None;
        for &coefficient in coefficients[1..].iter().rev() {
            let product = self.left_of_number(sum, Binary::Add, coefficient)?;
            let [left, right] = self.binary_operands(product, Binary::Mul)?;
            // A pass may have moved the leading coefficient to the right.
            let (inner, factor) =
                if self.tensor(right).is_some() { (right, left) } else { (left, right) };
            if *variable.get_or_insert(factor) != factor {
                return None;
            }
            sum = inner;
        }
        variable.filter(|_| self.is_number(sum, coefficients[0]))
    }

    fn is_number(&self, value: Value, number: f64) -> bool {
        self.uniform(value) == Some((number as f32).into())
    }

    fn left_of_number(&self, value: Value, kind: Binary, number: f64) -> Option<Value> {
        let [left, right] = self.binary_operands(value, kind)?;
        self.is_number(right, number).then_some(left)
    }

    fn unary_operand(&self, value: Value, kind: Unary) -> Option<[Value; 1]> {
        self.operands_of(value, Op::Unary(kind))
    }

    fn binary_operands(&self, value: Value, kind: Binary) -> Option<[Value; 2]> {
        self.operands_of(value, Op::Binary(kind, Activation::None))
    }

    /// The operands of the node that computes `value`, if it is `wanted`.
    pub(super) fn operands_of<const N: usize>(
        &self,
        value: Value,
        wanted: Op,
    ) -> Option<[Value; N]> {
        self.producer(value).filter(|node| node.op == wanted)?.inputs.as_slice().try_into().ok()
    }
}
