//! Elementwise functions as formulas.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, FRAC_PI_4, PI};

use crate::ir::DType::{F32, I32};
use crate::ir::build::{Beside, Casts, Formulas, Reductions, Reshapes, Term};
use crate::ir::operators::{
    Binary, Bucketize, Gelu, LeakyRelu, Pairwise, Prelu, RealFunction, Reduction, Unary,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Dim, Pending, Tensor, Value};
use crate::support::diagnostic::Result;

/// Up to this, a whole exponent becomes a few products.
const MAX_MULTIPLIED: f64 = 64.0;

/// (atan(x) - x) / x³ in x², for |x| up to tan(π/8). The highest power is first.
const ATAN: &[f64] =
    &[-1.0 / 15.0, 1.0 / 13.0, -1.0 / 11.0, 1.0 / 9.0, -1.0 / 7.0, 1.0 / 5.0, -1.0 / 3.0];

pub fn gelu(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &Gelu { approximate } = need!(node.op.get());
    one(b.formula([node.inputs[Gelu::INPUT]], |[x]| {
        let odd = match approximate {
            true => (x * (x.square() * 0.044715 + 1.0) * FRAC_2_PI.sqrt()).tanh(),
            false => (x * FRAC_1_SQRT_2).function(RealFunction::Erf),
        };
        x * (odd * 0.5 + 0.5)
    }))
}

/// LEAKY_RELU and PRELU.
pub fn rectifier(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let slope = match node.op.get() {
        Some(&LeakyRelu { alpha }) => b.scalar(F32, alpha.into())?,
        None if *node.op == Prelu => node.inputs[Prelu::ALPHA],
        None => return Ok(None),
    };
    one(b.formula([node.inputs[0], slope], |[x, slope]| x.unary(Unary::Relu) + x.min(0.0) * slope))
}

pub fn small_unary(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&kind, x) = (need!(node.op.get::<Unary>()), node.inputs[Unary::INPUT]);
    one(match (kind, b.dtype(x)) {
        (Unary::Sign, F32) => b.formula([x], |[x]| x.gt(0.0).cast(F32) - x.lt(0.0).cast(F32)),
        (Unary::ReluN1To1, F32) => b.formula([x], |[x]| x.min(1.0).max(-1.0)),
        (Unary::Neg, I32) => b.formula([x], |[x]| 0.0 - x),
        _ => return Ok(None),
    })
}

/// From the division that rounds towards zero.
pub fn integer_floor(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Pairwise(kind @ (Binary::FloorDiv | Binary::FloorMod), _), &[x, y]) =
        (need!(node.op.get()), node.inputs)
    else {
        return Ok(None);
    };
    require!(b.dtype(x) == I32);
    one(b.formula([x, y], |[x, y]| {
        let rest = x - x / y * y;
        let is_over = (rest * y.sign()).lt(0.0).cast(I32);
        if kind == Binary::FloorDiv { x / y - is_over } else { rest + is_over * y }
    }))
}

/// The exponent of a POW, if it is one number that does not widen the base.
fn known_exponent(b: &Builder, node: &Pending) -> Option<f64> {
    b.uniform(node.inputs[1]).filter(|_| b.shape(node.inputs[0]) == node.results[0].dims())
}

pub fn whole_power(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Binary::Pow.plain());
    let (base, count) = (node.inputs[0], need!(known_exponent(b, node)));
    require!(count.fract() == 0.0 && (1.0..=MAX_MULTIPLIED).contains(&count.abs()));
    require!(b.dtype(base) == F32 || count > 0.0);
    one(b.formula([base], |[x]| {
        let product = multiplied(x, count.abs() as u32);
        if count < 0.0 { 1.0 / product } else { product }
    }))
}

pub fn power(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    if let Some(product) = whole_power(b, node)? {
        return Ok(Some(product));
    }
    require!(*node.op == Binary::Pow.plain() && node.results[0].dtype == F32);
    let ([base, exponent], known) = (need!(node.inputs.try_into().ok()), known_exponent(b, node));
    if b.floats(base).is_some_and(|all| all.iter().all(|&x| x > 0.0)) {
        return one(b.formula([base, exponent], |[x, y]| (y * x.log()).exp()));
    }
    one(b.formula([base, exponent], |[x, y]| {
        let size = (y * x.abs().log()).exp();
        if known.is_some_and(|y| y.fract() != 0.0) {
            return (y * x.log()).exp();
        }
        let half = y * 0.5;
        let sign = (1.0 - (half - half.floor()) * 4.0).when(y.floor().eq(y), f64::NAN);
        let is_one = y.eq(0.0).or(x.eq(1.0));
        1.0.beside(x).when(is_one, size * sign.when(x.lt(0.0), 1.0))
    }))
}

fn multiplied(x: Term, count: u32) -> Term {
    match count {
        1 => x,
        _ if count % 2 == 1 => multiplied(x, count - 1) * x,
        _ => multiplied(x * x, count / 2),
    }
}

pub fn arc_tangent(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Binary::Atan2.plain() && node.results[0].dtype == F32);
    one(b.formula(need!(node.inputs.try_into().ok()), |[y, x]| {
        let (small, large) = (y.abs().min(x.abs()), y.abs().max(x.abs()));
        let ratio = (small / large).when(large.gt(0.0), 0.0);
        let is_far = ratio.gt(libm::tan(PI / 8.0));
        let near = ((ratio - 1.0) / (ratio + 1.0)).when(is_far, ratio);
        let angle = near
            + near * near.square() * near.square().polynomial(ATAN)
            + is_far.cast(F32) * FRAC_PI_4;
        let angle = (FRAC_PI_2 - angle).when(y.abs().gt(x.abs()), angle);
        let angle = (PI - angle).when(x.lt(0.0), angle);
        let size = x.abs() + y.abs();
        // That keeps a NaN, which maxima and minima may skip.
        (-angle).when(y.lt(0.0), angle).when(size.gt(-1.0), size)
    }))
}

pub fn buckets(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Bucketize { boundaries }, x) = (need!(node.op.get()), node.inputs[Bucketize::INPUT]);
    require!(b.dtype(x) == F32 && !boundaries.is_empty());
    let edges = b.constant(Tensor::from_f32s(F32, &[boundaries.len() as i64], boundaries.clone())?);
    let column = b.reshape_to(x, &[Dim::Unknown, Dim::Fixed(1)])?;
    let passed = b.formula([column, edges], |[x, edges]| 1.0 - x.lt(edges).cast(F32))?;
    let counts = b.reduce(Reduction::Sum, passed, &[1], false)?;
    let counts = b.reshape_like(counts, x)?;
    one(b.cast(counts, I32))
}
