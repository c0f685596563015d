//! The library for Python. Options arrive through serde, and results leave as JSON.

use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{IntoPyDict, PyDict};
use pythonize::depythonize;

use super::converter::{Converter, Export};
use crate::options::Options;
use crate::report::{Error, text};
use crate::support::cancel::CancelToken;
use crate::support::limits::STACK_BYTES;

/// How long Ctrl-C may go unnoticed.
const POLL: Duration = Duration::from_millis(20);

pyo3::import_exception!(tflite_fuse._errors, ConversionError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        ConversionError::new_err((error.to_string(), text::json(&error.diagnostics())))
    }
}

#[derive(FromPyObject)]
enum Model {
    /// Those of a `.tflite` file.
    Bytes(PyBackedBytes),
    Path(PathBuf),
    Export(Export),
    Several(Vec<(String, PathBuf)>),
}

#[derive(FromPyObject)]
enum File {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

/// Serde does not say which field is wrong, so each keyword is first read alone.
fn options(keywords: &Bound<'_, PyDict>) -> PyResult<Options> {
    let py = keywords.py();
    for (name, value) in keywords {
        let Err(error) = depythonize::<Options>([(&name, value)].into_py_dict(py)?.as_any()) else {
            continue;
        };
        let error = PyErr::from(error);
        let message = format!("{name}: {}", error.value(py)).replace('`', "");
        return Err(match error.is_instance_of::<PyTypeError>(py) {
            true => PyTypeError::new_err(message),
            false => PyValueError::new_err(message),
        });
    }
    Ok(depythonize(keywords.as_any())?)
}

/// Runs `work` on another thread, since only this one can run Python's signal handlers. If one
/// raises, as that of Ctrl-C does, the work is cancelled and cleans up before the exception goes on.
fn interruptible<T: Send + 'static>(
    py: Python<'_>,
    converter: Converter,
    work: impl FnOnce(Converter) -> Result<T, Error> + Send + 'static,
) -> PyResult<T> {
    let token = CancelToken::new();
    let converter = converter.cancel_token(token.clone());
    let (running, mut finished) = channel::<()>();
    let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let _running = running;
        work(converter)
    })?;
    let mut raised = None;
    loop {
        let waiting = &mut finished;
        let is_running =
            py.detach(move || waiting.recv_timeout(POLL)) == Err(RecvTimeoutError::Timeout);
        if !is_running {
            let result = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            return raised.map_or_else(|| Ok(result?), Err);
        }
        if let Err(error) = py.check_signals() {
            // A second one stops the wait, which a pipe that nobody reads would make endless.
            if token.is_cancelled() {
                return Err(error);
            }
            token.cancel();
            raised = Some(error);
        }
    }
}

/// Returns the file's bytes unless it went to `output`, the report as JSON, and the summary.
#[pyfunction]
fn convert(
    py: Python<'_>,
    model: Model,
    output: Option<PathBuf>,
    as_c: bool,
    report: Option<PathBuf>,
    keywords: &Bound<'_, PyDict>,
) -> PyResult<(Option<Vec<u8>>, String, String)> {
    let options = options(keywords)?;
    let converter = match model {
        Model::Bytes(bytes) => {
            Converter::from_memory([("model.tflite", bytes)]).with_options(options)
        }
        Model::Path(path) => Converter::new(path).with_options(options),
        Model::Several(models) => Converter::from_signatures(models).with_options(options),
        Model::Export(export) => {
            Converter::new(&export.path).with_options(options).exported_to(export)
        }
    };
    let converter = report.into_iter().fold(converter, Converter::save_report);
    let (bytes, report) = interruptible(py, converter, move |converter| match output {
        Some(path) if as_c => converter.convert_to_c(path).map(|report| (None, report)),
        Some(path) => converter.convert_to_path(path).map(|report| (None, report)),
        None => converter.convert_to_bytes().map(|(bytes, report)| (Some(bytes), report)),
    })?;
    Ok((bytes, text::json(&report), report.to_string()))
}

/// The model's signatures, as JSON.
#[pyfunction]
fn signatures(py: Python<'_>, model: PathBuf) -> PyResult<String> {
    let inspection = interruptible(py, Converter::new(model), |converter| converter.inspect())?;
    Ok(text::json(&inspection.signatures))
}

/// What a `.tflite` file holds, as JSON.
#[pyfunction]
fn inspect_tflite(py: Python<'_>, model: File) -> PyResult<String> {
    let file = py.detach(|| match model {
        File::Bytes(bytes) => crate::inspect_tflite_bytes(bytes),
        File::Path(path) => crate::inspect_tflite(path),
    })?;
    Ok(text::json(&file))
}

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(convert, module)?)?;
    module.add_function(wrap_pyfunction!(signatures, module)?)?;
    module.add_function(wrap_pyfunction!(inspect_tflite, module)?)
}
