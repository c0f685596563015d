//! How large the elements of float32 weights are.

use std::ops::ControlFlow;

use super::Tensor;
use crate::ir::DType;
use crate::support::diagnostic::{Result, ensure};

/// Weights up to this count are read before any factor is folded into them.
const ALWAYS_READ: i64 = 1 << 14;

/// Factors up to this overflow only weights far above those of a trained model. A weight that is
/// smaller than another by this factor is lost in its rounding.
const MODERATE: f32 = (1 << 24) as f32;

/// The least that a channel's largest weight may become. What underflows beside it is below its rounding.
const LEAST: f32 = f32::MIN_POSITIVE * MODERATE;

/// Weight decay leaves some channels with less than this.
const DEAD: f32 = LEAST * (1 << 16) as f32;

/// How many weights of each channel are looked at for one that survives.
const GLIMPSE: i64 = 8;

impl Tensor {
    /// Multiplies float32 elements by one factor for each index of `axis`. `None` if the products
    /// would overflow or underflow.
    pub fn scale(&self, axis: usize, factors: Vec<f32>) -> Result<Option<Self>> {
        if !self.survives(axis, &factors)? {
            return Ok(None);
        }
        let factors =
            self.along(Some(axis), DType::F32, factors.iter().map(|x| x.to_le_bytes()))?;
        Self::elementwise(DType::F32, &self.shape, vec![self.clone(), factors], |x, shape| {
            let (weights, factors) = (x[0].bytes()?, x[1].bytes()?);
            let pairs = weights.as_chunks().0.iter().zip(factors.as_chunks().0);
            let mut overflows = false;
            let products = Vec::from_iter(pairs.map(|(&weight, &factor)| {
                let weight = f32::from_le_bytes(weight);
                let product = weight * f32::from_le_bytes(factor);
                overflows |= (product.abs() > f32::MAX) & (weight.abs() <= f32::MAX);
                product.to_le_bytes()
            }));
            ensure!(
                !overflows,
                UnsupportedUse,
                "a scale overflows the weights that it is folded into; convert with --no-optimize"
            );
            Self::from_bytes(DType::F32, shape, products.into_flattened().into())
        })
    }

    /// Whether these factors, one for each index of `axis`, keep the weights in float32's range.
    pub fn survives(&self, axis: usize, factors: &[f32]) -> Result<bool> {
        let vanishes = |(weight, factor): (&f32, &f32)| {
            weight * factor.abs() < LEAST && *factor != 0.0 && factor.abs() < 1.0
        };
        // A second reading of large weights would slow every conversion. One weight of each channel
        // can rule out an underflow, and an overflow shows as they are written.
        if self.len() > ALWAYS_READ && factors.iter().all(|factor| factor.abs() <= MODERATE) {
            let seen = self.glimpse(axis)?.map(|part| part.magnitudes(Some(axis))).transpose()?;
            if seen.is_some_and(|seen| !seen.iter().zip(factors).any(vanishes)) {
                return Ok(true);
            }
        }
        let largest = self.magnitudes(Some(axis))?;
        let product = |(weight, factor): (&f32, &f32)| f64::from(*weight) * f64::from(factor.abs());
        let greatest = largest.iter().zip(factors).map(product).fold(0.0, f64::max);
        // A dead channel may vanish, if that is below the rounding of the others.
        let is_dead = |channel: (&f32, &f32)| {
            *channel.0 < DEAD && product(channel) * f64::from(MODERATE) <= greatest
        };
        Ok(largest.iter().zip(factors).all(|channel @ (weight, factor)| {
            let overflows = weight.is_finite() && !(weight * factor).is_finite();
            factor.is_finite() && !overflows && (!vanishes(channel) || is_dead(channel))
        }))
    }

    /// The first few elements at each index of `axis`, in memory.
    fn glimpse(&self, axis: usize) -> Result<Option<Self>> {
        let (mut sizes, mut room) = (self.shape().to_vec(), GLIMPSE);
        for (_, size) in sizes.iter_mut().enumerate().rev().filter(|&(at, _)| at != axis) {
            *size = room.min(*size);
            room /= *size;
        }
        self.corner(&sizes).map(|corner| corner.peek()).transpose()
    }

    /// The largest absolute value for each index of `axis`, or of the whole self. NaN beats them all.
    pub fn magnitudes(&self, axis: Option<usize>) -> Result<Vec<f32>> {
        let count = axis.map_or(1, |axis| self.shape()[axis]) as u32;
        let channels = self.along(axis, DType::U32, (0..count).map(u32::to_le_bytes))?;
        // Without their signs, floats are ordered as their bits are.
        let magnitude = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes) << 1 >> 1;
        let mut largest = vec![0; count as usize];
        _ = Tensor::scan(&[self, &channels.broadcast(self.shape())?], |parts| {
            let elements = parts[0].as_chunks().0.iter().map(magnitude);
            if let [only] = &mut largest[..] {
                *only = elements.fold(*only, u32::max);
            } else {
                for (element, &channel) in elements.zip(parts[1].as_chunks().0) {
                    let largest = &mut largest[u32::from_le_bytes(channel) as usize];
                    *largest = element.max(*largest);
                }
            }
            ControlFlow::Continue(())
        })?;
        Ok(largest.into_iter().map(f32::from_bits).collect())
    }
}
