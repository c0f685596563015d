//! `tflite_fuse._native`, the compiled part of the Python package.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::ValueEnum;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::report::text;
use crate::{Converter, Error, cli};

pyo3::import_exception!(tflite_fuse._report, ConversionError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        ConversionError::new_err((error.to_string(), text::json(&error.diagnostics())))
    }
}

#[derive(FromPyObject)]
struct Settings {
    signatures: Vec<String>,
    tags: Vec<String>,
    platforms: Vec<String>,
    inputs: Vec<String>,
    outputs: Vec<String>,
    input_shapes: BTreeMap<String, Vec<Option<i64>>>,
    input_order: Vec<String>,
    output_order: Vec<String>,
    target: String,
    kernels: Option<String>,
    rnn: Option<String>,
    quantize: Option<String>,
    block_size: Option<u32>,
    calibration: Option<PathBuf>,
    input_type: String,
    output_type: String,
    ranges: String,
    min_snr: Option<f64>,
    keep_float: Vec<String>,
    require_fusion: bool,
    portable: bool,
    custom_ops: Vec<String>,
    trust_annotations: bool,
    float64_as_float32: bool,
    optimize: bool,
    allow_custom_ops: bool,
    metadata: Metadata,
    report: Option<PathBuf>,
}

#[derive(FromPyObject)]
struct Metadata {
    labels: BTreeMap<String, Vec<String>>,
    label_files: BTreeMap<String, PathBuf>,
    normalize: BTreeMap<String, (Vec<f32>, Vec<f32>)>,
    normalize_in_model: bool,
    json: Option<String>,
    file: Option<PathBuf>,
}

impl Metadata {
    fn apply(self, mut converter: Converter) -> Converter {
        for (output, labels) in self.labels {
            converter = converter.labels(output, labels);
        }
        for (output, path) in self.label_files {
            converter = converter.labels_file(output, path);
        }
        for (input, (mean, std)) in self.normalize {
            converter = converter.normalize(input, &mean, &std);
        }
        converter = converter.normalize_in_model(self.normalize_in_model);
        converter = self.json.into_iter().fold(converter, Converter::metadata);
        self.file.into_iter().fold(converter, Converter::metadata_file)
    }
}

impl Settings {
    fn converter(self, model: PathBuf) -> PyResult<Converter> {
        let mut converter = Converter::new(model)
            .signatures(self.signatures)
            .tags(self.tags)
            .platforms(self.platforms)
            .inputs(self.inputs)
            .outputs(self.outputs)
            .input_order(self.input_order)
            .output_order(self.output_order)
            .target(choice("target", &self.target)?)
            .kernels(self.kernels.map(|name| choice("kernels", &name)).transpose()?)
            .quantize(self.quantize.map(|name| choice("quantize", &name)).transpose()?)
            .input_type(choice("io_type", &self.input_type)?)
            .output_type(choice("io_type", &self.output_type)?)
            .ranges(choice("ranges", &self.ranges)?)
            .min_snr(self.min_snr)
            .block_size(self.block_size)
            .keep_float(self.keep_float)
            .require_fusion(self.require_fusion)
            .portable(self.portable)
            .custom_ops(self.custom_ops)
            .trust_annotations(self.trust_annotations)
            .float64_as_float32(self.float64_as_float32)
            .optimize(self.optimize)
            .allow_custom_ops(self.allow_custom_ops);
        if let Some(path) = self.calibration {
            converter = converter.calibration_file(path);
        }
        if let Some(form) = self.rnn {
            converter = converter.rnn(choice("rnn", &form)?);
        }
        for (name, shape) in self.input_shapes {
            let sizes: Vec<i64> = shape.iter().map(|size| size.unwrap_or(-1)).collect();
            converter = converter.input_shape(name, &sizes);
        }
        converter = self.metadata.apply(converter);
        Ok(match self.report {
            Some(path) => converter.save_report(path),
            None => converter,
        })
    }
}

/// Choices are spelled as on the command line.
fn choice<T: ValueEnum>(option: &str, name: &str) -> PyResult<T> {
    T::from_str(name, false).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names = Vec::from_iter(values.map(|value| value.get_name().to_owned())).join(", ");
        PyValueError::new_err(format!("{option} must be one of {names}, not {name:?}"))
    })
}

/// Returns the file's bytes unless it went to `output`, the report as JSON, and the summary.
#[pyfunction]
fn convert(
    py: Python<'_>,
    model: PathBuf,
    output: Option<PathBuf>,
    as_c: bool,
    settings: Settings,
) -> PyResult<(Option<Vec<u8>>, String, String)> {
    let converter = settings.converter(model)?;
    let (bytes, report) = py.detach(|| match output {
        Some(path) if as_c => converter.convert_to_c(path).map(|report| (None, report)),
        Some(path) => converter.convert_to_path(path).map(|report| (None, report)),
        None => converter.convert_to_bytes().map(|(bytes, report)| (Some(bytes), report)),
    })?;
    Ok((bytes, text::json(&report), report.to_string()))
}

/// Whether the name of this output asks for C.
#[pyfunction]
fn is_c_name(output: PathBuf) -> bool {
    cli::Format::of(&output) == cli::Format::C
}

/// The model's signatures, as JSON.
#[pyfunction]
fn signatures(py: Python<'_>, model: PathBuf) -> PyResult<String> {
    Ok(text::json(&py.detach(|| Converter::new(model).inspect())?.signatures))
}

#[derive(FromPyObject)]
enum Converted {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

/// What a `.tflite` file holds, as JSON.
#[pyfunction]
fn inspect_tflite(py: Python<'_>, model: Converted) -> PyResult<String> {
    let file = py.detach(|| match model {
        Converted::Bytes(bytes) => crate::inspect_tflite_bytes(bytes),
        Converted::Path(path) => crate::inspect_tflite(path),
    })?;
    Ok(text::json(&file))
}

#[pyfunction]
#[pyo3(signature = (arguments, export = None))]
fn run_command(py: Python<'_>, arguments: Vec<OsString>, export: Option<cli::Export>) -> u8 {
    py.detach(|| cli::run_on(arguments, export))
}

#[pyfunction]
fn model_of(arguments: Vec<OsString>) -> Option<(PathBuf, bool)> {
    cli::model_of(arguments)
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(convert, module)?)?;
    module.add_function(wrap_pyfunction!(is_c_name, module)?)?;
    module.add_function(wrap_pyfunction!(signatures, module)?)?;
    module.add_function(wrap_pyfunction!(model_of, module)?)?;
    module.add_function(wrap_pyfunction!(inspect_tflite, module)?)?;
    module.add_function(wrap_pyfunction!(run_command, module)?)
}
