//! The layers of neural networks.

mod conv;
mod conv_transpose;
mod einsum;
mod matmul;
mod normalize;
mod patches;
mod pool;
mod resample;
mod resize;
mod window;

use super::Entry;
use crate::diagnostic::{Result, ensure};
use crate::ir::{Builder, DType, Dim, Value};

pub const FAMILIES: &[&[Entry]] = &[
    conv::ENTRIES,
    conv_transpose::ENTRIES,
    einsum::ENTRIES,
    matmul::ENTRIES,
    normalize::ENTRIES,
    patches::ENTRIES,
    pool::ENTRIES,
    resample::ENTRIES,
    resize::ENTRIES,
];

impl Builder {
    /// Runs `layer`, whose kernel has only float32, on operands of one type. Half-precision ones
    /// are widened, and the result is rounded back.
    fn in_float32<const N: usize>(
        &mut self,
        mut operands: [Value; N],
        layer: impl FnOnce(&mut Self, [Value; N]) -> Result<Value>,
    ) -> Result<Value> {
        let dtype = self.dtype(operands[0]);
        ensure!(fits_float32(dtype), UnsupportedUse, "LiteRT has no {dtype} kernel for it");
        for operand in &mut operands {
            *operand = self.cast(*operand, DType::F32)?;
        }
        let result = layer(self, operands)?;
        self.cast(result, dtype)
    }

    /// Makes one axis of the first `count`.
    fn merge_leading_axes(&mut self, x: Value, count: usize) -> Result<Value> {
        let others = (count..self.rank(x)).map(|axis| axis..axis + 1);
        self.merge_axes(x, &Vec::from_iter(std::iter::once(0..count).chain(others)))
    }

    /// Gives `vector` more axes of size 1, so that it lies along `axis` of `rank`.
    fn along_axis(&mut self, vector: Value, axis: usize, rank: usize) -> Result<Value> {
        let mut shape = vec![Dim::Fixed(1); rank];
        [shape[axis]] = self.shape_of_rank(vector, "each parameter")?;
        self.reshape_to(vector, &shape)
    }
}

fn fits_float32(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}
