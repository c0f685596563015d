//! The data of constants: stored once each, and placed after the flatbuffer.

use std::collections::HashMap;

use bytes::Bytes;

use crate::ir::{DType, Tensor};
use crate::support::diagnostic::{Result, ensure};

/// A flatbuffer must be smaller than this. In a larger file, buffers are found by their offsets.
pub const MAX_FLATBUFFER: u64 = i32::MAX as u64;

/// Kernels want aligned data, and XNNPACK may read this far past its end.
const ALIGNMENT: u64 = 16;

/// Each buffer is a flatbuffer vector, so its length comes before it.
pub const LENGTH_PREFIX: u64 = 4;

/// Buffers up to this many bytes are told apart by their contents, and others by their recipes.
const MAX_SMALL: u64 = 1 << 14;

/// Different tensors with one fingerprint that another is compared with. It keeps the time linear.
const MAX_CANDIDATES: usize = 8;

/// Bytes by which all constants together may outgrow the elements that they repeat.
const MAX_REPEATED_BYTES: u64 = 2 << 30;

#[derive(Default)]
pub struct Buffers {
    tensors: Vec<Tensor>,
    by_contents: HashMap<Bytes, u32>,
    by_fingerprint: HashMap<u64, Vec<u32>>,
    repeated_bytes: u64,
}

pub struct Layout {
    /// The end of the flatbuffer.
    pub start: u64,
    /// Each buffer but the empty one, with the offset of its data in the file.
    pub buffers: Vec<(u64, Tensor)>,
    /// The end of the file.
    pub end: u64,
}

impl Buffers {
    /// The index of the buffer that holds `tensor`. Buffer 0 is the empty one.
    pub fn add(&mut self, tensor: &Tensor) -> Result<u32> {
        if tensor.dtype() == DType::String {
            return self.add_strings(tensor);
        }
        let next = self.tensors.len() as u32 + 1;
        match tensor.byte_len() {
            0 => Ok(0),
            1..=MAX_SMALL => {
                let tensor = tensor.load()?;
                let index = *self.by_contents.entry(tensor.bytes()?).or_insert(next);
                self.tensors.extend((index == next).then_some(tensor));
                Ok(index)
            }
            _ => {
                let candidates = self.by_fingerprint.entry(tensor.fingerprint()).or_default();
                for &index in candidates.iter().rev().take(MAX_CANDIDATES) {
                    if self.tensors[index as usize - 1].has_same_elements(tensor)? {
                        return Ok(index);
                    }
                }
                candidates.push(next);
                self.count_repeats(tensor, tensor.byte_len())?;
                self.tensors.push(tensor.clone());
                Ok(next)
            }
        }
    }

    /// The count of the strings, the offset of each and of the end, and then their bytes.
    fn add_strings(&mut self, tensor: &Tensor) -> Result<u32> {
        let strings = tensor.strings()?;
        let mut end = 4 * (strings.len() + 2);
        let size = end + strings.iter().map(Bytes::len).sum::<usize>();
        ensure!(size as u64 <= MAX_FLATBUFFER, Limit, "the constant {tensor:?} exceeds 2 GiB");
        self.count_repeats(tensor, size as u64)?;
        let mut packed = Vec::with_capacity(size);
        packed.extend((strings.len() as u32).to_le_bytes());
        packed.extend((end as u32).to_le_bytes());
        for string in &strings {
            end += string.len();
            packed.extend((end as u32).to_le_bytes());
        }
        strings.iter().for_each(|string| packed.extend_from_slice(string));
        self.add(&Tensor::from_bytes(DType::U8, &[size as i64], packed.into())?)
    }

    /// Keeps a few bytes of a model from filling the disk.
    fn count_repeats(&mut self, tensor: &Tensor, size: u64) -> Result<()> {
        let per_element = size / tensor.len().max(1) as u64;
        self.repeated_bytes += per_element * (tensor.len() - tensor.distinct_len()) as u64;
        ensure!(
            self.repeated_bytes <= MAX_REPEATED_BYTES,
            Limit,
            "with {tensor:?}, constants that repeat their elements expand to more than 2 GiB"
        );
        Ok(())
    }

    /// Places the buffers from `start` on.
    pub fn layout(&self, start: u64) -> Layout {
        let mut end = start;
        let place = |tensor: &Tensor| {
            let offset = (end + LENGTH_PREFIX).next_multiple_of(ALIGNMENT);
            end = offset + tensor.byte_len();
            (offset, tensor.clone())
        };
        let buffers = self.tensors.iter().map(place).collect();
        Layout { start, buffers, end: end + ALIGNMENT }
    }
}
