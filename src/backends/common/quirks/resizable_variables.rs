//! Two faults with a variable whose shape can change:
//!
//! - XNNPACK writes a float variable in place even if the new value is larger, which overruns it. So
//!   it is stored as integers, which XNNPACK leaves alone.
//! - READ_VARIABLE resizes its result only if that is declared without dimensions.

use crate::ir::build::{Casts, Reshapes};
use crate::ir::operators::{AssignVariable, ReadVariable};
use crate::ir::rule::{need, one};
use crate::ir::{Builder, DType, Pending, Value, fixed_dims};
use crate::support::diagnostic::Result;

fn stored_type(dtype: DType) -> DType {
    match dtype {
        DType::F32 => DType::I32,
        DType::F16 => DType::I16,
        dtype => dtype,
    }
}

pub fn read(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &ReadVariable { dtype } = need!(node.op.get());
    let shape = need!(node.results[0].shape.clone().filter(|shape| fixed_dims(shape).is_none()));
    let stored = b.push(ReadVariable { dtype: stored_type(dtype) }, node.inputs)?;
    let stored = b.narrow_shape(stored, shape)?;
    one(b.bitcast(stored, dtype))
}

pub fn assign(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(&op @ AssignVariable { resizable: true }), &[handle, value]) =
        (node.op.get(), node.inputs)
    else {
        return Ok(None);
    };
    let stored = b.bitcast(value, stored_type(b.dtype(value)))?;
    node.pass_on(b, op, &[handle, stored], Vec::new()).map(Some)
}
