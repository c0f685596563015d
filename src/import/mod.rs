//! Readers: from a path to a [`Module`].

mod budget;
mod bundle;
mod endpoints;
mod files;
mod graph;
mod graph_def;
mod library;
mod mlir;
mod nodes;
mod op_defs;
mod proto;
mod saved_model;
mod session;
mod stablehlo;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use bytes::Bytes;

use crate::diagnostic::{Diagnostic, Result, ensure, error};
use crate::ir::source::Module;
use crate::options::Options;
use files::in_file;
use proto::{GraphDef, SavedModel};

const SAVED_MODEL_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
const EXPORT_KERAS: &str =
    "export it as a SavedModel: keras.models.load_model(FILE).export(FOLDER)";

pub fn read(path: &Path, options: &Options) -> Result<Module> {
    if path.metadata().map_err(|error| Diagnostic::io("read", path, &error))?.is_dir() {
        return read(&model_in(path)?, options);
    }
    if stablehlo::is_bytecode(path)? {
        return stablehlo::from_bytecode(&stablehlo::Extent::of_file(path)?, options)
            .map_err(in_file(path));
    }
    let mut module = match &*extension(path) {
        "mlir" => mlir::read(path, options)?,
        _ => {
            refuse_other_formats(path)?;
            parse(&read_protobuf(path)?, path, options)?
        }
    };
    stablehlo::expand_calls(&mut module, path).map_err(in_file(path))?;
    Ok(module)
}

fn read_protobuf(path: &Path) -> Result<Bytes> {
    let length = files::checked_length(path)?;
    let first = files::read_range(path, 0, length.min(1))?;
    let is_binary = extension(path) != "pbtxt" && (1..=files::MAX_READ).contains(&length);
    let skimmed =
        is_binary.then(|| stablehlo::skim::read(path, length, is_binary_saved_model(&first, path)));
    skimmed.flatten().map_or_else(|| files::read(path), Ok)
}

/// A SavedModel or a GraphDef, binary or text, given the contents of the file at `path`.
pub fn parse(bytes: &Bytes, path: &Path, options: &Options) -> Result<Module> {
    // The contents decide, because graphs get saved under either name and in either encoding.
    let (is_saved_model, binary) = match proto::first_field(bytes) {
        "saved_model_schema_version" | "meta_graphs" => {
            (true, proto::from_text::<SavedModel>(bytes))
        }
        field if field == "node" || extension(path) == "pbtxt" => {
            (false, proto::from_text::<GraphDef>(bytes))
        }
        _ => (is_binary_saved_model(bytes, path), Ok(bytes.clone())),
    };
    let binary = binary.map_err(in_file(path))?;
    if is_saved_model {
        let cuts = !options.inputs.is_empty() || !options.outputs.is_empty();
        ensure!(
            !cuts,
            InvalidOption,
            "--inputs and --outputs are for a GraphDef, not a SavedModel"
        );
        saved_model::parse(&binary, path, options)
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
fn is_binary_saved_model(bytes: &[u8], path: &Path) -> bool {
    match bytes.first() {
        Some(0x08) => true,
        Some(0x0a) => false,
        _ => path.ends_with(SAVED_MODEL_FILES[0]),
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn refuse_other_formats(path: &Path) -> Result<()> {
    let (kind, help) = match &*extension(path) {
        "keras" | "h5" | "hdf5" => ("a Keras file, which holds no TensorFlow graph", EXPORT_KERAS),
        "tflite" | "lite" => ("already a TFLite model", "pass the model that it was made from"),
        "ckpt" | "index" | "meta" => ("part of a checkpoint", "restore it and export a SavedModel"),
        "zip" | "tar" | "gz" | "tgz" => ("an archive", "unpack it and pass the model inside"),
        "onnx" | "pt" | "pth" | "safetensors" => {
            ("not a TensorFlow model", "pass a SavedModel folder, or a .pb, .pbtxt or .mlir file")
        }
        _ => return Ok(()),
    };
    Err(error!(UnsupportedFormat, "{} is {kind}", path.display()).with_help(help))
}

fn model_in(folder: &Path) -> Result<PathBuf> {
    // This needs the right to enter the folder, without which every file in it looks absent.
    folder.join(".").metadata().map_err(|error| Diagnostic::io("read", folder, &error))?;
    // A broken link counts, so that the error names it.
    let file = |folder: &Path| {
        SAVED_MODEL_FILES
            .iter()
            .map(|name| folder.join(name))
            .find(|f| f.symlink_metadata().is_ok())
    };
    file(folder).ok_or_else(|| {
        let entries = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let is_model = |path: &PathBuf| {
            file(path).is_some() || matches!(&*extension(path), "pb" | "pbtxt" | "mlir")
        };
        let help = match entries.filter(is_model).min() {
            Some(model) => format!("did you mean {}?", model.display()),
            None if folder.join("config.json").exists() => EXPORT_KERAS.into(),
            None => "pass the folder that tf.saved_model.save or model.export wrote".into(),
        };
        error!(UnsupportedFormat, "{} holds no saved_model.pb", folder.display()).with_help(help)
    })
}
