//! Layers, matrix products and CUMSUM keep their running sum in float16, which stops taking in terms
//! that are much smaller than it. Reductions sum in float32, so only their result must fit.

use crate::backends::common::substitute;
use crate::ir::build::{Arithmetic, Fills, Reshapes, Slices};
use crate::ir::operators::{
    Activation, BatchMatMul, Binary, Conv2d, Cumsum, FullyConnected, Pairwise, Reduce, Reduction,
    activation_mut,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Pending, Value, element_count};
use crate::support::diagnostic::Result;

/// A layer with at most this many rows shares each sum among threads, which makes it shorter.
pub const FEW_ROWS: i64 = 16;

/// The terms of a short piece and of a long one. A sum of up to two pieces stays whole.
const SHORT: i64 = 128;
const LONG: i64 = 1024;

/// Pieces get longer if there would be more short ones than this, or more of any length.
const MAX_SHORT_PIECES: i64 = 12;
const MAX_PIECES: i64 = 64;

/// Halving the terms gains 3 dB, and costs one more pass over the result for each piece. That pays in
/// the products and dense layers of a transformer, but not in a wide last one or in convolutions.
fn piece(node: &Pending, terms: i64) -> Option<i64> {
    let (width, rows) = node.results[0].dims().split_last()?;
    let has_many_rows = element_count(rows).fixed()? > FEW_ROWS;
    let is_short = node.op.is::<BatchMatMul>()
        || node.op.is::<FullyConnected>()
            && has_many_rows
            && width.fixed()? <= MAX_SHORT_PIECES * terms;
    let piece = if is_short { (terms / MAX_SHORT_PIECES).clamp(SHORT, LONG) } else { LONG };
    (terms > 2 * piece).then_some(piece.max(terms / MAX_PIECES))
}

/// ```text
/// x @ w  =>  x[:n] @ w[:n] + x[n:] @ w[n:]
/// ```
pub fn in_pieces(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &[x, weights, ..] = node.inputs else { return Ok(None) };
    let axes = if let Some(&BatchMatMul { adj_x, adj_y }) = node.op.get() {
        [b.rank(x) - 1 - usize::from(adj_x), b.rank(weights) - 2 + usize::from(adj_y)]
    } else {
        require!(node.op.is::<FullyConnected>() || node.op.is::<Conv2d>());
        [need!(b.rank(x).checked_sub(1)), b.rank(weights) - 1]
    };
    let terms = node.op.work(b.facts(node.inputs), node.results).terms(node.result());
    let depth = b.shape(x)[axes[0]];
    let piece = need!(piece(node, terms));
    require!(b.dtype(x) == DType::F32 && b.shape(weights)[axes[1]] == depth);
    require!(b.tensor(weights).is_none_or(|weights| weights.scales().is_none()));
    let depth = need!(depth.fixed());
    // A power of two keeps whole the blocks in which weights are quantized.
    let length = (piece * depth / terms).max(4);
    let length = (length as u64).next_power_of_two() as i64;
    require!(length < depth);
    let mut op = node.op.clone();
    let activation =
        activation_mut(&mut op).map(|fused| std::mem::replace(fused, Activation::None));
    let (mut inputs, mut sums) = (node.inputs.to_vec(), Vec::new());
    for start in (0..depth).step_by(length as usize) {
        for (slot, axis) in axes.into_iter().enumerate() {
            inputs[slot] =
                b.slice_axis(node.inputs[slot], axis, start, Some(depth.min(start + length)))?;
        }
        sums.push(node.pass_on(b, op.clone(), &inputs, node.results.to_vec())?[0]);
        if let Some(bias) = inputs.get_mut(2).filter(|bias| **bias != Value::ABSENT) {
            *bias = b.zeros(DType::F32, &b.shape(*bias))?;
        }
    }
    while sums.len() > 1 {
        let pairs =
            sums.chunks(2).map(|pair| pair[1..].iter().try_fold(pair[0], |x, &y| b.add(x, y)));
        sums = pairs.collect::<Result<_>>()?;
    }
    one(activation
        .and_then(Activation::as_unary)
        .map_or(Ok(sums[0]), |kind| b.unary(kind, sums[0])))
}

pub fn running(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(node.op.is::<Cumsum>() && node.results[0].dtype == DType::F32);
    let axis = need!(b.ints(node.inputs[Cumsum::AXIS]))[0] as usize;
    require!(need!(node.results[0].dims().get(axis)).fixed() > Some(2 * SHORT));
    substitute::cumsum_by_doubling(b, node)
}

/// ```text
/// sum(x) / n  =>  mean(x) * (count / n)
/// ```
pub fn mean(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Pairwise(kind @ (Binary::Mul | Binary::Div), _), &[sum, number]) =
        (need!(node.op.get()), node.inputs)
    else {
        return Ok(None);
    };
    require!(*node.op == kind.plain() && b.dtype(sum) == DType::F32);
    let (&op, &[x, axes]) = need!(b.made_by::<Reduce>(sum)) else { return Ok(None) };
    let factor = need!(b.uniform(number)).powi(if kind == Binary::Mul { 1 } else { -1 });
    require!(
        op.kind == Reduction::Sum && factor.abs() < 1.0 && b.shape(sum) == node.results[0].dims()
    );
    let [terms, sums] = [x, sum].map(|value| element_count(&b.shape(value)).fixed());
    let count = need!(need!(terms).checked_div(need!(sums)).filter(|&count| count > 0));
    let mean = b.push(Reduce { kind: Reduction::Mean, ..op }, &[x, axes])?;
    let mean = b.reshape_like(mean, sum)?;
    one(b.with_scalar(Binary::Mul, mean, factor * count as f64))
}
