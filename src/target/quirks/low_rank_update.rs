//! The GPU accelerator writes to the wrong place in a DYNAMIC_UPDATE_SLICE below rank 4. It refuses
//! dynamic tensors, so only fixed shapes need the higher rank.

use crate::compose::{Casts, Joins, Reshapes};
use crate::diagnostic::{Origin, Result};
use crate::ir::{Builder, Fact, Graph, Node, Pending, Tensor, Value, fixed_dims};
use crate::operators::{DynamicUpdateSlice, Reshape, While};
use crate::rule::{need, one, require};

const RANK: usize = 4;

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(DynamicUpdateSlice), &[whole, part, corner]) = (node.op.get(), node.inputs) else {
        return Ok(None);
    };
    let shape = b.shape(whole);
    require!(shape.len() < RANK && fixed_dims(&shape).is_some());

    let zeros = b.int_vector(&vec![0; RANK - shape.len()]);
    let zeros = b.cast(zeros, b.dtype(corner))?;
    let inputs = [
        b.with_leading_ones(whole, RANK)?,
        b.with_leading_ones(part, RANK)?,
        b.concat(&[zeros, corner], 0)?,
    ];
    let written = b.push(DynamicUpdateSlice, &inputs)?;
    one(b.reshape_to(written, &shape))
}

/// A loop carries a tensor that it updates at the higher rank, or each step would copy all of it.
pub fn carry_reshaped(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let op = need!(node.op.get::<While>());
    let updated = updated_variables(&op.body);
    require!(!updated.is_empty());
    let (mut op, mut inputs, mut results) =
        (op.clone(), node.inputs.to_vec(), node.results.to_vec());
    for &(slot, before, after) in &updated {
        results[slot] = op.body.fact(after).without_value();
        inputs[slot] = b.reshape_to(inputs[slot], results[slot].dims())?;
        let in_cond = op.cond.add_value(results[slot].clone());
        replace_input(&mut op.cond, slot, in_cond);
        op.body.nodes.retain(|node| node.outputs != [before]);
        replace_input(&mut op.body, slot, before);
        op.body.outputs[slot] = after;
    }
    let mut results = node.pass_on(b, op, &inputs, results)?;
    for (slot, ..) in updated {
        results[slot] = b.reshape_to(results[slot], node.results[slot].dims())?;
    }
    Ok(Some(results))
}

/// Each variable that is reshaped, updated and reshaped back, with its values before and after the
/// updates.
fn updated_variables(body: &Graph) -> Vec<(usize, Value, Value)> {
    let producers = body.producers();
    let producer = |value: Value| Some(&body.nodes[producers[value.index()]?]);
    let reshaped = |value| Some(producer(value).filter(|node| node.op == Reshape)?.inputs[0]);
    let overwritten = |&value: &Value| {
        Some(producer(value).filter(|node| node.op == DynamicUpdateSlice)?.inputs[0])
    };
    let variable = |slot: usize| {
        let after = reshaped(body.outputs[slot])?;
        let before = std::iter::successors(overwritten(&after), overwritten).last()?;
        let is_fixed = |value: Value| fixed_dims(body.fact(value).dims()).is_some();
        let fits = is_fixed(after) && is_fixed(body.inputs[slot]);
        (fits && reshaped(before)? == body.inputs[slot]).then_some((slot, before, after))
    };
    (0..body.outputs.len()).filter_map(variable).collect()
}

/// Makes `new` the input, and the old input a reshape of it.
fn replace_input(graph: &mut Graph, slot: usize, new: Value) {
    let old = std::mem::replace(&mut graph.inputs[slot], new);
    let sizes = fixed_dims(graph.fact(old).dims()).unwrap_or_default();
    let sizes = graph.add_value(Fact::constant(Tensor::from_i32s(&[sizes.len() as i64], &sizes)));
    let (inputs, outputs) = (vec![new, sizes], vec![old]);
    graph.nodes.insert(0, Node { op: Reshape.into(), inputs, outputs, origin: Origin::default() });
}
