//! A norm squares its operand, which overflows from 256 on and vanishes below 0.008.
//!
//! ```text
//! sqrt(mean(x²) + ε)  =>  s * sqrt(mean((x / s)²) + (sqrt(ε) / s)²), with s about max(|x|)
//! ```

use super::epsilons::{Floor, with_constant};
use super::range::LEAST;
use crate::ir::build::{Arithmetic, Formulas, Reductions, Reshapes};
use crate::ir::operators::{
    Activation, Binary, BroadcastTo, Normalize, Pairwise, Reduce, Reduction, Reshape, Tile, Unary,
    resolve_axes,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Node, Pending, Value, element_count};
use crate::support::diagnostic::Result;

/// A GPU divides by way of the inverse, which must be a full float16 too.
const LARGEST_SCALE: f64 = 1.0 / LEAST;

/// How many nodes may stand between a sum and its use.
const MAX_STEPS: usize = 8;

/// `factor * mean(x)`, moved by some nodes.
struct Average {
    x: Value,
    axes: Vec<usize>,
    factor: f64,
    reduced: Value,
    /// The last comes first.
    moves: Vec<Node>,
}

impl Average {
    fn of(b: &Builder, mut value: Value) -> Option<Self> {
        let (mut factor, mut moves) = (1.0, Vec::new());
        for _ in 0..MAX_STEPS {
            let node = b.producer(value)?;
            if let Some(&Reduce { kind: kind @ (Reduction::Sum | Reduction::Mean), .. }) =
                node.op.get()
            {
                let (x, shape) = (node.inputs[0], b.shape(node.inputs[0]));
                let axes = resolve_axes(&b.ints(node.inputs[1])?, shape.len()).ok()?;
                let count = element_count(&Vec::from_iter(axes.iter().map(|&axis| shape[axis])));
                factor *= if kind == Reduction::Sum { count.fixed()? as f64 } else { 1.0 };
                return (factor > 0.0).then_some(Self { x, axes, factor, reduced: value, moves });
            } else if let Some((x, number)) = with_constant(b, value, Binary::Mul) {
                (value, factor) = (x, factor * number);
            } else if let Some((x, number)) = with_constant(b, value, Binary::Div) {
                (value, factor) = (x, factor / number);
            } else {
                moves.push(is_move(node).then(|| node.clone())?);
                value = node.inputs[0];
            }
        }
        None
    }

    /// Gives another reduction over the same axes the same shape.
    fn moved(&self, b: &mut Builder, other: Value) -> Result<Value> {
        let other = b.reshape_like(other, self.reduced)?;
        self.moves.iter().rev().try_fold(other, |x, node| match node.op == Reshape {
            true => b.reshape_like(x, node.outputs[0]),
            false => b.push(node.op.clone(), &[x, node.inputs[1]]),
        })
    }
}

fn is_move(node: &Node) -> bool {
    node.op == Reshape || node.op == BroadcastTo || node.op == Tile
}

/// What `value` is the square of, as `x - offset`.
fn squared(b: &Builder, value: Value) -> Option<(Value, Option<Value>)> {
    let node = b.producer(value)?;
    match (node.op.get(), &node.inputs[..]) {
        (None, &[x]) if node.op == Unary::Square => Some((x, None)),
        (Some(Pairwise(Binary::Mul, _)), &[x, y]) if x == y => Some((x, None)),
        (Some(Pairwise(Binary::SquaredDifference, _)), &[x, y]) => Some((x, Some(y))),
        _ => {
            with_constant(b, value, Binary::Pow).filter(|&(_, n)| n == 2.0).map(|(x, _)| (x, None))
        }
    }
}

/// The average of the squares of `x`.
fn mean_square(b: &mut Builder, mut value: Value) -> Result<Option<Average>> {
    if let Some(average) = Average::of(b, value) {
        let (x, offset) = need!(squared(b, average.x));
        let x = offset.map_or(Ok(x), |offset| b.sub(x, offset))?;
        return Ok(Some(Average { x, ..average }));
    }
    // The variance as `max(mean(x²) - mean(x)², 0)`, whose terms also cancel.
    let mut moves = Vec::new();
    let [squares, square] = loop {
        let node = need!(b.producer(value).filter(|_| moves.len() < MAX_STEPS));
        match (node.op.get(), with_constant(b, value, Binary::Maximum)) {
            (Some(Pairwise(Binary::Sub, Activation::None | Activation::Relu)), _) => {
                break [node.inputs[0], node.inputs[1]];
            }
            (_, Some((x, 0.0)))
                if b.producer(x).is_some_and(|node| node.op == Binary::Sub.plain()) =>
            {
                value = x
            }
            _ if node.op == Unary::Relu
                && b.producer(node.inputs[0]).is_some_and(|x| x.op != Unary::Relu) =>
            {
                value = node.inputs[0]
            }
            _ => {
                moves.push(need!(is_move(node).then(|| node.clone())));
                value = node.inputs[0];
            }
        }
    };
    let (squares, (mean, offset)) = (need!(Average::of(b, squares)), need!(squared(b, square)));
    let mean = need!(Average::of(b, mean).filter(|_| offset.is_none()));
    let is_mean = |average: &Average| (average.factor - 1.0).abs() < 1e-6;
    require!(squared(b, squares.x) == Some((mean.x, None)) && squares.axes == mean.axes);
    require!(is_mean(&squares) && is_mean(&mean) && b.shape(square) == b.shape(value));
    let centre = b.reduce(Reduction::Mean, mean.x, &mean.axes, true)?;
    let is_centred = b.operands_of(mean.x, Binary::Sub.plain()).is_some_and(|[x, offset]| {
        let own = Average::of(b, offset).filter(|own| own.x == x && own.axes == mean.axes);
        own.is_some_and(|own| is_mean(&own) && b.shape(offset) == b.shape(centre))
    });
    let x = if is_centred { mean.x } else { b.sub(mean.x, centre)? };
    moves.extend(squares.moves.iter().cloned());
    Ok(Some(Average { x, moves, ..squares }))
}

