//! XNNPACK's LOGISTIC gives NaN for finite magnitudes above 1e26. A mask such as -1e30 leads there.

use crate::ir::build::Formulas;
use crate::ir::operators::Unary;
use crate::ir::rule::require;
use crate::ir::{Builder, DType, Pending, Value};
use crate::support::diagnostic::Result;
use crate::support::limits::MAX_FOLD_GROWTH;

/// A constant from here on can push a later result into that range.
const HUGE: f32 = 1e20;

/// Past this, the function is 0 or 1 in float32.
const SATURATED: f64 = 128.0;

/// How many operators may lie between the constant and the function.
const MAX_DISTANCE: u32 = 6;

/// A node with more operands is searched only this far, which bounds the work.
const MAX_OPERANDS: usize = 3;

pub fn clip(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Unary::Logistic);
    let x = node.inputs[Unary::INPUT];
    require!(meets_huge_constant(b, x, MAX_DISTANCE)?);
    let clipped = b.formula([x], |[x]| x.max(-SATURATED).min(SATURATED))?;
    node.pass_on(b, Unary::Logistic, &[clipped], node.results.to_vec()).map(Some)
}

fn meets_huge_constant(b: &Builder, x: Value, distance: u32) -> Result<bool> {
    if b.dtype(x) != DType::F32 {
        return Ok(false);
    }
    if let Some(tensor) = b.tensor(x) {
        let tensor = tensor.splat_element().unwrap_or(tensor);
        let is_read = (1..=MAX_FOLD_GROWTH).contains(&tensor.len());
        return Ok(is_read && (HUGE..=f32::MAX).contains(&tensor.magnitudes(None)?[0]));
    }
    let Some(node) = b.producer(x).filter(|_| distance > 0) else { return Ok(false) };
    // Of a layer, only the bias can be a mask. Its weights would take long to read.
    let weights = node.op.weights().map(|(slot, _)| node.inputs[slot]);
    let is_layer = weights.is_some();
    for operand in node.operands().filter(|&operand| Some(operand) != weights).take(MAX_OPERANDS) {
        if meets_huge_constant(b, operand, if is_layer { 0 } else { distance - 1 })? {
            return Ok(true);
        }
    }
    Ok(false)
}
