//! LiteRT runs a RESHAPE in its operand's memory even if the shape is known only at run time. Its
//! result is then not dynamic, so a new shape does not reach the operators behind it: they keep the
//! one of the first call, or of a loop's first step. A dynamic operand shares no memory, and a
//! BROADCAST_TO whose sizes depend on that shape makes one.

use crate::backends::common::site::computed_early;
use crate::ir::operators::{Binary, BroadcastTo, Reduce, Reduction, Reshape, ShapeOf};
use crate::ir::{DType, Dim, Fact, Graph, Node, Op, Tensor, Value};

pub fn make_operands_dynamic(graph: &mut Graph) {
    // A shape that follows from others changes only in a resize, which prepares every operator again.
    let early = computed_early(graph);
    for mut node in std::mem::take(&mut graph.nodes) {
        node.op.subgraphs_mut().for_each(make_operands_dynamic);
        if let (true, &[x, shape]) = (node.op == Reshape, &node.inputs[..]) {
            let dynamic =
                graph.fact(node.outputs[0]).dims().iter().filter(|dim| dim.fixed().is_none());
            let is_shared = graph.fact(x).tensor().is_none()
                && graph.fact(x).dtype != DType::String
                && !graph.inputs.contains(&x);
            if dynamic.count() > 1
                && is_shared
                && graph.fact(shape).tensor().is_none()
                && !early.contains(&shape)
            {
                node.inputs[0] = dynamic_copy(graph, &node, x, shape);
            }
        }
        graph.nodes.push(node);
    }
}

fn dynamic_copy(graph: &mut Graph, before: &Node, x: Value, shape: Value) -> Value {
    let axis = graph.add_value(Fact::constant(Tensor::from_i32s(&[1], &[0])));
    let (copy, vector) = (graph.fact(x).without_value(), graph.fact(shape).without_value());
    let own = Fact::new(DType::I32, [Dim::Fixed(copy.dims().len() as i64)]);
    let mut add = |op: Op, inputs: &[Value], result: Fact| {
        let (result, origin) = (graph.add_value(result), before.origin.clone());
        graph.nodes.push(Node { op, inputs: inputs.into(), outputs: vec![result], origin });
        result
    };
    let zeros = add(Binary::Sub.plain().into(), &[shape, shape], vector);
    let largest = Reduce { kind: Reduction::Max, keep_dims: false };
    let zero = add(largest.into(), &[zeros, axis], Fact::new(DType::I32, []));
    let sizes = add(ShapeOf.into(), &[x], own.clone());
    let sizes = add(Binary::Add.plain().into(), &[sizes, zero], own);
    add(BroadcastTo.into(), &[x, sizes], copy)
}
