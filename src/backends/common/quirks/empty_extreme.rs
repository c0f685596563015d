//! REDUCE_MAX and REDUCE_MIN of no elements give the last finite float32, and not an infinity.

use crate::ir::build::{Arithmetic, Sizes};
use crate::ir::operators::{Binary, Reduce, Reduction, resolve_axes};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Pending, Value, may_be_empty};
use crate::support::diagnostic::Result;

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&op, &[x, axes]) = (need!(node.op.get::<Reduce>()), node.inputs) else { return Ok(None) };
    let infinity = match (op.kind, b.dtype(x)) {
        (Reduction::Max, DType::F32) => f64::NEG_INFINITY,
        (Reduction::Min, DType::F32) => f64::INFINITY,
        _ => return Ok(None),
    };
    let shape = b.shape(x);
    let mut axes = resolve_axes(&need!(b.ints(axes)), shape.len())?;
    // A size that the result has too leaves nothing to get wrong.
    axes.retain(|&axis| {
        may_be_empty(&shape[axis..=axis]) && !node.results[0].dims().contains(&shape[axis])
    });
    require!(!axes.is_empty());
    let sizes = axes.iter().map(|&axis| b.dim(x, axis)).collect::<Result<Vec<_>>>()?;
    let count = b.product(&sizes)?;
    let has_elements = b.with_scalar(Binary::Greater, count, 0.0)?;
    let extreme = node.pass_on(b, op, node.inputs, node.results.to_vec())?[0];
    let infinity = b.scalar(DType::F32, infinity)?;
    one(b.select(has_elements, extreme, infinity))
}
