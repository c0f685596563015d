//! The layers of neural networks, and the image ops around them.

mod color;
mod conv;
mod conv_gradient;
mod conv_transpose;
mod ctc;
mod einsum;
mod matmul;
mod normalize;
mod omitted;
mod patches;
mod pool;
mod pool_gradient;
mod resample;
mod resize;
mod sample;
mod track;
mod window;

use crate::frontend::lower::source_op::SourceOp;

pub const FAMILIES: &[&[SourceOp]] = &[
    color::ENTRIES,
    conv::ENTRIES,
    conv_gradient::ENTRIES,
    conv_transpose::ENTRIES,
    ctc::ENTRIES,
    einsum::ENTRIES,
    matmul::ENTRIES,
    normalize::ENTRIES,
    omitted::ENTRIES,
    patches::ENTRIES,
    pool::ENTRIES,
    pool_gradient::ENTRIES,
    resample::ENTRIES,
    resize::ENTRIES,
    sample::ENTRIES,
];
