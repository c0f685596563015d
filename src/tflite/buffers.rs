//! The data of constants: stored once each, and placed after the flatbuffer.

use std::collections::HashMap;

use bytes::Bytes;

use crate::diagnostic::{Result, ensure};
use crate::ir::{DType, Tensor};

/// A flatbuffer must be smaller than this. In a larger file, buffers are found by their offsets.
pub const MAX_FLATBUFFER: u64 = i32::MAX as u64;

/// Kernels want aligned data, and XNNPACK may read this far past its end.
const ALIGNMENT: u64 = 16;

/// Each buffer is a flatbuffer vector, so its length comes before it.
pub const LENGTH_PREFIX: u64 = 4;

#[derive(Default)]
pub struct Buffers {
    tensors: Vec<Tensor>,
    indices: HashMap<Bytes, u32>,
}

/// Where each buffer's data starts in the file, and where the file ends.
pub struct Layout {
    pub buffers: Vec<(u64, Tensor)>,
    pub end: u64,
}

impl Buffers {
    /// The index of the buffer that holds `tensor`. Buffer 0 is the empty one.
    pub fn add(&mut self, tensor: &Tensor) -> Result<u32> {
        let tensor = match tensor.dtype() {
            DType::String => packed_strings(tensor)?,
            _ if tensor.len() == 0 => return Ok(0),
            _ => tensor.clone(),
        };
        Ok(*self.indices.entry(tensor.bytes()?).or_insert_with(|| {
            self.tensors.push(tensor);
            self.tensors.len() as u32
        }))
    }

    /// Places the buffers from `start` on.
    pub fn layout(&self, start: u64) -> Layout {
        let mut end = start;
        let place = |tensor: &Tensor| {
            let offset = (end + LENGTH_PREFIX).next_multiple_of(ALIGNMENT);
            end = offset + tensor.byte_len();
            (offset, tensor.clone())
        };
        Layout { buffers: self.tensors.iter().map(place).collect(), end: end + ALIGNMENT }
    }
}

/// The count of the strings, the offset of each and of the end, and then their bytes.
fn packed_strings(tensor: &Tensor) -> Result<Tensor> {
    let strings = tensor.strings()?;
    let mut end = 4 * (strings.len() + 2);
    let size = end + strings.iter().map(Bytes::len).sum::<usize>();
    ensure!(size as u64 <= MAX_FLATBUFFER, Limit, "the constant {tensor:?} is larger than 2 GiB");
    let mut packed = Vec::with_capacity(size);
    packed.extend((strings.len() as u32).to_le_bytes());
    packed.extend((end as u32).to_le_bytes());
    for string in &strings {
        end += string.len();
        packed.extend((end as u32).to_le_bytes());
    }
    strings.iter().for_each(|string| packed.extend_from_slice(string));
    Tensor::from_bytes(DType::U8, &[size as i64], packed.into())
}
