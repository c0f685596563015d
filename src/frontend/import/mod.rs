//! Readers: from a path to a [`Module`].

mod budget;
mod bundle;
mod channels;
mod endpoints;
mod files;
mod finding;
mod function_defs;
mod graph;
mod graph_def;
mod library;
mod mlir;
mod mlir_text;
mod nodes;
mod onnx;
mod op_defs;
mod pixels;
mod proto;
mod saved_model;
mod session;
mod several;
mod skim;
mod stablehlo;
#[cfg(test)]
mod tests;
mod tflite;

use bytes::Bytes;

use crate::frontend::cut;
use crate::ir::source::Module;
use crate::options::Options;
use crate::support::diagnostic::{Result, ensure};
use crate::support::location::Location;
use files::in_file;
use finding::{SAVED_MODEL_FILES, extension};
pub use onnx::is_onnx;
use proto::{GraphDef, SavedModel};

/// What is converted.
#[derive(Clone, Debug)]
pub enum Model {
    One(Location),
    /// Each with the key of the signature that it becomes.
    Several(Vec<(String, Location)>),
}

impl<P: Into<Location>> From<P> for Model {
    fn from(path: P) -> Self {
        Self::One(path.into())
    }
}

pub fn read(model: &Model, options: &Options) -> Result<Module> {
    let read_one = |path: &Location| read_file(&finding::model_file(path)?, options);
    let mut module = match model {
        Model::One(path) => read_one(path)?,
        Model::Several(parts) => several::read(parts, options, read_one)?,
    };
    channels::move_last(&mut module, &options.channels_last)?;
    if options.metadata.normalizes_in_model {
        pixels::normalize_in_model(&mut module, options)
            .map_err(|error| error.within("--normalize-in-model"))?;
    }
    Ok(module)
}

fn read_file(path: &Location, options: &Options) -> Result<Module> {
    if crate::tflite::read::is_tflite(path) {
        files::checked_length(path)?;
        finding::refuse_platforms(options)?;
        return tflite::read(path, options);
    }
    if is_onnx(path)? {
        finding::refuse_platforms(options)?;
        return onnx::read(path, options);
    }
    if let Some(bytecode) = stablehlo::bytecode_in(path)? {
        return stablehlo::from_bytecode(&bytecode, options).map_err(in_file(path));
    }
    let mut module = match &*extension(path.path()) {
        "mlir" => mlir_text::parse(&files::read(path)?, path, options)?,
        _ => {
            finding::refuse_other_formats(path.path())?;
            parse(&read_protobuf(path)?, path, options)?
        }
    };
    stablehlo::expand_calls(&mut module, path).map_err(in_file(path))?;
    Ok(module)
}

fn read_protobuf(path: &Location) -> Result<Bytes> {
    let length = files::checked_length(path)?;
    let first = files::read_range(path, 0, length.min(1))?;
    let is_binary = extension(path.path()) != "pbtxt" && (1..=files::MAX_READ).contains(&length);
    let skimmed = is_binary
        .then(|| stablehlo::module_places(is_binary_saved_model(&first, path)).read(path, length));
    skimmed.flatten().map_or_else(|| files::read(path), Ok)
}

/// A SavedModel, a GraphDef or MLIR text, given the contents of the file at `path`.
pub fn parse(bytes: &Bytes, path: &Location, options: &Options) -> Result<Module> {
    // The contents decide, because graphs get saved under either name and in either encoding.
    let (is_saved_model, binary) = match proto::first_field(bytes) {
        "module" | "func.func" => return mlir_text::parse(bytes, path, options),
        "saved_model_schema_version" | "meta_graphs" => {
            (true, proto::from_text::<SavedModel>(bytes))
        }
        field if field == "node" || extension(path.path()) == "pbtxt" => {
            (false, proto::from_text::<GraphDef>(bytes))
        }
        _ => (is_binary_saved_model(bytes, path), Ok(bytes.clone())),
    };
    let binary = binary.map_err(in_file(path))?;
    finding::refuse_platforms(options)?;
    if is_saved_model {
        let mut module = saved_model::parse(&binary, path, options)?;
        if cut::is_asked(options) {
            cut::apply(&mut module, options)?;
        }
        Ok(module)
    } else {
        ensure!(
            options.tags.is_empty(),
            InvalidOption,
            "--tags is for a SavedModel, not a GraphDef"
        );
        graph_def::parse(&binary, options).map_err(in_file(path))
    }
}

/// Field 1 is a SavedModel's version, which is a number, and a GraphDef's nodes.
fn is_binary_saved_model(bytes: &[u8], path: &Location) -> bool {
    match bytes.first() {
        Some(0x08) => true,
        Some(0x0a) => false,
        _ => path.path().ends_with(SAVED_MODEL_FILES[0]),
    }
}
