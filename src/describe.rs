//! What the report says of a program.

use std::collections::BTreeMap;

use crate::ir::{Encoding, Fact, Program, Value};
use crate::report::{CustomKernel, Signature, TensorSpec};

impl TensorSpec {
    fn new(name: &str, fact: &Fact) -> Self {
        let shape = fact.shape.as_ref().map(|dims| dims.iter().map(|dim| dim.fixed()).collect());
        Self { name: name.into(), dtype: fact.dtype.to_string(), shape }
    }
}

pub fn signatures(program: &Program) -> Vec<Signature> {
    let signatures = program.entries.iter().flat_map(|entry| {
        let describe = |names: &[String], values: &[Value]| {
            let tensors = names.iter().zip(values);
            tensors.map(|(name, &value)| TensorSpec::new(name, entry.graph.fact(value))).collect()
        };
        entry.keys().map(move |key| Signature {
            key: key.clone(),
            inputs: describe(&entry.inputs, &entry.graph.inputs),
            outputs: describe(&entry.outputs, &entry.graph.outputs),
        })
    });
    signatures.collect()
}

pub fn variable_tensors(program: &Program) -> Option<String> {
    let mut found = false;
    for graph in program.graphs() {
        graph.walk(&mut |_, node| found |= node.states().next().is_some());
    }
    let note = "The file has variable tensors, which LiteRT's CompiledModel API refuses. \
                For that API, convert with --rnn loop.";
    found.then(|| note.into())
}

pub fn custom_kernels(program: &Program) -> Vec<CustomKernel> {
    let mut sources = BTreeMap::new();
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            if let Ok(Encoding::Custom { name, source: Some(source), .. }) =
                node.op.encode(graph.facts(&node.inputs))
            {
                sources.insert(name.to_owned(), source.to_owned());
            }
        });
    }
    sources.into_iter().map(|(name, source)| CustomKernel { name, source }).collect()
}
