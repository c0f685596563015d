//! A factor such as 1/32768 on a model's input is folded into the first weights, which float16 then
//! holds with few digits or none. A power of two moves back to the input.

use super::range::LEAST;
use crate::backends::gpu::kernels::is_layer;
use crate::ir::build::Arithmetic;
use crate::ir::operators::Binary;
use crate::ir::rule::{need, require};
use crate::ir::{Builder, DType, Pending, Role, Value};
use crate::support::diagnostic::Result;

/// Below this largest weight, the ordinary ones lose digits.
const FAINT: f64 = 64.0 * LEAST;

/// Reading larger weights would slow every conversion, and first layers are seldom as large.
const MAX_READ: i64 = 1 << 20;

pub fn faint(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let ((slot, _), data) = (need!(node.op.weights()), need!(node.op.slot(Role::Data)));
    let weights = need!(b.tensor(node.inputs[slot]).filter(|_| is_layer(node.op)));
    require!(
        weights.dtype() == DType::F32 && weights.len() <= MAX_READ && !weights.has_byte_source()
    );
    let largest = f64::from(weights.magnitudes(None)?[0]);
    require!(largest > 0.0 && largest < FAINT);
    let factor = 2f64.powi(libm::ilogb(largest)).max(LEAST);
    let mut inputs = node.inputs.to_vec();
    inputs[slot] = b.with_scalar(Binary::Div, inputs[slot], factor)?;
    inputs[data] = b.with_scalar(Binary::Mul, inputs[data], factor)?;
    node.pass_on(b, node.op.clone(), &inputs, node.results.to_vec()).map(Some)
}
