//! Real functions that have no builtin. Each formula keeps its relative accuracy near zero, and
//! overflows only where the function does.

use std::f64::consts::{LN_2, PI, TAU};

use crate::ir::build::{Casts, Formula, Formulas, Term};
use crate::ir::operators::{RealFunction, Unary};
use crate::ir::rule::{need, one};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

pub fn expand(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let body: Formula<1> = match need!(node.op.get()) {
        RealFunction::Acos => |[x]| other_leg(x).atan2(x),
        RealFunction::Acosh => |[x]| acosh(x),
        RealFunction::Asin => |[x]| x.atan2(other_leg(x)),
        RealFunction::Asinh => |[x]| asinh(x),
        RealFunction::Atan => |[x]| x.atan2(1.0),
        RealFunction::Atanh => |[x]| atanh(x),
        RealFunction::Cosh => |[x]| cosh(x),
        RealFunction::Erf => |[x]| erf(x),
        RealFunction::Erfc => |[x]| erfc(x),
        RealFunction::Expm1 => |[x]| (x * 0.5).tanh() * (x.exp() + 1.0),
        RealFunction::Lgamma => |[x]| lgamma(x),
        RealFunction::Log1p => |[x]| log1p(x),
        RealFunction::Sinh => |[x]| x.tanh() * cosh(x),
        RealFunction::Softplus => |[x]| x.unary(Unary::Relu) + log1p_near_zero((-x.abs()).exp()),
        RealFunction::Tan => |[x]| x.sin() / x.cos(),
    };
    one(b.in_float32([node.inputs[RealFunction::INPUT]], |b, x| b.formula(x, body)))
}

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

fn log1p(x: Term) -> Term {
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

/// The start of Stirling's series, divided by 1 / x, in 1 / x². It is used from [`SHIFT`] on.
const STIRLING: &[f64] = &[1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];

const SHIFT: f64 = 3.0;

fn lgamma(x: Term) -> Term {
    let size = x.abs();
    let small = size.lt(SHIFT);
    let (z, rising) = ((size + SHIFT).when(small, size), size * (size + 1.0) * (size + 2.0));
    let series = (1.0 / z.square()).polynomial(STIRLING) / z;
    let stirling = (z - 0.5) * z.log() - z + libm::log(TAU) / 2.0 + series;
    let positive = stirling - rising.when(small, 1.0).log();
    // Γ(x) Γ(-x) = -π / (x sin(πx)), whose poles are at the integers.
    let fraction = (size - size.unary(Unary::Round)).abs();
    let negative = libm::log(PI) - size.log() - (fraction * PI).sin().log() - positive;
    positive.when(x.gt(0.0), negative.when(fraction.ne(0.0), f64::INFINITY))
}
