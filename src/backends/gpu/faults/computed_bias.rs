//! It gets a layer wrong whose bias is no constant, and drops the bias of a dense layer whose weights are none.

use crate::ir::build::Fills;
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Pending, Role, Value, fixed_dims};
use crate::support::diagnostic::Result;

pub fn separate_bias(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let slot = need!(node.op.slot(Role::Bias));
    let bias = *need!(
        node.inputs.get(slot).filter(|&&bias| bias != Value::ABSENT && b.tensor(bias).is_none())
    );
    // Zeros of a dynamic shape would be computed too.
    need!(fixed_dims(&b.shape(bias)));
    let zeros = b.zeros(DType::F32, &b.shape(bias))?;
    added_afterwards(b, node, slot, zeros)
}

/// It must come before weights are narrowed, since those that a DEQUANTIZE expands count as constants.
pub fn beside_computed_weights(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(
        node.op.is::<FullyConnected>() && b.tensor(node.inputs[FullyConnected::WEIGHTS]).is_none()
    );
    without_bias(b, node)
}

pub fn without_bias(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(
        node.op.is::<FullyConnected>() && b.facts(node.inputs).get(FullyConnected::BIAS).is_some()
    );
    added_afterwards(b, node, FullyConnected::BIAS, Value::ABSENT)
}

/// The bias in `slot` gives way to `nothing`.
fn added_afterwards(
    b: &mut Builder,
    node: &Pending,
    slot: usize,
    nothing: Value,
) -> Result<Option<Vec<Value>>> {
    let (mut op, mut inputs) = (node.op.clone(), node.inputs.to_vec());
    let activation =
        need!(activation_mut(&mut op).map(|fused| std::mem::replace(fused, Activation::None)));
    let bias = std::mem::replace(&mut inputs[slot], nothing);
    let product = b.push_as(op, &inputs, node.results[0].clone())?;
    one(b.push(Pairwise(Binary::Add, activation), &[product, bias]))
}
