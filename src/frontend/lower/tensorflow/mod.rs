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

use super::source_op::{Args, Rule, SourceOp};
use crate::ir::source::{Attr, Attrs};
use crate::ir::{Builder, Value};
use crate::support::diagnostic::Result;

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

/// The results of the op of this name, for a dialect that shares its rule.
pub fn all_as_tensorflow<const N: usize>(
    b: &mut Builder,
    op: &str,
    inputs: &[Value],
    attrs: [(&str, Attr); N],
) -> Result<Vec<Value>> {
    let args = Args { op, inputs, attrs: &attrs.into_iter().collect::<Attrs>() };
    match entry(op).map(|entry| &entry.rule) {
        Some(Rule::One(lower)) => Ok(vec![lower(b, &args)?]),
        Some(Rule::Many(lower)) => lower(b, &args),
        _ => unreachable!("{op} has no plain rule"),
    }
}

/// The first of them.
pub fn as_tensorflow<const N: usize>(
    b: &mut Builder,
    op: &str,
    inputs: &[Value],
    attrs: [(&str, Attr); N],
) -> Result<Value> {
    Ok(all_as_tensorflow(b, op, inputs, attrs)?[0])
}

pub fn text(text: &str) -> Attr {
    Attr::Bytes(text.to_owned().into())
}

pub fn list(numbers: impl IntoIterator<Item = i64>) -> Attr {
    Attr::List(numbers.into_iter().map(Attr::Int).collect())
}
