//! The layers of neural networks, and the image ops around them.

mod color;
mod conv;
mod conv_transpose;
mod einsum;
mod matmul;
mod normalize;
mod omitted;
mod patches;
mod pool;
mod resample;
mod resize;
mod sample;
mod window;

use super::Entry;
use crate::diagnostic::Result;
use crate::ir::{Builder, Value};

pub const FAMILIES: &[&[Entry]] = &[
    color::ENTRIES,
    conv::ENTRIES,
    conv_transpose::ENTRIES,
    einsum::ENTRIES,
    matmul::ENTRIES,
    normalize::ENTRIES,
    omitted::ENTRIES,
    patches::ENTRIES,
    pool::ENTRIES,
    resample::ENTRIES,
    resize::ENTRIES,
    sample::ENTRIES,
];

impl Builder {
    /// Makes one axis of the first `count`.
    fn merge_leading_axes(&mut self, x: Value, count: usize) -> Result<Value> {
        let others = (count..self.rank(x)).map(|axis| axis..axis + 1);
        self.merge_axes(x, &Vec::from_iter(std::iter::once(0..count).chain(others)))
    }
}
