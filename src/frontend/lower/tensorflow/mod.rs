//! TensorFlow ops, one file for each family.
//!
//! A family's [`SourceOp`] list says what each op is in terms of operators, so an op needs no inference
//! or folding of its own.

mod array;
mod flow;
mod linalg;
mod math;
mod nms;
mod nn;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::source_op::SourceOp;

static ENTRIES: LazyLock<BTreeMap<&str, &SourceOp>> = LazyLock::new(|| {
    let groups = [
        array::FAMILIES,
        flow::FAMILIES,
        linalg::FAMILIES,
        math::FAMILIES,
        nms::FAMILIES,
        nn::FAMILIES,
    ];
    let mut entries = BTreeMap::new();
    for entry in groups.into_iter().flatten().copied().flatten() {
        let earlier = entries.insert(entry.name, entry);
        assert!(earlier.is_none(), "{} has two entries", entry.name);
    }
    entries
});

pub fn entry(name: &str) -> Option<&'static SourceOp> {
    ENTRIES.get(name).copied()
}

/// Every entry, in the order of the names.
pub fn entries() -> impl Iterator<Item = &'static SourceOp> {
    ENTRIES.values().copied()
}
