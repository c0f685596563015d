//! What the integer kernels of LiteRT and Micro lose, beside the rounding of an exact result.

use rayon::prelude::*;

use crate::ir::operators::{Binary, Normalize, Pairwise, Quantize, Reduce, Reduction};
use crate::ir::{Bits, DType, Graph, Node, PIECE, QuantParams, Scaling, Tensor, zeros};
use crate::support::diagnostic::Result;

/// The least power in the table of the 16-bit SOFTMAX, beside 1 for the row's peak. It is about
/// exp(-10), and stands for every lower score too.
pub const SOFTMAX_FLOOR: f32 = 2.0 / 32768.0;

/// Of the bias of Micro's SUM, the share that gives about the mean of its decibels and LiteRT's.
const SUM_SHARE: f32 = 0.6;

/// With a longer shift between them, two roundings are as good as one.
const MAX_SHIFT: i32 = 6;

/// The result that the kernel of `node` stores on `quant`, if the true one is `exact`.
pub fn stored(
    graph: &Graph,
    node: &Node,
    operands: &[Option<Tensor>],
    exact: &Tensor,
    quant: QuantParams,
) -> Result<Tensor> {
    let scale = |slot: usize| Some(graph.facts(&node.inputs).get(slot)?.quant?.scale);
    let (Some(Some(input)), Some(from)) = (operands.first(), scale(0)) else {
        return rounded(exact, quant, 0.0);
    };
    if node.op.integers().scaling == Scaling::Averages {
        return halves_away_from_level_0(exact, quant);
    }
    let summed = match node.op.get().map(|&Reduce { kind, .. }| kind) {
        Some(Reduction::Mean) => Some((input.len() / exact.len().max(1)).max(1)),
        Some(Reduction::Sum) => Some(1),
        _ => None,
    };
    let shift = |unit: f32| -1 - (unit / quant.scale).log2().floor() as i32;
    let shift = match (quant.bits(), summed) {
        (Bits::Sixteen, _) if node.op == Normalize::Softmax => {
            return floored_softmax(input)?.snapped(quant);
        }
        _ if node.op == Normalize::L2 => return unit_rows(exact)?.snapped(quant),
        (Bits::Sixteen, Some(divisor)) => {
            return wrapped(exact, f64::from(from) / divisor as f64)?.snapped(quant);
        }
        (Bits::Sixteen, None) => 0,
        (_, Some(divisor)) => shift(from) + divisor.ilog2() as i32,
        _ if node.op.is::<Quantize>() => shift(from),
        _ if matches!(node.op.get(), Some(Pairwise(Binary::Mul, _))) => {
            scale(1).map_or(0, |other| shift(from * other))
        }
        _ => 0,
    };
    // The kernel rounds a product, and rounds again as it shifts it. The second rounding takes halves
    // away from 0, and a long sum of such results adds that bias up.
    let bias =
        if (1..=MAX_SHIFT).contains(&shift) { quant.scale / (2 << shift) as f32 } else { 0.0 };
    // Only Micro's SUM does so. One file runs on both, so the estimate lies between them.
    let is_sum = matches!(node.op.get(), Some(Reduce { kind: Reduction::Sum, .. }));
    // The result of a QUANTIZE is on the quantization already.
    let exact = if node.op.is::<Quantize>() { input } else { exact };
    rounded(exact, quant, if is_sum { bias * SUM_SHARE } else { bias })
}

/// Moves each element away from 0 by `bias`, and then to the nearest real of the quantization.
fn rounded(exact: &Tensor, quant: QuantParams, bias: f32) -> Result<Tensor> {
    if quant.dtype == DType::I32 {
        return exact.snapped(quant);
    }
    let nearest = quant.nearest();
    let reals = exact.f32s()?;
    let round = |from: &[f32], to: &mut [f32]| {
        to.iter_mut().zip(from).for_each(|(y, &x)| *y = nearest(x + bias.copysign(x)))
    };
    let mut stored = zeros(reals.len());
    if reals.len() > PIECE {
        reals.par_chunks(PIECE).zip(stored.par_chunks_mut(PIECE)).for_each(|(x, y)| round(x, y));
    } else {
        round(&reals, &mut stored);
    }
    Tensor::from_f32s(DType::F32, exact.shape(), stored)
}

/// An average often lies halfway between two quantized values. After a ReLU most of those are negative, so most
/// of those go down, which the next layer adds up.
fn halves_away_from_level_0(exact: &Tensor, quant: QuantParams) -> Result<Tensor> {
    let (nearest, middle, nudge) = (quant.nearest(), quant.real(0), quant.scale / 512.0);
    let reals = exact.f32s()?.iter().map(|&x| nearest(x + nudge.copysign(x - middle))).collect();
    Tensor::from_f32s(DType::F32, exact.shape(), reals)
}

/// The integer kernel has no least norm.
fn unit_rows(exact: &Tensor) -> Result<Tensor> {
    let (width, mut reals) = (exact.shape().last().map_or(1, |&size| size.max(1)), exact.floats()?);
    for row in reals.chunks_mut(width as usize) {
        let norm = row.iter().map(|x| x * x).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
        row.iter_mut().for_each(|x| *x /= norm);
    }
    Tensor::from_floats(DType::F32, exact.shape(), reals)
}

/// Each element is an int32 sum of `unit`s, which overflows.
fn wrapped(exact: &Tensor, unit: f64) -> Result<Tensor> {
    let period = unit * (1u64 << 32) as f64;
    let reals = exact.floats()?.into_iter().map(|x| x - (x / period).round() * period);
    Tensor::from_floats(DType::F32, exact.shape(), reals)
}

/// Its powers are whole numbers of 2⁻¹⁵.
fn floored_softmax(scores: &Tensor) -> Result<Tensor> {
    let (width, mut shares) =
        (scores.shape().last().map_or(1, |&size| size.max(1)), scores.f32s()?.to_vec());
    shares.par_chunks_mut(width as usize).for_each(|row| {
        let peak = row.iter().copied().fold(f32::MIN, f32::max);
        let power = |x: f32| (libm::expf(x - peak) * 32768.0).round() / 32768.0;
        row.iter_mut().for_each(|x| *x = power(*x).max(SOFTMAX_FLOOR));
        let sum = row.iter().map(|&x| f64::from(x)).sum::<f64>() as f32;
        row.iter_mut().for_each(|x| *x /= sum);
    });
    Tensor::from_f32s(DType::F32, scores.shape(), shares)
}
