//! Narrows float32 tensors. Each is read once to find its range, and again as it is written.

use std::collections::HashMap;

use half::f16;

use super::blocks::{BLOCK_SIZES, best_scale, has_range_for, in_blocks};
use super::recover::{Nibbles, byte_scales, nibble_scale, nibbles};
use crate::ir::rule::{need, require};
use crate::ir::tensor::Scales;
use crate::ir::{DType, ROUNDING, Tensor};
use crate::support::diagnostic::Result;
use crate::support::limits::MAX_FOLD_GROWTH;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    F16,
    /// Symmetric: per-channel along `axis`, or else per-tensor.
    I8 {
        axis: Option<usize>,
    },
    /// In blocks of this size, or of the largest smaller one that divides a row.
    I4 {
        size: i64,
    },
    /// The quantized values that the source has, per-channel along the first axis.
    StoredI8,
    /// The same in blocks.
    StoredI4,
    /// The very tensor that a `.tflite` source has.
    AsInSource,
}

/// The fingerprint and shape of a tensor, and what it was narrowed to.
type Key = (u64, Vec<i64>, Form);

/// Remembers what it has narrowed, because loops and signatures share their weights.
#[derive(Default)]
pub struct NarrowedWeights {
    narrowed: Vec<Tensor>,
    seen: HashMap<Key, (Tensor, Option<usize>)>,
}

impl NarrowedWeights {
    /// A number for [`Self::get`], or `None` if `form` cannot hold the tensor.
    pub fn narrow(&mut self, tensor: &Tensor, form: Form) -> Result<Option<usize>> {
        let key = (tensor.fingerprint(), tensor.shape().to_vec(), form);
        if let Some((earlier, id)) = self.seen.get(&key)
            && earlier.has_same_elements(tensor)?
        {
            return Ok(*id);
        }
        let narrowed = narrow(tensor, form)?;
        let id = narrowed.is_some().then_some(self.narrowed.len());
        self.narrowed.extend(narrowed);
        self.seen.insert(key, (tensor.clone(), id));
        Ok(id)
    }

    pub fn get(&self, id: usize) -> &Tensor {
        &self.narrowed[id]
    }
}

fn narrow(tensor: &Tensor, form: Form) -> Result<Option<Tensor>> {
    // Narrowing a huge splat would hide it from the limit on repeated elements.
    if tensor.dtype() != DType::F32 || tensor.len() > tensor.distinct_len().max(MAX_FOLD_GROWTH) {
        return Ok(None);
    }
    match form {
        Form::F16 => {
            let largest = tensor.magnitudes(None)?[0];
            let normal = f16::MIN_POSITIVE.to_f32()..=f16::MAX.to_f32();
            if largest != 0.0 && !normal.contains(&largest) {
                return Ok(None);
            }
            tensor.map_f32(DType::F16, None, &[0.0], |x, _| f16::from_f32(x).to_le_bytes())
        }
        Form::I8 { axis } => {
            let largest = tensor.magnitudes(axis)?;
            if !largest.iter().all(|largest| largest.is_finite()) {
                return Ok(None);
            }
            // XNNPACK refuses a scale that is zero or subnormal.
            let values = Vec::from_iter(largest.iter().map(|x| (x / 127.0).max(f32::MIN_POSITIVE)));
            in_bytes(tensor, axis, values)
        }
        Form::I4 { size } => {
            let fits = |block: &i64| *block <= size && tensor.shape()[1] % block == 0;
            let size = need!(BLOCK_SIZES.into_iter().find(fits));
            require!(has_range_for(tensor.magnitudes(None)?[0]));
            in_blocks(tensor, size, best_scale).map(Some)
        }
        Form::AsInSource => Ok(tensor.narrow_source().map(|source| source.tensor.clone())),
        Form::StoredI8 => in_bytes(tensor, Some(0), need!(byte_scales(tensor)?)),
        Form::StoredI4 => {
            let Nibbles { size, has_offsets } = need!(nibbles(tensor)?);
            require!(!has_offsets && tensor.shape()[1] % size == 0);
            in_blocks(tensor, size, |block| nibble_scale(block).unwrap_or(0.0)).map(Some)
        }
    }
}

fn in_bytes(tensor: &Tensor, axis: Option<usize>, values: Vec<f32>) -> Result<Option<Tensor>> {
    let round = |x: f32, scale: f32| [(x / scale + ROUNDING).to_bits() as u8];
    let integers = tensor.map_f32(DType::I8, axis, &values, round)?;
    Ok(integers.map(|integers| integers.with_scales(Scales { values, axis, zero: 0 })))
}
