//! What a conversion did, as plain data. The JSON form has the same fields.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::diagnostic::{Diagnostic, Origin};
use crate::ir::{Fact, Op, Program, Value};
use crate::ops::{self, Rule};
use crate::pipeline::{Built, Inspected};
use crate::tflite::Plan;

/// The result of a conversion. `Display` gives a short summary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The size of the `.tflite` file in bytes.
    pub size: u64,
    /// The oldest release of the runtime that has each operator's version.
    pub min_runtime_version: String,
    /// The entry points. The first is the one that runs when an app names no signature.
    pub signatures: Vec<Signature>,
    /// How often each operator occurs.
    pub operators: BTreeMap<String, usize>,
    /// What fused, and what did not.
    pub fusions: Vec<Fusion>,
    /// The kernels that the app must register, because stock LiteRT lacks them.
    pub custom_kernels: Vec<CustomKernel>,
    /// Anything else that the app's author should know.
    pub notes: Vec<String>,
}

impl Report {
    pub(crate) fn new(built: &Built, plan: &Plan) -> Self {
        Self {
            size: plan.size(),
            min_runtime_version: plan.min_runtime_version().to_string(),
            signatures: signatures(&built.program),
            operators: plan.operator_counts().clone(),
            fusions: built.fusions.clone(),
            custom_kernels: custom_kernels(&built.program),
            notes: built.notes.iter().cloned().chain(variable_tensors(&built.program)).collect(),
        }
    }
}

/// What a conversion would do. `Display` gives it as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Inspection {
    /// The entry points.
    pub signatures: Vec<Signature>,
    /// The verdict on every annotated function, whether a signature calls it or not.
    pub fusions: Vec<Fusion>,
    /// Everything that would stop a conversion, with one entry for each node.
    pub problems: Vec<Diagnostic>,
    /// Anything else that the app's author should know.
    pub notes: Vec<String>,
}

impl From<Inspected> for Inspection {
    fn from(Inspected { signatures, fusions, problems, notes }: Inspected) -> Self {
        let describe = |tensors: &[(String, Fact)]| {
            tensors.iter().map(|(name, fact)| TensorSpec::new(name, fact)).collect()
        };
        let signatures = signatures.into_iter().map(|signature| Signature {
            inputs: describe(&signature.inputs),
            outputs: describe(&signature.outputs),
            key: signature.key,
        });
        Self { signatures: signatures.collect(), fusions, problems, notes }
    }
}

/// One entry point of a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Signature {
    /// Its name, such as `serving_default`. It is empty for MLIR that exports no name.
    pub key: String,
    /// The inputs, in the order of the file.
    pub inputs: Vec<TensorSpec>,
    /// The outputs, in the order of the file.
    pub outputs: Vec<TensorSpec>,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TensorSpec {
    /// Its name in the signature.
    pub name: String,
    /// TensorFlow's name for the element type, such as `float32`.
    pub dtype: String,
    /// The size of each dimension that is fixed, or `None` if even the rank is unknown.
    pub shape: Option<Vec<Option<i64>>>,
}

impl TensorSpec {
    fn new(name: &str, fact: &Fact) -> Self {
        let shape = fact.shape.as_ref().map(|dims| dims.iter().map(|dim| dim.fixed()).collect());
        Self { name: name.into(), dtype: fact.dtype.to_string(), shape }
    }
}

/// A kernel that the app must register before it loads the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct CustomKernel {
    /// The name to register it under.
    pub name: String,
    /// Where to get it.
    pub source: String,
}

/// The verdict on one annotated function or one recurrent loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Fusion {
    /// The function's name in the source model.
    pub function: String,
    /// What the function says that it implements. It is empty for a loop that was recognised by
    /// what it computes.
    pub annotation: String,
    /// Whether a fused operator replaces the function.
    pub fused: bool,
    /// The operator that replaces it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// The condition that failed, if it was not fused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The node that calls the function, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Origin>,
    /// How the kernel differs from TensorFlow.
    pub notes: Vec<String>,
}

/// A TensorFlow op that the converter knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct KnownOp {
    /// TensorFlow's name for it.
    pub name: &'static str,
    /// Whether it converts. If not, the note says why.
    pub supported: bool,
    /// Its limits, or how the result differs from TensorFlow's. It may be empty.
    pub note: &'static str,
}

/// The ops that convert, and those that are left out on purpose, sorted by name.
pub fn known_ops() -> impl Iterator<Item = KnownOp> {
    ops::entries().map(|entry| KnownOp {
        name: entry.name,
        supported: !matches!(entry.rule, Rule::LeftOut),
        note: entry.note,
    })
}

fn signatures(program: &Program) -> Vec<Signature> {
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

fn variable_tensors(program: &Program) -> Option<String> {
    let mut found = false;
    for graph in program.graphs() {
        graph.walk(&mut |_, node| found |= matches!(node.op, Op::State(_)));
    }
    let note = "The file has variable tensors, which LiteRT's CompiledModel API refuses. \
                For that API, convert with --rnn loop.";
    found.then(|| note.into())
}

fn custom_kernels(program: &Program) -> Vec<CustomKernel> {
    let mut sources = BTreeMap::new();
    for graph in program.graphs() {
        graph.walk(&mut |_, node| {
            if let Op::Custom(custom) = &node.op
                && let Some(source) = &custom.kernel_source
            {
                sources.insert(custom.name.clone(), source.clone());
            }
        });
    }
    sources.into_iter().map(|(name, source)| CustomKernel { name, source }).collect()
}
