//! Gives each output of a graph a tensor of its own wherever the runtime needs one.
//!
//! It silently mixes up values if a loop body returns an input in another position, if a branch
//! returns one tensor twice, or if an entry returns an input. A RESHAPE copies the tensor.

use std::collections::HashSet;

use crate::diagnostic::Origin;
use crate::ir::op::{Activation, Binary};
use crate::ir::{DType, Dim, Fact, Graph, Node, Op, Tensor, Value, fixed_dims};

pub fn separate_outputs(graph: &mut Graph) {
    separate(graph, false, &Origin::default());
}

fn separate(graph: &mut Graph, is_body: bool, origin: &Origin) {
    for node in &mut graph.nodes {
        let is_loop = matches!(node.op, Op::While { .. });
        for (position, inner) in node.op.subgraphs_mut().enumerate() {
            separate(inner, is_loop && position == 1, &node.origin);
        }
    }
    let mut taken: HashSet<Value> = graph.inputs.iter().copied().collect();
    for slot in 0..graph.outputs.len() {
        let value = graph.outputs[slot];
        let before = graph.inputs.get(slot).copied().filter(|_| is_body);
        if before == Some(value) {
            continue;
        }
        // WHILE misses a change of shape in which the first dimension goes from 0 to 1 or back,
        // unless the body has a tensor whose shape is found only while it runs.
        let first_dim = |value| graph.fact(value).dims().first();
        let resized = before.is_some_and(|before| first_dim(before) != first_dim(value));
        if resized || !taken.insert(value) || graph.fact(value).tensor().is_some() {
            graph.outputs[slot] = copy(graph, value, resized, origin);
        }
    }
}

fn copy(graph: &mut Graph, value: Value, at_run_time: bool, origin: &Origin) -> Value {
    let fact = graph.fact(value).without_value();
    let vector = Fact::new(DType::I32, [Dim::from(fact.rank().map(|rank| rank as i64))]);
    let append = |graph: &mut Graph, op, inputs, fact| {
        let result = graph.add_value(fact);
        graph.nodes.push(Node { op, inputs, outputs: vec![result], origin: origin.clone() });
        result
    };
    let mut shape = match fact.shape.as_deref().and_then(fixed_dims) {
        Some(sizes) => {
            graph.add_value(Fact::constant(Tensor::from_i32s(&[sizes.len() as i64], &sizes)))
        }
        None => append(graph, Op::Shape, vec![value], vector.clone()),
    };
    if at_run_time {
        // MAXIMUM, unlike ADD, is never evaluated while the graph is prepared.
        let same = Op::Binary(Binary::Maximum, Activation::None);
        shape = append(graph, same, vec![shape, shape], vector);
    }
    append(graph, Op::Reshape, vec![value, shape], fact)
}
