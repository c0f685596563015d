//! One number for each value of a program, across its graphs, and for each variable.

use std::collections::HashMap;

use crate::ir::interpret::address;
use crate::ir::operators::VarHandle;
use crate::ir::{DType, Graph, Node, Program, Value};
use crate::support::diagnostic::Origin;

pub type Id = usize;

pub struct Values<'a> {
    pub count: usize,
    /// In the order in which they first run, with a loop or branch before its graphs.
    pub nodes: Vec<(&'a Graph, &'a Node)>,
    /// The source node of each value, or the input that it is.
    origins: Vec<Origin>,
    /// The first number of each graph, by its address.
    firsts: HashMap<usize, Id>,
    /// The number of the variable that each handle names.
    variables: HashMap<Id, Id>,
}

impl<'a> Values<'a> {
    pub fn of(program: &'a Program) -> Self {
        let (mut nodes, mut firsts, mut count) = (Vec::new(), HashMap::new(), 0);
        program.graphs().for_each(|graph| graph.walk(&mut |graph, node| nodes.push((graph, node))));
        for graph in program.graphs().chain(nodes.iter().flat_map(|(_, node)| node.op.subgraphs()))
        {
            firsts.insert(address(graph), count);
            count += graph.value_count();
        }
        let origins = vec![Origin::default(); count];
        let mut values =
            Self { count, nodes: nodes.clone(), origins, firsts, variables: HashMap::new() };
        for entry in &program.entries {
            for (name, &input) in entry.inputs.iter().zip(&entry.graph.inputs) {
                let id = values.id(&entry.graph, input);
                values.origins[id] = Origin::new(
                    entry.key.as_str().into(),
                    name.as_str().into(),
                    "Placeholder".into(),
                );
            }
        }
        let mut by_name = HashMap::new();
        for (graph, node) in nodes {
            let inner = node
                .op
                .subgraphs()
                .flat_map(|inner| inner.inputs.iter().map(move |&input| (inner, input)));
            for (graph, value) in node.outputs.iter().map(|&output| (graph, output)).chain(inner) {
                let id = values.id(graph, value);
                values.origins[id] = node.origin.clone();
            }
            if let Some(VarHandle { name }) = node.op.get() {
                let variable = *by_name.entry(name).or_insert_with(|| {
                    values.origins.push(node.origin.clone());
                    values.origins.len() - 1
                });
                values.variables.insert(values.id(graph, node.outputs[0]), variable);
            }
        }
        Self { count: values.origins.len(), ..values }
    }

    pub fn id(&self, graph: &Graph, value: Value) -> Id {
        self.firsts[&address(graph)] + value.index()
    }

    /// The variable that a node reads or writes through its first operand.
    pub fn variable(&self, graph: &Graph, node: &Node) -> Id {
        self.variables[&self.id(graph, node.inputs[0])]
    }

    pub fn origin(&self, id: Id) -> &Origin {
        &self.origins[id]
    }
}

/// Whether a value is there, and is one that can be quantized.
pub fn is_real(graph: &Graph, value: Value) -> bool {
    value != Value::ABSENT && graph.fact(value).dtype == DType::F32
}

/// Those of `values` that can be quantized.
pub fn reals<'a>(graph: &'a Graph, values: &'a [Value]) -> impl Iterator<Item = Value> + Clone {
    values.iter().copied().filter(|&value| is_real(graph, value))
}

/// Those of `values` that can be quantized and are no constants.
pub fn activations<'a>(
    graph: &'a Graph,
    values: &'a [Value],
) -> impl Iterator<Item = Value> + Clone {
    reals(graph, values).filter(|&value| graph.fact(value).tensor().is_none())
}
