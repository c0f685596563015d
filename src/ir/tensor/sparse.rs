//! Tensors that a file holds without their zeros.

use super::Tensor;
use crate::support::diagnostic::Result;

/// The size of the narrowest of the format's types for indices that holds this one.
pub fn index_bytes(largest: i64) -> i64 {
    match largest {
        ..=0xff => 1,
        0x100..=0xffff => 2,
        _ => 4,
    }
}

impl Tensor {
    /// Marks it as sparse, with so many elements that are not 0. That is the last thing to be done to it.
    pub fn with_nonzeros(self, count: i64) -> Self {
        Self { nonzeros: Some(count), ..self }
    }

    /// `None` unless it is marked as sparse.
    pub fn nonzeros(&self) -> Option<i64> {
        self.nonzeros
    }

    /// Gives the position and the bytes of each, in order. Masked weights are often -0, which counts as 0.
    pub fn for_each_nonzero(&self, mut visit: impl FnMut(i64, &[u8])) -> Result<()> {
        let (size, unsigned) =
            (self.element_size()?, if self.dtype.is_float() { 0x7f } else { 0xff });
        for (at, element) in (0..).zip(self.bytes()?.chunks_exact(size)) {
            if element[size - 1] & unsigned != 0
                || element[..size - 1].iter().any(|&byte| byte != 0)
            {
                visit(at, element);
            }
        }
        Ok(())
    }
}
