//! The arguments of `verify`. The Python package gets them as the keywords of its function `verify`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{EnumValueParser, TypedValueParser};

use crate::options::Target;

#[derive(Args)]
#[cfg_attr(feature = "python", derive(pyo3::IntoPyObject))]
pub struct Verify {
    /// The source: a SavedModel, a GraphDef, a .keras or .h5 file, an .onnx file or a .tflite file; or several, as for convert
    #[arg(required = true, num_args = 1..)]
    #[cfg_attr(feature = "python", pyo3(into_py_with = one_or_keyed))]
    model: Vec<PathBuf>,
    /// The file to compare with it
    #[arg(value_name = "OUT.tflite")]
    converted: PathBuf,
    /// The runtime to run the converted file on
    #[arg(long, value_name = "RUNTIME", default_value_t = Target::default().to_string(), ignore_case = true)]
    #[arg(value_parser = EnumValueParser::<Target>::new().map(|target| target.to_string()))]
    target: String,
    /// Inputs by NAME, or as 0/NAME, 1/NAME for several calls [default: seeded ones]
    #[arg(long, value_name = "FILE.npz")]
    data: Option<PathBuf>,
    /// The error allowed, as a share of an output's largest value [default: 0.0001, and 0.03 on the GPU]
    #[arg(long, value_name = "SHARE", value_parser = share, allow_negative_numbers = true)]
    tolerance: Option<f64>,
    /// The decibels that each output needs [default: 15 for an integer model]
    #[arg(long, value_name = "DB", allow_negative_numbers = true)]
    min_snr: Option<f64>,
    /// Compare inner tensors too, and name the layer that goes wrong or those that lose most
    #[arg(long)]
    layers: bool,
    /// For the seeded inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// An input or output that was converted with --channels-last; may be repeated
    #[arg(long, value_name = "NAME")]
    channels_last: Vec<String>,
    /// The tags of the meta graph to run [default: the only one]
    #[arg(long, value_name = "TAG,TAG", value_delimiter = ',')]
    tags: Vec<String>,
    /// Let a Keras file run the Python code that it holds
    #[arg(long)]
    trust_code: bool,
}

/// A path, or a dict of them.
#[cfg(feature = "python")]
#[expect(clippy::owned_cow, reason = "PyO3 passes the field's own type")]
fn one_or_keyed<'py>(
    models: std::borrow::Cow<'_, Vec<PathBuf>>,
    py: pyo3::Python<'py>,
) -> pyo3::PyResult<pyo3::Bound<'py, pyo3::PyAny>> {
    use pyo3::IntoPyObjectExt;
    use pyo3::types::IntoPyDict;

    match super::source::keyed(&models) {
        Some(keyed) => Ok(keyed.into_py_dict(py)?.into_any()),
        None => (&models[0]).into_bound_py_any(py),
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|share| (0.0..f64::INFINITY).contains(share));
    number.ok_or("expected a number that is finite and not negative")
}
