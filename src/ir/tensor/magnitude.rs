//! How large the elements of float32 weights are.

use std::ops::ControlFlow;

use super::Tensor;
use crate::diagnostic::{Result, ensure};
use crate::ir::DType;

/// Weights up to this count are read before any factor is folded into them.
const ALWAYS_READ: i64 = 1 << 14;

/// Factors from the inverse of this up to it spoil only weights far from those of a trained model.
const MODERATE: f32 = (1 << 24) as f32;

/// The least that a channel's largest weight may become. It leaves 16 bits for the smaller ones.
const LEAST: f32 = f32::MIN_POSITIVE * (1 << 16) as f32;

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

    /// Whether these factors, one for each index of `axis`, keep the weights in float32's range. A
    /// second reading of large weights would slow every conversion, so moderate factors pass unread.
    pub fn survives(&self, axis: usize, factors: &[f32]) -> Result<bool> {
        let is_moderate = |x: &f32| *x == 0.0 || (1.0 / MODERATE..=MODERATE).contains(&x.abs());
        if self.len() > ALWAYS_READ && factors.iter().all(is_moderate) {
            return Ok(true);
        }
        let largest = self.magnitudes(Some(axis))?;
        // Training leaves some channels with next to nothing, and those may vanish.
        let dead =
            (largest.iter().fold(0.0, |all: f32, &x| all.max(x)) / MODERATE).min(LEAST * MODERATE);
        Ok(largest.iter().zip(factors).all(|(&weight, &factor)| {
            let product = weight * factor.abs();
            let vanishes = product < LEAST && factor != 0.0 && factor.abs() < 1.0 && weight > dead;
            factor.is_finite() && !vanishes && (product.is_finite() || !weight.is_finite())
        }))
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
