//! Finds the file of a model in what the user gave, or says what that is.

use std::path::{Path, PathBuf};

use crate::options::Options;
use crate::support::diagnostic::{Diagnostic, Result, ensure, error};
use crate::support::location::Location;

pub const SAVED_MODEL_FILES: [&str; 2] = ["saved_model.pb", "saved_model.pbtxt"];
const EXPORT_KERAS: &str =
    "export it as a SavedModel: keras.models.load_model(FILE).export(FOLDER)";
const CONVERT_KERAS: &str = "install the Python package and TensorFlow, and run \
    `python -m tflite_fuse convert FILE -o OUT`, or export a SavedModel: \
    keras.models.load_model(FILE).export(FOLDER)";

pub fn model_file(given: &Location) -> Result<Location> {
    if let Some(names) = given.buffers() {
        return among_buffers(&Vec::from_iter(names)).map(|name| given.at(name));
    }
    let path = given.path();
    match path.metadata().map_err(|error| Diagnostic::io("read", path, &error))?.is_dir() {
        true => model_in(path).map(Location::from),
        false => Ok(given.clone()),
    }
}

/// A SavedModel's file in whichever folder, or else the only file that could be a model.
fn among_buffers<'a>(names: &[&'a PathBuf]) -> Result<&'a PathBuf> {
    let ways: [fn(&Path) -> bool; 4] = [
        |name| name.ends_with(SAVED_MODEL_FILES[0]),
        |name| name.ends_with(SAVED_MODEL_FILES[1]),
        has_model_extension,
        |_| true,
    ];
    let found = ways.map(|fits| Vec::from_iter(names.iter().copied().filter(|name| fits(name))));
    match found.iter().find(|names| !names.is_empty()).map(Vec::as_slice) {
        Some(&[name]) => Ok(name),
        _ => Err(error!(UnsupportedFormat, "the {} buffers are not one model", names.len())
            .with_help("give the files of one SavedModel, named as in its folder, or one .pb, .pbtxt, .mlir, .mlirbc, .onnx or .tflite file")),
    }
}

fn has_model_extension(path: &Path) -> bool {
    matches!(&*extension(path), "pb" | "pbtxt" | "mlir" | "mlirbc" | "onnx" | "tflite" | "lite")
}

pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub fn refuse_other_formats(path: &Path) -> Result<()> {
    let (kind, help) = match &*extension(path) {
        "keras" | "h5" | "hdf5" => ("a Keras file, which holds no TensorFlow graph", CONVERT_KERAS),
        "ckpt" | "index" | "meta" => ("part of a checkpoint", "restore it and export a SavedModel"),
        "zip" | "tar" | "gz" | "tgz" => ("an archive", "unpack it and pass the model inside"),
        "pt" | "pt2" | "pth" | "safetensors" => (
            "a file of PyTorch, which only PyTorch reads",
            "export the model with torch.onnx.export, or pass it to `convert` in Python",
        ),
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
        let is_model = |path: &PathBuf| file(path).is_some() || has_model_extension(path);
        let help = match entries.filter(is_model).min() {
            Some(model) => format!("did you mean {}?", model.display()),
            None if folder.join("config.json").exists() => EXPORT_KERAS.into(),
            None => "pass the folder that tf.saved_model.save or model.export wrote".into(),
        };
        error!(UnsupportedFormat, "{} holds no saved_model.pb", folder.display()).with_help(help)
    })
}

pub fn refuse_platforms(options: &Options) -> Result<()> {
    let is_absent = options.platforms.is_empty();
    ensure!(is_absent, InvalidOption, "--platforms is only for a StableHLO module on its own");
    Ok(())
}
