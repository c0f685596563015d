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

use super::SourceOp;

pub const FAMILIES: &[&[SourceOp]] = &[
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
