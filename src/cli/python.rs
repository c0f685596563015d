//! `tflite_fuse._native`: the command for Python, beside the functions of `api::python`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Parser;
use pyo3::prelude::*;

use super::arguments::{Command, Format};
use super::verify::Verify;
use crate::api::converter::Export;

#[pyfunction]
#[pyo3(signature = (arguments, export = None))]
fn run_command(py: Python<'_>, arguments: Vec<OsString>, export: Option<Export>) -> u8 {
    py.detach(|| super::run::run_on(arguments, export))
}

/// The model that a command line converts or inspects, and whether its code is trusted.
#[pyfunction]
fn model_of(arguments: Vec<OsString>) -> Option<(PathBuf, bool)> {
    let mut command = Command::try_parse_from(arguments).ok()?;
    command.source().and_then(|source| Some((source.model()?.clone(), source.trust_code)))
}

/// The keywords for `verify`, if that is the command and its arguments are right.
#[pyfunction]
fn verify_keywords(arguments: Vec<OsString>) -> Option<Verify> {
    if let Ok(Command::Verify(verify)) = Command::try_parse_from(arguments) {
        Some(verify)
    } else {
        None
    }
}

/// Whether the name of this output asks for C.
#[pyfunction]
fn is_c_name(output: PathBuf) -> bool {
    Format::of(&output) == Format::C
}

/// Whether the name or the contents say that it is a `.tflite` file.
#[pyfunction]
fn is_tflite(model: PathBuf) -> bool {
    crate::tflite::read::is_tflite(&model.into())
}

/// Likewise for ONNX.
#[pyfunction]
fn is_onnx(model: PathBuf) -> bool {
    crate::frontend::import::is_onnx(&model.into()).unwrap_or(false)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    crate::api::python::add_to(module)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)?;
    module.add_function(wrap_pyfunction!(model_of, module)?)?;
    module.add_function(wrap_pyfunction!(verify_keywords, module)?)?;
    module.add_function(wrap_pyfunction!(is_c_name, module)?)?;
    module.add_function(wrap_pyfunction!(is_onnx, module)?)?;
    module.add_function(wrap_pyfunction!(is_tflite, module)?)
}
