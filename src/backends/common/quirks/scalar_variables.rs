//! READ_VARIABLE makes a result without dimensions a dynamic tensor. CompiledModel cannot bind an
//! output to one, and the GPU accelerator refuses it. So a scalar is stored as a vector of one element.

use crate::ir::build::Reshapes;
use crate::ir::operators::{AssignVariable, ReadVariable};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Dim, Fact, Pending, Value};
use crate::support::diagnostic::Result;

pub fn read(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &op @ ReadVariable { dtype } = need!(node.op.get());
    require!(node.results[0].rank() == Some(0));
    let stored = b.push_as(op, node.inputs, Fact::new(dtype, [Dim::Fixed(1)]))?;
    one(b.reshape_to(stored, &[]))
}

pub fn assign(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(&op @ AssignVariable { resizable: false }), &[handle, value]) =
        (node.op.get(), node.inputs)
    else {
        return Ok(None);
    };
    require!(b.fact(value).rank() == Some(0));
    let stored = b.expand_dims(value, 0)?;
    b.push_many(op, &[handle, stored]).map(Some)
}
