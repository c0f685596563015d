//! Forms of float operators that have integer kernels.

use super::stages::{self, MAX_SUMMED};
use crate::backends::common::legalize::ranks;
use crate::backends::common::site::Site;
use crate::backends::common::substitute;
use crate::ir::DType::{F32, I8, I16};
use crate::ir::build::{Arithmetic, Formulas, Gathers, Products, Reductions, Reshapes, Transposes};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{
    Builder, Dim, Effect, LEAST_SCALE, Pending, QuantParams, Rewrite, Value, element_count,
};
use crate::support::diagnostic::Result;

pub const ALWAYS: &[Rewrite] = &[
    without_nan_guard,
    low_rank,
    trained_range,
    products,
    quotient,
    tabulate,
    lookup,
    computed_weights,
    along_axes,
];

pub const AFTER_LEGALIZATION: &[Rewrite] =
    &[products, quotient, state_by_broadcasting, stages::fixed_sizes];

/// For kernels that are right only with 8 bits, and that no table can replace.
pub const PROMOTABLE: &[Rewrite] = &[squared_difference, l2_norm, lone_score];

/// Only the newest runtimes have a 16-bit SUM.
pub const PROMOTABLE_ON_LITERT: &[Rewrite] = &[sum_by_mean];

/// Where BATCH_MATMUL takes 16 bits.
pub const PROMOTABLE_ON_CPU: &[Rewrite] = &[sum_of_squares];

/// A table for 16 bits takes 128 KB, so the common functions are formulas.
pub const WIDE: &[Rewrite] = &[smooth_activations, slopes, depth_by_transposing, |b, node| {
    require!(*node.op == Tile && is_fixed_real(b, node));
    substitute::tile_by_broadcasting(b, node)
}];

/// These need a 16-bit EXP.
pub const WIDE_ON_LITERT: &[Rewrite] = &[elu, |b, node| {
    require!(*node.op == Normalize::LogSoftmax && is_real(node));
    substitute::normalization(b, node)
}];

/// The sum of a BATCH_MATMUL holds this many products, of either width.
const MAX_PRODUCTS: i64 = 1 << 15;

/// logit(Φ(x)) / x in x², for |x| up to 4. With it, GELU is within 3e-5.
const GELU_LOGIT: &[f64] = &[-7.0303e-4, 7.4011e-2, 1.595_016];

pub fn is_real(node: &Pending) -> bool {
    node.results.first().is_some_and(|result| result.dtype == F32 && result.shape.is_some())
}

pub fn is_fixed_real(b: &Builder, node: &Pending) -> bool {
    is_real(node) && Site::pending(b, node).has_fixed_shapes()
}

/// ```text
/// x != x ? other : x  =>  x
/// ```
/// No quantized value is a NaN. PyTorch guards each softmax of attention so.
fn without_nan_guard(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Select), &[is_nan, _, x]) = (node.op.get(), node.inputs) else { return Ok(None) };
    require!(b.operands_of(is_nan, Binary::NotEqual.plain()) == Some([x, x]));
    require!(is_real(node) && b.shape(x) == node.results[0].dims());
    one(Ok(x))
}

/// The integer kernels of old runtimes broadcast over four axes.
fn low_rank(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(node.op.effect() == Effect::ELEMENTWISE && !node.op.is::<Quantize>());
    require!(b.facts(node.inputs).iter().any(|x| x.dtype == F32));
    ranks::lower_to(b, node, 4)
}

/// ```text
/// FakeQuant(x, low, high)  =>  Quantize(x)
/// ```
/// If it has fewer quantized values than the type, `x` is clamped first.
fn trained_range(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &[x, low, high] = node.inputs else { return Ok(None) };
    let range = || Some([b.uniform(low)? as f32, b.uniform(high)? as f32]);
    let (step, [first, last]) =
        match (node.op.get::<FakeQuant>(), node.op.get::<SymmetricFakeQuant>()) {
            (Some(op), _) => op.steps(need!(range())),
            (_, Some(op)) if op.clamps => op.steps(need!(range())),
            _ => return Ok(None),
        };
    require!(step.is_finite() && step >= LEAST_SCALE && b.shape(x) == node.results[0].dims());
    let quant = match last - first <= 255.0 {
        true if first >= -128.0 && last <= 127.0 => QuantParams::new(I8, step, 0),
        true => QuantParams::new(I8, step, 127 - last as i32),
        false => QuantParams::new(I16, step * (last.max(-1.0 - first) / 32767.0).ceil(), 0),
    };
    let ([low, high], all) =
        ([first, last].map(|integer| f64::from(integer * step)), quant.range());
    // A narrow range lacks just one quantized value, which TensorFlow's converter lets pass too.
    let is_short = |missing: f64| missing > 1.5 * f64::from(quant.scale);
    let clamped = b.formula([x], |[x]| {
        let x = if is_short(low - f64::from(all.low)) { x.max(low) } else { x };
        if is_short(f64::from(all.high) - high) { x.min(high) } else { x }
    })?;
    one(b.push(Quantize(quant), &[clamped]))
}