/// `factor * scale² * rest`, where `rest` is at most 17.
struct Scaled {
    factor: f64,
    scale: Value,
    rest: Value,
    /// Whether `rest` is 0 in float16 for an operand of zeros, but not in float32.
    may_vanish: bool,
}

impl Scaled {
    /// Of `factor * mean(x²)`, with or without an epsilon.
    fn of(b: &mut Builder, value: Value) -> Result<Option<Self>> {
        require!(b.dtype(value) == DType::F32);
        let floor = Floor::of(b, value);
        let average = need!(mean_square(b, floor.map_or(value, |floor| floor.x))?);
        let is_scaled = b.operands_of(average.x, Binary::Div.plain()).is_some_and(|[_, scale]| {
            with_constant(b, scale, Binary::Minimum).is_some_and(|(_, most)| most == LARGEST_SCALE)
        });
        require!(!is_scaled);
        let least = floor.map_or(0.0, |floor| (floor.epsilon / average.factor).sqrt());
        require!(least <= LARGEST_SCALE);
        let Average { x, ref axes, factor, .. } = average;
        let scale = b.formula([x], |[x]| {
            let peak = x.abs().apply(|b, x| b.reduce(Reduction::Max, x, axes, true));
            peak.max(least.max(LEAST)).min(LARGEST_SCALE)
        })?;
        let rest = b.formula([x, scale], |[x, scale]| {
            let mean = (x / scale).square().apply(|b, x| b.reduce(Reduction::Mean, x, axes, true));
            let Some(Floor { kind, .. }) = floor else { return mean };
            let held = least.max(LEAST);
            mean.binary(kind, (held / scale * (least / held)).square())
        })?;
        let may_vanish = least > 0.0 && (least / LEAST).powi(2) < LEAST;
        let (scale, rest) = (average.moved(b, scale)?, average.moved(b, rest)?);
        Ok((b.shape(rest) == b.shape(value)).then_some(Self { factor, scale, rest, may_vanish }))
    }

    /// `x` over the root, which itself may be out of range.
    fn divide(self, b: &mut Builder, x: Value) -> Result<Value> {
        b.formula([x, self.scale, self.rest], |[x, scale, rest]| {
            let quotient = x / scale * (rest.unary(Unary::Rsqrt) * self.factor.sqrt().recip());
            if self.may_vanish { quotient.when(x.ne(0.0), 0.0) } else { quotient }
        })
    }
}

/// `x * rsqrt(..)`, `x * (rsqrt(..) * gain)` and `x / sqrt(..)`.
pub fn normalized(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Pairwise(kind, activation), &[left, right]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    let under = |value, root: Unary| b.operands_of(value, root).map(|[under]| under);
    let with_gain = |[x, factor]: [Value; 2]| {
        let parts = b.operands_of(factor, Binary::Mul.plain());
        let parts = parts.into_iter().flat_map(|[a, b]| [(a, Some(b)), (b, Some(a))]);
        let mut parts = parts
            .filter(|(_, gain)| gain.is_some_and(|gain| b.tensor(gain).is_some()))
            .chain([(factor, None)]);
        b.tensor(x).is_none().then_some(())?;
        parts.find_map(|(root, gain)| Some((x, under(root, Unary::Rsqrt)?, gain)))
    };
    let (x, spread, gain) = need!(match kind {
        Binary::Mul => with_gain([left, right]).or_else(|| with_gain([right, left])),
        Binary::Div => under(right, Unary::Sqrt).map(|spread| (left, spread, None)),
        _ => None,
    });
    require!(b.tensor(x).is_none());
    let result = need!(Scaled::of(b, spread)?).divide(b, x)?;
    let result = gain.map_or(Ok(result), |gain| b.mul(result, gain))?;
    one(activation.as_unary().map_or(Ok(result), |kind| b.unary(kind, result)))
}

/// A root that is used in any other way.
pub fn root(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let is_inverse = match node.op.get() {
        Some(Unary::Rsqrt) => true,
        Some(Unary::Sqrt) => false,
        _ => return Ok(None),
    };
    let Scaled { factor, scale, rest, .. } = need!(Scaled::of(b, node.inputs[0])?);
    one(b.formula([scale, rest], |[scale, rest]| match is_inverse {
        true => rest.unary(Unary::Rsqrt) * factor.sqrt().recip() / scale,
        false => rest.sqrt() * factor.sqrt() * scale,
    }))
}

/// Spells L2_NORMALIZATION out, for [`normalized`].
pub fn l2(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Normalize::L2);
    one(b.formula([node.inputs[0]], |[x]| {
        let sum = x.square().apply(|b, x| b.reduce(Reduction::Sum, x, &[b.rank(x) - 1], true));
        x * sum.max(Normalize::LEAST_NORM.powi(2)).unary(Unary::Rsqrt)
    }))
}
