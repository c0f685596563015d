//! The GPU accelerator writes to the wrong place in a DYNAMIC_UPDATE_SLICE below rank 4. It refuses
//! dynamic tensors, so a shape with several dynamic dimensions, which a RESHAPE would make one, stays as it is.

use crate::backends::common::editor::constant_sizes;
use crate::ir::build::{Casts, Joins, Reshapes};
use crate::ir::operators::{DynamicUpdateSlice, Reshape, While};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Dim, Fact, Graph, Node, Pending, Tensor, Value};
use crate::support::diagnostic::{Origin, Result};

const RANK: usize = 4;

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(DynamicUpdateSlice), &[whole, part, corner]) = (node.op.get(), node.inputs) else {
        return Ok(None);
    };
    let shape = b.shape(whole);
    require!(shape.len() < RANK && constant_sizes(&shape).is_some());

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
    let mut updated = updated_variables(&op.body);
    updated.retain(|&(slot, ..)| {
        let sizes = |fact: &Fact| constant_sizes(fact.dims());
        let carried = sizes(op.body.fact(op.body.inputs[slot]));
        let ends =
            [b.fact(node.inputs[slot]), op.cond.fact(op.cond.inputs[slot]), &node.results[slot]];
        ends.into_iter().all(|fact| sizes(fact) == carried)
    });
    require!(!updated.is_empty());
    let (mut op, mut inputs, mut results) =
        (op.clone(), node.inputs.to_vec(), node.results.to_vec());
    for &(slot, before, after) in &updated {
        // Each graph has its own name for the dynamic dimension.
        let carried = op.body.fact(after).without_value();
        let named_as = |fact: &Fact| {
            let dynamic = fact.dims().iter().find(|dim| dim.fixed().is_none());
            let rename = |dim: &Dim| *dynamic.filter(|_| dim.fixed().is_none()).unwrap_or(dim);
            Fact::new(carried.dtype, Vec::from_iter(carried.dims().iter().map(rename)))
        };
        let first = named_as(b.fact(inputs[slot]));
        inputs[slot] = b.reshape_to(inputs[slot], first.dims())?;
        results[slot] = named_as(&results[slot]);
        let in_cond = named_as(op.cond.fact(op.cond.inputs[slot]));
        let in_cond = op.cond.add_value(in_cond);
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
        let [first, last] = [body.inputs[slot], body.outputs[slot]].map(|x| body.fact(x).dims());
        let dynamic = |dims: &[Dim]| dims.iter().copied().find(|dim| dim.fixed().is_none());
        let inner = body.fact(after).dims();
        let fits = first == last
            && dynamic(first) == dynamic(inner)
            && constant_sizes(first).and(constant_sizes(inner)).is_some();
        (fits && reshaped(before)? == body.inputs[slot]).then_some((slot, before, after))
    };
    (0..body.outputs.len()).filter_map(variable).collect()
}

/// Makes `new` the input, and the old input a reshape of it.
fn replace_input(graph: &mut Graph, slot: usize, new: Value) {
    let old = std::mem::replace(&mut graph.inputs[slot], new);
    let sizes = constant_sizes(graph.fact(old).dims()).unwrap_or_default();
    let sizes = graph.add_value(Fact::constant(Tensor::from_i32s(&[sizes.len() as i64], &sizes)));
    let (inputs, outputs) = (vec![new, sizes], vec![old]);
    graph.nodes.insert(0, Node { op: Reshape.into(), inputs, outputs, origin: Origin::default() });
}