/// SQUARE and NEG are products.
fn products(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (kind, &[x]) = (need!(node.op.get().filter(|_| is_real(node))), node.inputs) else {
        return Ok(None);
    };
    match kind {
        Unary::Square => one(b.push(Binary::Mul.plain(), &[x, x])),
        Unary::Neg => {
            let minus_one = b.scalar(F32, -1.0)?;
            one(b.push(Binary::Mul.plain(), &[x, minus_one]))
        }
        _ => Ok(None),
    }
}

/// ```text
/// x / y  =>  x * (1 / y)
/// ```
fn quotient(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(&Pairwise(Binary::Div, activation)), &[x, y]) = (node.op.get(), node.inputs) else {
        return Ok(None);
    };
    require!(is_real(node));
    let unit = b.scalar(F32, 1.0)?;
    let inverse = match b.operands_of(y, Unary::Sqrt) {
        _ if b.tensor(y).is_some() => b.div(unit, y)?,
        Some([square]) => b.unary(Unary::Rsqrt, square)?,
        None => {
            b.push(Tabulated { op: Binary::Div.plain().into(), number: Some((0, 1.0)) }, &[y])?
        }
    };
    if b.uniform(x) == Some(1.0)
        && activation == Activation::None
        && b.shape(y) == node.results[0].dims()
    {
        return one(Ok(inverse));
    }
    one(b.push_as(Pairwise(Binary::Mul, activation), &[x, inverse], node.results[0].clone()))
}

/// Keeps legalization from writing a function as a formula.
fn tabulate(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(is_real(node));
    let op = node.op.clone();
    if op.is::<RealFunction>() || op == Unary::Sign {
        return one(b.push(Tabulated { op, number: None }, node.inputs));
    }
    require!(op == Binary::Pow.plain() || op == Binary::Atan2.plain());
    let (slot, number) =
        need!((0..2).find_map(|slot| Some((slot, b.uniform(node.inputs[slot])? as f32))));
    let x = node.inputs[1 - slot];
    require!(b.shape(x) == node.results[0].dims());
    one(b.push(Tabulated { op, number: Some((slot, number)) }, &[x]))
}

fn lookup(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == EmbeddingLookup && is_real(node));
    one(b.gather(node.inputs[EmbeddingLookup::TABLE], node.inputs[EmbeddingLookup::IDS], 0, 0))
}

/// The integer FULLY_CONNECTED wants constant weights with a zero point of 0, and a constant bias.
fn computed_weights(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&FullyConnected { activation, .. }, site) = (need!(node.op.get()), Site::pending(b, node));
    require!(
        is_real(node)
            && (site.is_computed(FullyConnected::WEIGHTS)
                || site.is_computed(FullyConnected::BIAS))
    );
    let bias = node.inputs.get(FullyConnected::BIAS).copied().filter(|&bias| bias != Value::ABSENT);
    let (x, weights) = (node.inputs[FullyConnected::INPUT], node.inputs[FullyConnected::WEIGHTS]);
    let mut y = match b.tensor(weights) {
        Some(_) => b.fully_connected(x, weights, None)?,
        None => {
            let rows = b.with_leading_ones(x, b.rank(x).max(2))?;
            b.push(BatchMatMul { adj_x: false, adj_y: true }, &[rows, weights])?
        }
    };
    y = bias.map_or(Ok(y), |bias| b.add(y, bias))?;
    y = activation.as_unary().map_or(Ok(y), |kind| b.unary(kind, y))?;
    one(b.reshape_to(y, node.results[0].dims()))
}

fn along_axes(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(is_fixed_real(b, node));
    match node.op.get() {
        Some(Reduce { kind: Reduction::Prod, .. }) => substitute::reduce_by_halves(b, node),
        _ => substitute::cumsum_by_doubling(b, node),
    }
}

/// TFLite Micro has no FILL for an LSTM's 16-bit cell state.
fn state_by_broadcasting(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(OnState(Fill)), &[sizes, number]) = (node.op.get(), node.inputs) else {
        return Ok(None);
    };
    require!(is_fixed_real(b, node));
    let number = b.with_leading_ones(number, 2)?;
    one(b.push_as(OnState(BroadcastTo), &[number, sizes], node.results[0].clone()))
}

fn squared_difference(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Binary::SquaredDifference.plain() && is_real(node));
    one(b.formula([node.inputs[0], node.inputs[1]], |[x, y]| (x - y).square()))
}

/// The 16-bit SOFTMAX of CMSIS-NN gives -1 for a row of one score.
fn lone_score(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Normalize::Softmax && is_real(node));
    require!(node.results[0].dims().last().is_some_and(|width| width.is(1)));
    one(b.formula([node.inputs[Normalize::INPUT]], |[x]| x * 0.0 + 1.0))
}

