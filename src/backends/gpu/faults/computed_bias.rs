//! It gets a layer wrong whose bias is no constant.

use crate::ir::build::Fills;
use crate::ir::operators::*;
use crate::ir::rule::{need, one};
use crate::ir::{Builder, DType, Pending, Role, Value, fixed_dims};
use crate::support::diagnostic::Result;

pub fn separate_bias(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let slot = need!(node.op.slot(Role::Bias));
    let bias = *need!(
        node.inputs.get(slot).filter(|&&bias| bias != Value::ABSENT && b.tensor(bias).is_none())
    );
    // Zeros of a dynamic shape would be computed too.
    need!(fixed_dims(&b.shape(bias)));
    let (mut op, mut inputs) = (node.op.clone(), node.inputs.to_vec());
    let activation =
        need!(activation_mut(&mut op).map(|fused| std::mem::replace(fused, Activation::None)));
    inputs[slot] = b.zeros(DType::F32, &b.shape(bias))?;
    let product = b.push_as(op, &inputs, node.results[0].clone())?;
    one(b.push(Pairwise(Binary::Add, activation), &[product, bias]))
}
