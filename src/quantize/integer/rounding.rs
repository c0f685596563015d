//! Rounds weights to int8 or int4, with GPTQ-style rounding and bias correction.
//!
//! Rounding each to the nearest integer is best for that weight, but not for the layer's result. Inputs
//! are correlated, so the error of one weight can be made up for in those not yet rounded. What
//! remains on average goes into the bias.

use std::collections::BTreeMap;

use rayon::prelude::*;

use crate::ir::tensor::Scales;
use crate::ir::{DType, Fact, LEAST_SCALE, ROUNDING, Range, Tensor};
use crate::quantize::analysis::layers::{Matrix, Moments};
use crate::support::diagnostic::{Result, ensure};

const MAX_WEIGHT: f32 = 127.0;
const MAX_INT4_WEIGHT: f32 = 7.0;

/// With 4 bits, the scales that are tried clip up to this many 32nds of the largest weight.
const MOST_CLIPPED: u8 = 20;

/// A row's scale is at least this share of the largest, which keeps kernels' multipliers in range.
const LEAST_SHARE: f32 = 1.0 / (1 << 16) as f32;

/// For clustered weights, between the finest step and twice that.
const STEPS_TRIED: usize = 512;

/// The share of the mean variance that is added to each, against directions that no sample shows.
const DAMPING: f64 = 0.01;

#[derive(Clone, Copy, Default)]
pub struct Method<'a> {
    pub moments: Option<&'a Moments>,
    /// Whether rows may already be quantized, by quantization-aware training.
    pub is_trained: bool,
    /// Factors by which equalization has scaled the input channels, and the output channels.
    pub input_factors: Option<&'a [f32]>,
    pub output_factors: Option<&'a [f32]>,
    /// Whether the scale is per-tensor, although the kernel takes per-channel scales.
    pub is_per_tensor: bool,
    pub is_int4: bool,
    /// For each row, if its bias needs one.
    pub least_scales: Option<&'a [f32]>,
}

impl Method<'_> {
    pub fn is_per_channel(self, matrix: &Matrix) -> bool {
        matrix.allows_per_channel && !self.is_per_tensor
    }

    fn max_weight(self) -> f32 {
        if self.is_int4 { MAX_INT4_WEIGHT } else { MAX_WEIGHT }
    }
}

#[derive(Clone)]
pub struct Rounded {
    pub fact: Fact,
    /// For each row.
    pub scales: Vec<f32>,
    /// What the rounding adds to each channel of the result on average, for bias correction.
    pub drift: Vec<f32>,
    /// The power of the weights' errors over their own.
    pub noise_ratio: f64,
}

pub fn round(matrix: &Matrix, method: Method) -> Result<Rounded> {
    let is_as_stored = method.least_scales.is_none()
        && !method.is_int4
        && method.is_per_channel(matrix) == matrix.allows_per_channel;
    if let Some(stored) = matrix.in_source.as_ref().filter(|_| is_as_stored)
        && let Some(Scales { values, axis, zero }) = stored.scales()
    {
        return Ok(Rounded {
            fact: Fact::quantized(
                stored.clone().in_int4_if(false),
                Scales { values: values.clone(), axis: *axis, zero: *zero },
            ),
            scales: values.iter().copied().cycle().take(matrix.rows).collect(),
            drift: vec![0.0; matrix.rows],
            noise_ratio: 0.0,
        });
    }
    ensure!(
        matrix.largest.is_finite(),
        UnsupportedUse,
        "weights that are not finite cannot be quantized"
    );
    let (mut weights, depth) = (matrix.load()?, matrix.depth.max(1));
    let group_of = |row: usize| row / (matrix.rows / matrix.groups).max(1);
    let factors = Vec::from_iter(
        (0..matrix.groups).map(|group| column_factors(matrix, group, method.input_factors)),
    );
    if method.input_factors.or(method.output_factors).is_some() {
        for (row, weights) in weights.chunks_mut(depth).enumerate() {
            let own = method.output_factors.map_or(1.0, |factors| factors[row]);
            weights
                .iter_mut()
                .zip(&factors[group_of(row)])
                .for_each(|(weight, factor)| *weight *= own / factor);
        }
    }
    let scales = scales(matrix, &weights, method);
    let statistics = |group| {
        let moments = method.moments.filter(|moments| moments.count > 0)?;
        Statistics::new(moments, group, &factors[group], matrix.is_clustered)
    };
    let statistics = Vec::from_iter((0..matrix.groups).map(statistics));
    let mut integers = vec![0; weights.len()];
    let rows =
        weights.par_chunks(depth).zip(integers.par_chunks_mut(depth)).zip(&scales).enumerate();
    let sums: Vec<[f64; 3]> = rows
        .map(|(row, ((weights, integers), &scale))| {
            round_row(
                weights,
                [scale, method.max_weight()],
                statistics[group_of(row)].as_ref(),
                integers,
            )
        })
        .collect();
    let total = |at: usize| sums.iter().map(|row| row[at]).sum::<f64>();
    let integers =
        Tensor::from_bytes(DType::I8, &[matrix.rows as i64, matrix.depth as i64], integers.into())?;
    let (values, axis) = if method.is_per_channel(matrix) {
        (scales.clone(), Some(matrix.axis))
    } else {
        (vec![scales[0]], None)
    };
    Ok(Rounded {
        fact: Fact::quantized(
            matrix.stored(&integers)?.in_int4_if(method.is_int4),
            Scales { values, axis, zero: 0 },
        ),
        drift: sums.iter().map(|row| row[0] as f32).collect(),
        noise_ratio: total(1) / total(2).max(f64::MIN_POSITIVE),
        scales,
    })
}

