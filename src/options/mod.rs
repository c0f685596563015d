//! The choices that a user can make, as the stages read them.

pub(crate) mod profile;

use std::path::{Path, PathBuf};

use indexmap::IndexMap;

pub use crate::backends::{Kernels, Target};
use crate::ir::samples::{Calibration, Progress};

/// How recurrent layers are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum RnnForm {
    /// A fused op whose state is set from the source's initial state on every invocation.
    #[default]
    Fused,
    /// The bare fused op. Its state carries over until the app resets it.
    FusedKeepState,
    /// A `WHILE` loop, with no variable tensors.
    Loop,
    /// One copy of the cell for each step, with no loop. Needs a fixed length.
    Unrolled,
}

/// Which numbers are stored in a smaller type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Quantization {
    /// Weights are stored as float16, at half the size.
    Fp16,
    /// Weights are stored as int8, at a quarter of the size.
    DynamicInt8,
    /// Weights and activations are int8. It needs samples, or ranges from training.
    Int8,
    /// Weights are int8 and activations int16. It needs samples, or ranges from training.
    Int16x8,
    /// Dense layers and embeddings are stored as int4 in blocks, at a seventh of the size.
    DynamicInt4,
}

/// The type in which an integer model takes or gives real numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum IoType {
    /// The model converts them itself.
    #[default]
    Float32,
    /// With a scale and a zero point.
    Int8,
    /// With a scale and a zero point.
    Uint8,
    /// With a scale.
    Int16,
}

/// How the samples decide the range of each tensor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum RangeMethod {
    /// Rare values are clipped if that leaves less error.
    #[default]
    Auto,
    /// From the least value to the greatest.
    MinMax,
    /// Like `auto`, without the samples that reach far beyond the others.
    Robust,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    /// Signature keys to convert. Empty means all.
    pub signatures: Vec<String>,
    /// Tags of the meta graph to read. Empty means the only one, or else `serve`.
    pub tags: Vec<String>,
    /// Those of a StableHLO module whose file does not list them.
    pub platforms: Vec<String>,
    /// The tensors at which the model is cut. Empty means its own ends.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Reads the type of every tensor, so that a cut can be proposed.
    pub declares_all_results: bool,
    /// Shapes by input name. `None` leaves a dimension free.
    pub input_shapes: IndexMap<String, Vec<Option<i64>>>,
    /// Inputs and outputs that come first, in this order. The rest keep their order.
    pub input_order: Vec<String>,
    pub output_order: Vec<String>,
    pub target: Target,
    /// The library that the report's figures for TFLite Micro are for.
    pub kernels: Option<Kernels>,
    /// `None` leaves the choice to the target.
    pub rnn: Option<RnnForm>,
    pub quantize: Option<Quantization>,
    /// How many int4 weights share a scale.
    pub block_size: Option<u32>,
    pub calibration: Option<Calibration>,
    pub on_sample: Option<Progress>,
    pub input_type: IoType,
    pub output_type: IoType,
    pub ranges: RangeMethod,
    /// In decibels.
    pub min_snr: Option<f64>,
    /// Set by the pipeline, after an attempt that was too noisy.
    pub remedy: Remedy,
    /// Patterns for the source nodes that are not quantized.
    pub keep_float: Vec<String>,
    pub require_fusion: bool,
    pub portable: bool,
    pub skip_optimization: bool,
    pub trust_annotations: bool,
    pub allow_custom_ops: bool,
    /// The annotations that become custom operators.
    pub custom_ops: Vec<String>,
    pub float64_as_float32: bool,
    pub metadata: MetadataOptions,
}

/// What goes into TFLite metadata. A file gets none unless one of these is given.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct MetadataOptions {
    /// By output name.
    pub labels: IndexMap<String, Given<Vec<String>>>,
    /// By input name.
    pub normalizations: IndexMap<String, Normalization>,
    /// Whether the model applies those itself, and takes pixels.
    pub normalizes_in_model: bool,
    pub json: Option<Given<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Given<T> {
    File(PathBuf),
    Value(T),
}

/// An image input takes `(pixel - mean) / std`. Each has one number, or one for each channel.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Normalization {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

impl Options {
    /// The files that are read beside the model.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let (labels, json) = (&self.metadata.labels, &self.metadata.json);
        let samples = match &self.calibration {
            Some(Calibration::File(path)) => Some(&**path),
            _ => None,
        };
        labels
            .values()
            .filter_map(Given::file)
            .chain(json.as_ref().and_then(Given::file))
            .chain(samples)
    }
}

impl<T> Given<T> {
    fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }
}

/// What an integer model may do to lose less. Each allows those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    #[default]
    None,
    /// Give some layers 16 bits.
    Wide,
    FloatFrontEnd,
}
