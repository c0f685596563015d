//! Keeps the runtime from overwriting a tensor that is still needed.
//!
//! LiteRT's arena planner lets some kernels write over an operand that has no other reader. It counts
//! the readers of that operand and of the tensor that owns the memory, but not of those in between.
//! With `sum = a + b`, computed over `a`, the product `reshape(sum) * 2` overwrites `sum` for its other
//! readers. A second reader of the operand prevents that, and a RESHAPE is one that costs nothing.

use crate::backends::common::kernels::Kernel;
use crate::ir::operators::{Bitcast, Reshape};
use crate::ir::{Fact, Graph, Node, Tensor, Value, element_count};

/// What is known of the memory behind a value.
#[derive(Clone, Copy, PartialEq)]
enum Memory {
    Own,
    /// It may be that of an earlier tensor.
    Borrowed,
    /// It may also hold a tensor whose other readers the planner overlooks.
    Exposed,
}

/// It counts readers as the runtime will, so no pass may follow it.
pub fn guard_shared_memory(graph: &mut Graph) {
    let uses = graph.use_counts();
    let mut memory = vec![Memory::Own; graph.value_count()];
    for mut node in std::mem::take(&mut graph.nodes) {
        node.op.subgraphs_mut().for_each(guard_shared_memory);
        if node.op == Reshape || node.op.is::<Bitcast>() {
            let viewed = node.inputs[0].index();
            memory[node.outputs[0].index()] = match memory[viewed] {
                Memory::Borrowed if uses[viewed] > 1 => Memory::Exposed,
                Memory::Exposed => Memory::Exposed,
                Memory::Own | Memory::Borrowed => Memory::Borrowed,
            };
        }
        let overwrites = Kernel::of(&node.op, graph.facts(&node.inputs)).overwrites;
        for operand in node.operands().take(overwrites).filter(|_| !node.outputs.is_empty()) {
            if uses[operand.index()] > 1 || !fits_in(graph, node.outputs[0], operand) {
                continue;
            }
            if memory[operand.index()] == Memory::Exposed {
                add_reader(graph, operand, &node);
            } else if graph.fact(operand).tensor().is_none() {
                memory[node.outputs[0].index()] = Memory::Borrowed;
            }
        }
        graph.nodes.push(node);
    }
}

fn fits_in(graph: &Graph, result: Value, operand: Value) -> bool {
    let count = |value| element_count(graph.fact(value).dims());
    count(result).may_equal(count(operand))
}

fn add_reader(graph: &mut Graph, value: Value, before: &Node) {
    let fact = graph.fact(value);
    let flat = Fact { quant: fact.quant, ..Fact::new(fact.dtype, [element_count(fact.dims())]) };
    let outputs = vec![graph.add_value(flat)];
    let shape = graph.add_value(Fact::constant(Tensor::from_i32s(&[1], &[-1])));
    let origin = before.origin.clone();
    graph.nodes.push(Node { op: Reshape.into(), inputs: vec![value, shape], outputs, origin });
}
