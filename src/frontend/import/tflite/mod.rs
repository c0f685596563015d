//! A `.tflite` file as a source. `crate::tflite::read` gives its operators exactly, and here they
//! become functions, so that cuts and the lowering walk treat them like any other source's.

mod batch;
mod flex;
mod functions;
mod loops;
mod quantized;
mod state;
mod variables;

use std::collections::HashSet;

use crate::frontend::cut;
use crate::ir::source::{Container, Module, Port, Signature, Writer};
use crate::ir::{EntryPoint, Graph, Program, Value, fixed_dims};
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure};
use crate::support::location::Location;
use crate::tflite::metadata::is_carried;
use crate::tflite::read::{self, Contents};
use functions::Translation;

pub fn read(path: &Location, options: &Options) -> Result<Module> {
    ensure!(
        options.tags.is_empty(),
        InvalidOption,
        "--tags is for a SavedModel, not a .tflite file"
    );
    let contents = read::read(path)?;
    let mut module = translate(&contents, options).map_err(|error| error.within(path.display()))?;
    if cut::is_asked(options) {
        cut::apply(&mut module, options)?;
    }
    batch::resize(&mut module, options)?;
    module.prequantized = quantized::describe(&contents.program, &mut module).map(Into::into);
    Ok(module)
}

fn translate(contents: &Contents, options: &Options) -> Result<Module> {
    let program = &contents.program;
    let mut translation = Translation::new(writer(contents));
    let mut signatures = Vec::new();
    for (entry, names) in program.entries.iter().zip(&contents.result_names) {
        let EntryPoint { inputs, outputs, graph, .. } = entry;
        let function = translation.entry(graph, names)?;
        signatures.extend(entry.keys().map(|key| Signature {
            key: key.clone(),
            function: function.clone(),
            inputs: inputs.clone(),
            outputs: outputs.clone(),
        }));
    }
    let initializers = program.initializer.iter().map(|graph| translation.function(graph));
    let initializers = initializers.collect::<Result<_>>()?;
    let (functions, container) = (translation.functions, Some(container(contents)?));
    let notes = Vec::from_iter(state::note(program, options));
    let mut module =
        Module { functions, signatures, initializers, notes, container, ..Module::default() };
    variables::declare(&mut module)?;
    Ok(module)
}

fn container(contents: &Contents) -> Result<Container> {
    let mut container = Container {
        writer: writer(contents),
        has_sparse_weights: contents.has_sparse_weights,
        ..Container::default()
    };
    for (entry, [of_inputs, of_outputs]) in
        contents.program.entries.iter().zip(&contents.tensor_names)
    {
        let ports = |names: &[String], tensors: &[String], values: &[Value]| {
            let port = |((name, tensor), &value): ((&String, &String), &Value)| Port {
                name: name.clone(),
                tensor: tensor.clone(),
                fact: entry.graph.fact(value).without_value(),
            };
            Vec::from_iter(names.iter().zip(tensors).zip(values).map(port))
        };
        let both = [
            ports(&entry.inputs, of_inputs, &entry.graph.inputs),
            ports(&entry.outputs, of_outputs, &entry.graph.outputs),
        ];
        container.ports.push((entry.keys().cloned().collect(), both));
    }
    let mut seen = HashSet::new();
    for (name, bytes) in &contents.metadata {
        if is_carried(name)? && seen.insert(name) {
            container.metadata.push((name.clone(), bytes.clone()));
        }
    }
    container.files = contents.packed_files()?;
    Ok(container)
}

fn writer(contents: &Contents) -> Writer {
    match contents.description.as_deref().unwrap_or_default() {
        text if text.starts_with("tflite-fuse ") => Writer::TfliteFuse,
        "MLIR Converted." if !has_stale_shapes(&contents.program) => Writer::Mlir,
        _ => Writer::Other,
    }
}

/// Tools that make an input's size dynamic leave the shapes of the inner tensors as they were.
fn has_stale_shapes(program: &Program) -> bool {
    program.graphs().any(|graph: &Graph| {
        let is_dynamic = |&value: &Value| fixed_dims(graph.fact(value).dims()).is_none();
        graph.inputs.iter().any(is_dynamic)
            && !graph.nodes.iter().any(|node| node.outputs.iter().any(is_dynamic))
    })
}
