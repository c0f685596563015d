//! Its DYNAMIC_UPDATE_SLICE does not move a negative corner to 0, as the CPU's does.

use crate::compose::Arithmetic;
use crate::diagnostic::Result;
use crate::ir::{Builder, Node, Pending, Value};
use crate::operators::{Binary, DynamicUpdateSlice};
use crate::rule::{need, require};

pub fn is_update(node: &Node) -> bool {
    node.op == DynamicUpdateSlice
}

/// It runs before list writes become this operator. Their positions are never negative.
pub fn clamp(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == DynamicUpdateSlice);
    let [whole, part, corner] = need!(node.inputs.try_into().ok());
    let floor = b.operands_of(corner, Binary::Maximum.plain());
    let is_clamped = floor.is_some_and(|[_, floor]| b.uniform(floor) == Some(0.0));
    // The CPU runs one with a constant corner.
    require!(!is_clamped && b.tensor(corner).is_none());
    let corner = b.with_scalar(Binary::Maximum, corner, 0.0)?;
    node.pass_on(b, DynamicUpdateSlice, &[whole, part, corner], node.results.to_vec()).map(Some)
}
