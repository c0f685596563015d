//! ONNX, which is what PyTorch exports.
//!
//! Each node is named by its first result, so that errors and cuts go by the names of tensors.

mod control_flow;
mod graph;
mod proto;
mod tensors;

use std::collections::{BTreeSet, HashMap};

use super::files::{self, in_file};
use super::finding::{SAVED_MODEL_FILES, extension};
use super::{proto::decode, skim};
use crate::frontend::{cut, lower};
use crate::ir::source::{DEFAULT_KEY, Module, Signature};
use crate::ir::{Dim, Fact};
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::location::Location;
use graph::Translation;
use proto::{GraphProto, ModelProto};

/// The field numbers that lead from a graph to the bytes of an initializer and of a constant, and to a subgraph.
const WEIGHTS: [&[u64]; 2] = [&[5, 9], &[1, 5, 5, 9]];
const SUBGRAPH: [u64; 3] = [1, 5, 6];
const GRAPH_IN_MODEL: u64 = 7;

/// Smaller weights are read with the graph.
const LEAST_STREAMED: u64 = 1 << 14;

/// Field 1 is the version of the format, which is 1 in a SavedModel and at least 3 here.
pub fn is_onnx(path: &Location) -> Result<bool> {
    let start = files::read_range(path, 0, files::checked_length(path)?.min(2))?;
    let is_named_otherwise = path.path().ends_with(SAVED_MODEL_FILES[0]);
    Ok(extension(path.path()) == "onnx" || matches!(start[..], [8, 3..128]) && !is_named_otherwise)
}

pub fn read(path: &Location, options: &Options) -> Result<Module> {
    ensure!(options.tags.is_empty(), InvalidOption, "--tags is for a SavedModel, not for ONNX");
    let length = files::checked_length(path)?;
    ensure!(length > 0, Corrupt, "{} is empty", path.display());
    let places = (0..4).flat_map(|depth| {
        WEIGHTS.map(|last| [&[GRAPH_IN_MODEL], &SUBGRAPH.repeat(depth)[..], last].concat())
    });
    let skimmed = skim::Places { paths: places.collect(), magic: b"", least: LEAST_STREAMED }
        .read(path, length);
    let skimmed = skimmed.ok_or_else(|| error!(Corrupt, "the protobuf is truncated or damaged"));
    let model: ModelProto = skimmed.and_then(|bytes| decode(&bytes)).map_err(in_file(path))?;
    let graph = model.graph.as_ref().filter(|graph| !graph.output.is_empty());
    let graph =
        graph.ok_or_else(|| error!(Corrupt, "{} holds no graph with outputs", path.display()))?;
    let mut facts = HashMap::new();
    tensors::collect_facts(graph, &mut facts)?;
    let translate =
        |facts: &HashMap<&str, Fact>| translated(&model, graph, path, facts).map_err(in_file(path));
    let mut module = translate(&facts)?;
    let undeclared = undeclared(graph, &facts, options);
    if !undeclared.is_empty() {
        facts.extend(undeclared.iter().copied().zip(inferred(module, &undeclared, options)));
        module = translate(&facts)?;
    }
    if cut::is_asked(options) {
        cut::apply(&mut module, options)?;
    }
    Ok(module)
}

fn translated(
    model: &ModelProto,
    graph: &GraphProto,
    path: &Location,
    facts: &HashMap<&str, Fact>,
) -> Result<Module> {
    let mut translation = Translation::new(model, path, facts);
    // Older files list each initializer as an input too.
    let initialized = BTreeSet::from_iter(graph.initializer.iter().map(|tensor| &*tensor.name));
    let inputs = Vec::from_iter(
        graph.input.iter().map(|x| &*x.name).filter(|name| !initialized.contains(name)),
    );
    let mut outputs =
        indexmap::IndexSet::<String>::from_iter(graph.output.iter().map(|y| y.name.clone()));
    ensure!(
        BTreeSet::from_iter(&inputs).len() == inputs.len(),
        InvalidModel,
        "two inputs have one name"
    );
    let function = translation.main(graph, &inputs, &outputs)?;
    let mut module = translation.finish()?;
    let (inputs, outputs) =
        (inputs.into_iter().map(String::from).collect(), outputs.drain(..).collect());
    module.signatures.push(Signature { key: DEFAULT_KEY.into(), function, inputs, outputs });
    Ok(module)
}

/// The tensors whose types a cut or a custom operator needs, and which the file leaves out.
fn undeclared<'a>(
    graph: &'a GraphProto,
    facts: &HashMap<&str, Fact>,
    options: &Options,
) -> Vec<&'a str> {
    let of_node = |node: &'a proto::NodeProto| {
        let is_custom = options.custom_ops.contains(&format!("{}.{}", node.domain, node.op_type));
        node.output.iter().filter(move |name| is_custom || options.inputs.contains(name))
    };
    let names = graph.node.iter().flat_map(of_node).map(String::as_str);
    names
        .filter(|name| !name.is_empty() && facts.get(name).is_none_or(|fact| fact.shape.is_none()))
        .collect()
}

/// Lowers the model up to those tensors. Whatever fails here shows again in the conversion.
fn inferred(mut module: Module, names: &[&str], options: &Options) -> Vec<Fact> {
    let mut input_shapes = options.input_shapes.clone();
    input_shapes.retain(|name, _| !options.inputs.contains(name));
    let outputs = names.iter().map(|&name| name.into()).collect();
    let options = Options { outputs, input_shapes, ..Options::default() };
    let lowered = cut::apply(&mut module, &options).and_then(|()| lower::lower(&module, &options));
    let graphs =
        lowered.into_iter().flat_map(|lowered| lowered.program.entries).map(|entry| entry.graph);
    let plain = |fact: &Fact| {
        Fact::new(fact.dtype, Vec::from_iter(fact.dims().iter().map(|dim| Dim::from(dim.fixed()))))
    };
    graphs.flat_map(|graph| Vec::from_iter(graph.facts(&graph.outputs).iter().map(plain))).collect()
}
