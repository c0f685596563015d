//! What the report says of a program.

use std::collections::BTreeMap;

use crate::fuse::recurrent::LACKED_BY_MICRO;
use crate::ir::operators::{FakeQuant, SymmetricFakeQuant};
use crate::ir::{Encoding, Fact, Program, Value};
use crate::report::{CustomKernel, Fusion, Signature, Stream, TensorSpec};
use crate::tflite::write::Attachment;
use indexmap::IndexSet;

impl TensorSpec {
    fn new(name: &str, fact: &Fact) -> Self {
        let shape = fact.shape.as_ref().map(|dims| dims.iter().map(|dim| dim.fixed()).collect());
        let (scale, zero_point) = fact.quant.map(|quant| (quant.scale, quant.zero)).unzip();
        Self { name: name.into(), dtype: fact.stored_type().to_string(), shape, scale, zero_point }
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

/// The metadata entry with a streaming file's [`Stream`] as JSON. Another form would get another name.
const STREAM_ENTRY: &str = "tflite_fuse.stream.v1";

pub fn attach(stream: &Stream, attachment: &mut Attachment) {
    attachment.entries.retain(|(name, _)| name != STREAM_ENTRY);
    let json = serde_json::to_vec(stream).expect("a report has only strings as keys");
    attachment.entries.push((STREAM_ENTRY.into(), json.into()));
}

/// For a program that has not been legalized.
pub fn has_trained_ranges(program: &Program) -> bool {
    let mut found = false;
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            let rounds = node.op.is::<FakeQuant>() || node.op.is::<SymmetricFakeQuant>();
            found |= rounds
                && graph.facts(&node.inputs).iter().skip(1).all(|end| end.uniform().is_some());
        });
    }
    found
}

pub const TRAINED_RANGES: &str = "The model has ranges from quantization-aware training, but computes in float32. \
                              With --quantize int8 it could be an int8 model.";

/// The notes of `fusions` that bear on results, each with its operator.
pub fn differences(fusions: &[Fusion]) -> Vec<String> {
    let notes = fusions.iter().flat_map(|fusion| {
        let notes = fusion.notes.iter().filter(|&note| note != LACKED_BY_MICRO);
        notes.map(|note| format!("{}: {note}", fusion.operator.as_deref().unwrap_or_default()))
    });
    Vec::from_iter(IndexSet::<_>::from_iter(notes))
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