/// For each weight of a row in `group`, the factor of the channel that it reads.
fn column_factors(matrix: &Matrix, group: usize, channels: Option<&[f32]>) -> Vec<f32> {
    let own = channels.map_or(&[1.0][..], |all| {
        &all[group * all.len() / matrix.groups..][..all.len() / matrix.groups]
    });
    own.iter().copied().cycle().take(matrix.depth).collect()
}

fn scales(matrix: &Matrix, weights: &[f32], method: Method) -> Vec<f32> {
    let of = |weights: &[f32]| {
        let largest = Range::of(weights).magnitude();
        if method.is_int4 {
            return clipping_step(weights, largest);
        }
        let trained = method.is_trained.then(|| trained_step(weights, largest)).flatten();
        let clustered = || matrix.is_clustered.then(|| clustered_step(weights, largest));
        trained.or_else(clustered).unwrap_or(largest / MAX_WEIGHT)
    };
    let mut scales = match method.is_per_channel(matrix) {
        true => Vec::from_iter(weights.chunks(matrix.depth.max(1)).map(of)),
        false => vec![of(weights); matrix.rows],
    };
    let least = (Range::of(&scales).high * LEAST_SHARE).max(LEAST_SCALE);
    let shared = method
        .least_scales
        .filter(|_| !method.is_per_channel(matrix))
        .map_or(0.0, |all| Range::of(all).high);
    for (row, scale) in scales.iter_mut().enumerate() {
        *scale = scale.max(least).max(shared).max(method.least_scales.map_or(0.0, |all| all[row]));
    }
    scales
}

/// The step of least error for 4 bits, which are too few to spend on a rare large weight.
fn clipping_step(weights: &[f32], largest: f32) -> f32 {
    let error = |step: f32| {
        let nearest =
            |w: f32| (w / step).clamp(-MAX_INT4_WEIGHT, MAX_INT4_WEIGHT) + ROUNDING - ROUNDING;
        weights.iter().map(|&w| (nearest(w) * step - w).powi(2)).sum::<f32>()
    };
    let steps =
        (0..=MOST_CLIPPED).map(|at| largest / MAX_INT4_WEIGHT * (1.0 - f32::from(at) / 32.0));
    steps
        .map(|step| (error(step), step))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(0.0, |best| best.1)
}

/// The finest step of which all `weights` are whole multiples that fit int8. It survives the batch
/// norms that were folded in after training rounded them.
fn trained_step(weights: &[f32], largest: f32) -> Option<f32> {
    let fits = |step: &f32| {
        weights.iter().map(|w| w / step).all(|integer| (integer - integer.round()).abs() < 1e-3)
    };
    (1..=MAX_WEIGHT as u8).rev().map(|count| largest / f32::from(count)).find(fits)
}

/// The step whose multiples come nearest to a few distinct values. All weights of a cluster share their
/// error, so it does not average out.
fn clustered_step(weights: &[f32], largest: f32) -> f32 {
    let mut counts = BTreeMap::<u32, f32>::new();
    weights.iter().for_each(|w| *counts.entry(w.to_bits()).or_default() += 1.0);
    let error = |step: f32| {
        let miss = |w: f32| (w / step).round() * step - w;
        counts.iter().map(|(&w, count)| count * miss(f32::from_bits(w)).powi(2)).sum::<f32>()
    };
    let steps =
        (0..STEPS_TRIED).map(|at| largest / MAX_WEIGHT * (1.0 + at as f32 / STEPS_TRIED as f32));
    steps
        .map(|step| (error(step), step))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .map_or(0.0, |best| best.1)
}

/// Of the vectors that one group's rows are multiplied by.
struct Statistics {
    mean: Vec<f32>,
    /// The columns by ascending variance, and in that order the Cholesky factor of their covariance.
    order: Vec<usize>,
    factor: Vec<f32>,
}

