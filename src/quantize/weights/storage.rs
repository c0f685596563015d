//! The type in which the options ask for weights to be stored.

use super::blocks::LEAST_BLOCK;
use crate::backends::SmallWeights;
use crate::ir::Node;
use crate::options::pattern::Pattern;
use crate::options::{Options, Quantization, Target, WeightType};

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

/// That of each node.
pub struct Storages {
    pub usual: Storage,
    named: Vec<(Pattern, Storage)>,
}

impl Storages {
    pub fn of(options: &Options) -> Self {
        let int4 = Storage::Int4(options.block_size.map_or(LEAST_BLOCK, i64::from));
        let usual = match options.quantize {
            Some(Quantization::Fp16) => Storage::Fp16,
            Some(Quantization::DynamicInt8) => Storage::Int8,
            Some(Quantization::DynamicInt4) => int4,
            _ => Storage::Float32,
        };
        let named = options.weight_types.iter().map(|(pattern, kind)| {
            let storage = match kind {
                WeightType::Float32 => Storage::Float32,
                WeightType::Fp16 => Storage::Fp16,
                WeightType::Int8 => Storage::Int8,
                WeightType::Int4 => int4,
            };
            (Pattern::new(pattern), storage)
        });
        Self { usual, named: named.collect() }
    }

    /// What `--weight-type` asks for.
    pub fn named(&self, node: &Node) -> Option<Storage> {
        self.named
            .iter()
            .rfind(|(pattern, _)| pattern.names(&node.origin))
            .map(|&(_, storage)| storage)
    }

    pub fn at(&self, node: &Node) -> Storage {
        self.named(node).unwrap_or(self.usual)
    }

    pub fn any(&self, is: impl Fn(Storage) -> bool) -> bool {
        is(self.usual) || self.named.iter().any(|&(_, storage)| is(storage))
    }
}

impl Storage {
    pub fn is_int4(self) -> bool {
        matches!(self, Self::Int4(_))
    }

    /// Whether weights that the source stores as integers may go to kernels that take integers.
    /// On a CPU those round each input to 8 bits. The GPU's expand the weights instead.
    pub fn allows_hybrid_kernels(self, target: Target) -> bool {
        matches!(self, Self::Int8 | Self::Int4(_))
            || target.profile().small_weights == SmallWeights::Expanded
    }
}
