//! The inverses of the error function and of the normal distribution.

use std::f64::consts::SQRT_2;

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Beside, Casts, Formula, Formulas, Term};
use crate::ir::{Builder, Value};
use crate::support::diagnostic::Result;

pub const ENTRIES: &[SourceOp] = &[
    op("Erfinv", |b, args| lower(b, args, |[x]| erfinv(x, (1.0 - x) * (1.0 + x), 1.0))),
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

/// The fits are too coarse for float64, even for a constant.
fn lower(b: &mut Builder, args: &Args, body: Formula<1>) -> Result<Value> {
    b.in_float32(args.operands()?, |b, x| b.formula(x, body))
}

/// `scale` times erfinv(x). `rest` is 1 - x², which the caller can compute without cancellation.
fn erfinv<'s>(x: Term<'s>, rest: Term<'s>, scale: f64) -> Term<'s> {
    let w = -rest.log();
    let tail = (1.0 / w.sqrt()).polynomial(TAIL) * w.sqrt();
    let finite = (w - 2.5).polynomial(CENTRE).when(w.lt(5.0), tail) * (x * scale);
    let infinite = f64::INFINITY.beside(x).when(x.gt(0.0), f64::NEG_INFINITY);
    finite.when(rest.ne(0.0), infinite)
}