impl Statistics {
    /// With `only_mean`, each weight goes to the nearest integer, so equal ones stay equal.
    fn new(moments: &Moments, group: usize, factors: &[f32], only_mean: bool) -> Option<Self> {
        let (depth, count) = (factors.len(), moments.count as f64);
        let mean =
            Vec::from_iter(moments.sums[group * depth..][..depth].iter().map(|sum| sum / count));
        let scaled_mean =
            mean.iter().zip(factors).map(|(&mean, factor)| mean as f32 * factor).collect();
        let Some(products) =
            moments.products.chunks((depth * depth).max(1)).nth(group).filter(|_| !only_mean)
        else {
            return Some(Self { mean: scaled_mean, order: Vec::new(), factor: Vec::new() });
        };
        let covariance = |i: usize, j: usize| {
            let product = f64::from(products[i.max(j) * depth + i.min(j)]) / count;
            (product - mean[i] * mean[j]) * f64::from(factors[i] * factors[j])
        };
        let mut order = Vec::from_iter(0..depth);
        order.sort_by(|&i, &j| covariance(i, i).total_cmp(&covariance(j, j)));
        let damping = DAMPING * (0..depth).map(|i| covariance(i, i)).sum::<f64>() / depth as f64;
        // With few vectors for their length, most correlations are chance.
        let doubt = 1.0 + 0.5 * depth as f64 / count;
        let damped = |i: usize, j: usize| match covariance(order[i], order[j]) {
            own if i == j => own * doubt + damping,
            other => other,
        };
        let factor = cholesky(depth, damped).unwrap_or_default();
        Some(Self { mean: scaled_mean, order, factor })
    }
}

/// The lower triangle whose product with its transpose has these elements, if there is one.
///
/// Not `faer`'s: that picks its vector width and fused multiply-adds by the processor, and the last
/// bits of the factor decide which way weights round.
fn cholesky(size: usize, element: impl Fn(usize, usize) -> f64) -> Option<Vec<f32>> {
    let mut lower = vec![0.0; size * size];
    for i in 0..size {
        for j in 0..=i {
            let rest = element(i, j) - dot(&lower[i * size..][..j], &lower[j * size..][..j]);
            lower[i * size + j] = if i == j {
                Some(rest).filter(|&rest| rest > 0.0 && rest.is_finite())?.sqrt()
            } else {
                rest / lower[j * size + j]
            };
        }
    }
    Some(lower.into_iter().map(|x| x as f32).collect())
}

/// In lanes, which become vector instructions.
fn dot(left: &[f64], right: &[f64]) -> f64 {
    let ((lefts, left), (rights, right), mut sums) =
        (left.as_chunks::<8>(), right.as_chunks::<8>(), [0.0; 8]);
    for (x, y) in lefts.iter().zip(rights) {
        (0..8).for_each(|lane| sums[lane] += x[lane] * y[lane]);
    }
    sums.iter().sum::<f64>() + left.iter().zip(right).map(|(x, y)| x * y).sum::<f64>()
}

/// Gives the row's drift, the power of its errors, and its own.
fn round_row(
    weights: &[f32],
    [scale, most]: [f32; 2],
    statistics: Option<&Statistics>,
    integers: &mut [u8],
) -> [f64; 3] {
    let nearest = |x: f32| (x / scale).clamp(-most, most) + ROUNDING - ROUNDING;
    let mut rounded = Vec::from_iter(weights.iter().map(|&weight| nearest(weight)));
    if let Some(Statistics { order, factor, .. }) =
        statistics.filter(|known| !known.factor.is_empty())
    {
        // What the errors so far add to the result, along each axis of the factor.
        let mut owed = vec![0.0; weights.len()];
        for (at, (&column, row)) in order.iter().zip(factor.chunks(weights.len())).enumerate().rev()
        {
            // A weight that was pruned stays 0.
            if weights[column] != 0.0 {
                rounded[column] = nearest(weights[column] - owed[at] / row[at]);
            }
            let error = rounded[column] * scale - weights[column];
            owed[..at].iter_mut().zip(row).for_each(|(owed, share)| *owed += share * error);
        }
    }
    integers
        .iter_mut()
        .zip(&rounded)
        .for_each(|(integer, &rounded)| *integer = (rounded + ROUNDING).to_bits() as u8);
    let errors = || rounded.iter().zip(weights).map(|(integer, weight)| integer * scale - weight);
    let drift = statistics
        .map_or(0.0, |known| errors().zip(&known.mean).map(|(error, mean)| error * mean).sum());
    [drift, errors().map(|x| x * x).sum(), weights.iter().map(|x| x * x).sum()].map(f64::from)
}
