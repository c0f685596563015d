//! A text form of graphs, for snapshots and debugging. It shows only the smallest constants.

use std::collections::HashMap;
use std::fmt;

use super::{Graph, Program, Tensor, Value};

const MAX_SHOWN_ELEMENTS: i64 = 8;

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for entry in &self.entries {
            writeln!(f, "signature {:?} {:?} -> {:?}", entry.key, entry.inputs, entry.outputs)?;
            print(f, &entry.graph, 1)?;
        }
        if let Some(graph) = &self.initializer {
            writeln!(f, "initializer")?;
            print(f, graph, 1)?;
        }
        Ok(())
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        print(f, self, 0)
    }
}

fn print(f: &mut fmt::Formatter<'_>, graph: &Graph, depth: usize) -> fmt::Result {
    let indent = "  ".repeat(depth);
    let defined = graph.inputs.iter().chain(graph.nodes.iter().flat_map(|node| &node.outputs));
    let numbers: HashMap<Value, usize> = defined.copied().zip(0..).collect();
    let name = |value: &Value| match numbers.get(value) {
        Some(number) => format!("%{number}"),
        None if *value == Value::ABSENT => "_".into(),
        None => graph.fact(*value).tensor().map_or_else(|| "<undefined>".into(), constant),
    };
    let uses = |values: &[Value]| values.iter().map(name).collect::<Vec<_>>().join(", ");
    let typed = |value: &Value| {
        let fact = graph.fact(*value);
        let quant = fact.quant.map(|quant| format!(" as {quant}")).unwrap_or_default();
        format!("{}: {fact}{quant}", name(value))
    };
    let definitions = |values: &[Value]| values.iter().map(typed).collect::<Vec<_>>().join(", ");

    writeln!(f, "{indent}inputs({})", definitions(&graph.inputs))?;
    for node in &graph.nodes {
        let (outputs, inputs) = (definitions(&node.outputs), uses(&node.inputs));
        let equals = if outputs.is_empty() { "" } else { " = " };
        writeln!(f, "{indent}{outputs}{equals}{:?} ({inputs})", node.op)?;
        node.op.subgraphs().try_for_each(|graph| print(f, graph, depth + 1))?;
    }
    writeln!(f, "{indent}return({})", uses(&graph.outputs))
}

fn constant(tensor: &Tensor) -> String {
    let shown = tensor.len() <= MAX_SHOWN_ELEMENTS;
    match shown.then(|| tensor.floats()) {
        Some(Ok(elements)) => {
            let text: Vec<String> = elements.iter().map(|&x| (x as f32).to_string()).collect();
            format!("{tensor:?}{{{}}}", text.join(" "))
        }
        _ => format!("{tensor:?}"),
    }
}
