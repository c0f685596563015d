//! The special functions that probabilistic layers use.

use std::f64::consts::{PI, SQRT_2, TAU};

use super::functions;
use super::term::{Formula, Operand, Term};
use crate::diagnostic::Result;
use crate::ir::op::Unary;
use crate::ir::{Builder, DType, Value};
use crate::ops::{Args, Entry, op};

pub const ENTRIES: &[Entry] = &[
    op("Erfinv", |b, args| lower(b, args, |[x]| erfinv(x, (1.0 - x) * (1.0 + x), 1.0))),
    op("Lgamma", |b, args| functions::lower(b, args, libm::lgamma, |[x]| lgamma(x)))
        .note("Near its zeros, such as 1 and 2, the error is about 1e-6 and not relative."),
    op("Ndtri", |b, args| lower(b, args, |[p]| erfinv(p * 2.0 - 1.0, p * (1.0 - p) * 4.0, SQRT_2))),
];

// Minimax fits in w = -log(1 - x²), the highest power first. The relative error is below 2e-6.

/// erfinv(x) / x in w - 2.5, for w up to 5.
const CENTRE: &[f64] = &[
    2.8530748e-8,
    3.4372542e-7,
    -3.528816e-6,
    -4.3967666e-6,
    2.1860206e-4,
    -1.2537076e-3,
    -4.1777077e-3,
    0.24664073,
    1.5014094,
];

/// erfinv(x) / (x sqrt(w)) in 1 / sqrt(w), for w from 5 to 88.
const TAIL: &[f64] =
    &[-82.666336, 155.40987, -115.36135, 43.455982, -8.081721, 0.45907363, -0.14451374, 1.0036714];

/// The start of Stirling's series, divided by 1 / x, in 1 / x². It is used from [`SHIFT`] on.
const STIRLING: &[f64] = &[1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];
const SHIFT: f64 = 3.0;

/// The fits are too coarse for float64, even for a constant.
fn lower(b: &mut Builder, args: &Args, body: Formula<1>) -> Result<Value> {
    b.widened(args.operands()?, &[DType::F32], |b, x| b.formula(x, body))
}

/// `scale` times erfinv(x). `rest` is 1 - x², which the caller can compute without cancellation.
fn erfinv<'s>(x: Term<'s>, rest: Term<'s>, scale: f64) -> Term<'s> {
    let w = -rest.log();
    let tail = (1.0 / w.sqrt()).polynomial(TAIL) * w.sqrt();
    let finite = (w - 2.5).polynomial(CENTRE).when(w.lt(5.0), tail) * (x * scale);
    let infinite = f64::INFINITY.beside(x).when(x.gt(0.0), f64::NEG_INFINITY);
    finite.when(rest.ne(0.0), infinite)
}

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
