//! Readers: from a path to a [`Module`].

mod bundle;
mod files;
mod graph;
mod library;
mod mlir;
mod nodes;
mod op_defs;
mod proto;
mod saved_model;
mod session;

use std::path::Path;

use crate::diagnostic::{Diagnostic, Result, error};
use crate::ir::source::Module;
use crate::options::Options;

pub fn read(path: &Path, options: &Options) -> Result<Module> {
    if path.metadata().map_err(|error| Diagnostic::io("read", path, &error))?.is_dir() {
        return read(&path.join("saved_model.pb"), options);
    }
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match &*extension {
        "mlir" => mlir::read(path, options),
        "keras" | "h5" | "hdf5" => Err(error!(
            UnsupportedFormat,
            "{} is a Keras file, which holds layers and no TensorFlow graph",
            path.display()
        )
        .with_help("export it as a SavedModel: keras.models.load_model(FILE).export(FOLDER)")),
        _ => saved_model::parse(&files::map(path)?, path, options),
    }
}
