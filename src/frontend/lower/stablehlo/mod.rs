//! The ops of StableHLO, and those of CHLO and the custom calls that JAX writes beside them.
//!
//! StableHLO has no layers: `crate::passes::canonicalize` puts back together what JAX took apart.
//! Where TensorFlow has an op of the same meaning, its rule does the work.

mod attributes;
mod calls;
mod compact;
mod convolution;
mod elementwise;
mod indexing;
mod layout;
mod product;
mod reduce;
mod region;
mod resize;
mod slices;
mod sort;
mod window;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::source_op::SourceOp;

use super::tensorflow::{as_tensorflow, list, text};
use attributes::{Attributes, other_axes};
pub use attributes::{
    CUSTOM_CALL, KEEPS_DYNAMIC_SIZES, REGION, RESULT_SHAPE, RESULT_TYPE, UNKNOWN_PLATFORM,
};
pub use slices::{border, computed_border};

static ENTRIES: LazyLock<BTreeMap<&str, &SourceOp>> = LazyLock::new(|| {
    let families = [
        calls::ENTRIES,
        convolution::ENTRIES,
        elementwise::ENTRIES,
        indexing::ENTRIES,
        layout::ENTRIES,
        product::ENTRIES,
        reduce::ENTRIES,
        slices::ENTRIES,
        sort::ENTRIES,
        window::ENTRIES,
    ];
    families.into_iter().flatten().map(|entry| (entry.name, entry)).collect()
});

pub fn entry(name: &str) -> Option<&'static SourceOp> {
    ENTRIES.get(name).copied()
}

/// Every entry, in the order of the names.
pub fn entries() -> impl Iterator<Item = &'static SourceOp> {
    ENTRIES.values().copied()
}
