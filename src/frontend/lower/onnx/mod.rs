//! The ops of ONNX, and those of ONNX Runtime that optimized and quantized exports hold.
//!
//! A layer that has its channels first is written between two transposes, which `crate::passes::optimize` then
//! moves to the ends of the graph. Where TensorFlow has an op of the same meaning, its rule does the work.

mod attention;
mod attributes;
mod convolution;
mod detection;
mod elementwise;
pub mod glue;
mod indexing;
mod losses;
mod microsoft;
mod normalize;
mod pool;
mod products;
mod quantized;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod sequences;
mod shapes;
mod signal;
mod sizes;
mod slices;
mod sources;
mod windows;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use super::source_op::SourceOp;

pub use attributes::{OPSET, RESULT_COUNT, SLOTS, dtype};

/// What the names of the default domain's ops start with, before a dot.
pub const DOMAIN: &str = "onnx";

/// Of the default domain. Before 7, operands broadcast by other rules.
pub const OPSETS: RangeInclusive<i64> = 7..=29;

static ENTRIES: LazyLock<BTreeMap<&str, &SourceOp>> = LazyLock::new(|| {
    let families = [
        attention::ENTRIES,
        convolution::ENTRIES,
        detection::ENTRIES,
        elementwise::ENTRIES,
        indexing::ENTRIES,
        losses::ENTRIES,
        microsoft::ENTRIES,
        normalize::ENTRIES,
        pool::ENTRIES,
        products::ENTRIES,
        quantized::ENTRIES,
        recurrent::ENTRIES,
        reduce::ENTRIES,
        resize::ENTRIES,
        sample::ENTRIES,
        sequences::ENTRIES,
        shapes::ENTRIES,
        signal::ENTRIES,
        slices::ENTRIES,
        sources::ENTRIES,
        glue::LISTED,
    ];
    families.into_iter().flatten().map(|entry| (entry.name, entry)).collect()
});

pub fn entry(name: &str) -> Option<&'static SourceOp> {
    ENTRIES.get(name).copied().or_else(|| glue::ENTRIES.iter().find(|entry| entry.name == name))
}

/// Every entry that a file can name, in the order of the names.
pub fn entries() -> impl Iterator<Item = &'static SourceOp> {
    ENTRIES.values().copied()
}
