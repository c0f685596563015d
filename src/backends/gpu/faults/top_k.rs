//! It gets TOPK_V2 wrong, so the CPU must run it.

use crate::ir::operators::*;
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

/// The CPU's kernels take any type under a later version, which the accelerator does not know.
pub fn later_version(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    b.push_many_as(AtVersion(TopK, (2, "1.14.0")), node.inputs, node.results.to_vec()).map(Some)
}
