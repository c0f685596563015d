//! The type in which the options ask for weights to be stored.

use super::blocks::LEAST_BLOCK;
use crate::backends::SmallWeights;
use crate::options::{Options, Quantization, Target};

/// A layer with fewer weights than this is not worth the loss of precision.
pub const MIN_ELEMENTS: i64 = 1024;

/// How the weights are stored that the source has in float32.
#[derive(Clone, Copy, PartialEq)]
pub enum Storage {
    Float32,
    Fp16,
    Int8,
    /// In blocks of up to this size. Layers that have no such kernel get int8.
    Int4(i64),
}

impl Storage {
    pub fn of(options: &Options) -> Self {
        match options.quantize {
            Some(Quantization::Fp16) => Self::Fp16,
            Some(Quantization::DynamicInt8) => Self::Int8,
            Some(Quantization::DynamicInt4) => {
                Self::Int4(options.block_size.map_or(LEAST_BLOCK, i64::from))
            }
            _ => Self::Float32,
        }
    }

    /// Whether weights that the source stores as integers may go to kernels that take integers.
    /// On a CPU those round each input to 8 bits. The GPU's expand the weights instead.
    pub fn allows_hybrid_kernels(self, target: Target) -> bool {
        matches!(self, Self::Int8 | Self::Int4(_))
            || target.profile().small_weights == SmallWeights::Expanded
    }
}