fn l2_norm(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Normalize::L2 && is_real(node));
    one(b.formula([node.inputs[Normalize::INPUT]], |[x]| {
        let sum = x
            .square()
            .apply(|b, squares| b.reduce(Reduction::Sum, squares, &[b.rank(squares) - 1], true));
        x * sum.max(Normalize::LEAST_NORM.powi(2)).unary(Unary::Rsqrt)
    }))
}

/// ```text
/// sum(x²), over the last axis  =>  BATCH_MATMUL(x, xᵀ)
/// ```
/// Likewise for a mean, as in a layer norm. Beside one large element, the squares of the others would
/// round to 0 even in 16 bits. A product sums them before it rounds.
fn sum_of_squares(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(&Reduce { kind: kind @ (Reduction::Sum | Reduction::Mean), .. }), &[squares, axes]) =
        (node.op.get(), node.inputs)
    else {
        return Ok(None);
    };
    let product =
        b.operands_of(squares, Binary::Mul.plain()).filter(|[x, y]| x == y).map(|[x, _]| [x]);
    let [x] = need!(b.operands_of(squares, Unary::Square).or(product).filter(|_| is_real(node)));
    let (shape, mut axes) = (b.shape(x), resolve_axes(&need!(b.ints(axes)), b.rank(x))?);
    axes.sort_unstable();
    let first = shape.len() - axes.len();
    require!(axes.into_iter().eq(first..shape.len()));
    let width = need!(
        element_count(&shape[first..]).fixed().filter(|width| (2..=MAX_PRODUCTS).contains(width))
    );
    let rows =
        b.reshape_to(x, &[element_count(&shape[..first]), Dim::Fixed(1), Dim::Fixed(width)])?;
    let sums = b.push(BatchMatMul { adj_x: false, adj_y: true }, &[rows, rows])?;
    let sums = b.reshape_to(sums, node.results[0].dims())?;
    one(if kind == Reduction::Mean {
        b.with_scalar(Binary::Mul, sums, 1.0 / width as f64)
    } else {
        Ok(sums)
    })
}

fn sum_by_mean(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &sum =
        need!(node.op.get().filter(|sum: &&Reduce| sum.kind == Reduction::Sum && is_real(node)));
    let (shape, axes) =
        (b.shape(node.inputs[Reduce::INPUT]), need!(b.ints(node.inputs[Reduce::AXES])));
    let sizes =
        Vec::from_iter(resolve_axes(&axes, shape.len())?.into_iter().map(|axis| shape[axis]));
    let count =
        need!(element_count(&sizes).fixed().filter(|count| (1..=MAX_SUMMED).contains(count)));
    let mean =
        b.push_as(Reduce { kind: Reduction::Mean, ..sum }, node.inputs, node.results[0].clone())?;
    one(b.with_scalar(Binary::Mul, mean, count as f64))
}

/// SPACE_TO_DEPTH and DEPTH_TO_SPACE.
fn depth_by_transposing(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(
        (node.op.is::<SpaceToDepth>() || node.op.is::<DepthToSpace>()) && is_fixed_real(b, node)
    );
    let (from, to) = (b.shape(node.inputs[0]), node.results[0].dims());
    let (small, large) =
        if node.op.is::<SpaceToDepth>() { (to, &from[..]) } else { (&from[..], to) };
    let block = Dim::Fixed(need!(
        large[1].fixed().zip(small[1].fixed()).and_then(|(large, small)| large.checked_div(small))
    ));
    let [second, third] =
        if node.op.is::<SpaceToDepth>() { [block, small[2]] } else { [small[2], block] };
    let blocks =
        b.reshape_to(node.inputs[0], &[small[0] * small[1], second, third, block * large[3]])?;
    let moved = b.transpose(blocks, &[0, 2, 1, 3])?;
    one(b.reshape_to(moved, to))
}

fn smooth_activations(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(is_real(node) && node.inputs.len() == 1);
    let x = [node.inputs[0]];
    one(match (node.op.get(), node.op.get()) {
        (Some(&Gelu { approximate }), _) => b.formula(x, |[x]| {
            let tanh_form = [0.044715, 1.0].map(|c| c * 2.0 * std::f64::consts::FRAC_2_PI.sqrt());
            let near = x.min(4.0).max(-4.0);
            x * (near * near.square().polynomial(if approximate { &tanh_form } else { GELU_LOGIT }))
                .unary(Unary::Logistic)
        }),
        (_, Some(Unary::HardSwish)) => {
            b.formula(x, |[x]| x * (x * (1.0 / 6.0) + 0.5).min(1.0).max(0.0))
        }
        (_, Some(Unary::ReluN1To1)) => b.formula(x, |[x]| x.min(1.0).max(-1.0)),
        _ => return Ok(None),
    })
}

fn slopes(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Prelu && is_real(node));
    substitute::rectifier(b, node)
}

fn elu(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Unary::Elu && is_real(node));
    one(b.formula([node.inputs[0]], |[x]| x.max(0.0) + (x.min(0.0).max(-12.0).exp() - 1.0)))
}
