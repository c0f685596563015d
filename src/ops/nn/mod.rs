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
use crate::diagnostic::Result;
use crate::ir::{Builder, Dim, Value};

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
