//! What a conversion did, as plain data. The JSON form has the same fields, and reads back.

mod error;
mod html;
mod stream;
pub(crate) mod text;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use crate::backends::{CpuOperator, Float16, LayerCost, OutputQuality};
use crate::backends::{Kernels, Target};
use crate::support::diagnostic::{Diagnostic, Origin};

pub use error::Error;
pub use stream::{Stream, StreamState, StreamedInput, StreamedOutput};

/// The result of a conversion. `Display` gives a short summary.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Report {
    /// The size of the `.tflite` file in bytes.
    pub size: u64,
    /// The oldest release of the runtime that has each operator's version.
    pub min_runtime_version: String,
    /// The runtime that the file was made for.
    pub target: Target,
    /// Each target on which the file loads and is right, as it is.
    pub runs_on: Vec<Target>,
    /// The entry points. The first is the one that runs when an app names no signature.
    pub signatures: Vec<Signature>,
    /// How often each operator occurs.
    pub operators: BTreeMap<String, usize>,
    /// What fused, and what did not.
    pub fusions: Vec<Fusion>,
    /// The kernels that the app must register, because stock LiteRT lacks them.
    pub custom_kernels: Vec<CustomKernel>,
    /// Anything else that the app's author should know.
    pub notes: Vec<String>,
    /// Where results differ from the source's, and what is poor about an integer model.
    pub warnings: Vec<String>,
    /// For [`Target::Gpu`] and [`Target::Npu`], the operators that stay on the CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_operators: Option<Vec<CpuOperator>>,
    /// For [`Target::Gpu`] with samples, how well it follows the source in float16.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub float16: Option<Float16>,
    /// For [`Target::Micro`], the kernel library that [`Self::arena_bytes`] is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Kernels>,
    /// For [`Target::Micro`], a size of the tensor arena in bytes that is enough.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arena_bytes: Option<u64>,
    /// For [`Target::Micro`], the oldest release that is known to run the file, as a date such as `2023-10-10`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_micro_release: Option<String>,
    /// For [`Target::Micro`], the methods of `MicroMutableOpResolver` to call, such as `AddConv2D`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub register: Option<Vec<String>>,
    /// For a streaming file, how to feed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<Stream>,
    /// For an integer model, how well it follows the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quantization: Option<IntegerModel>,
    /// For a mode that narrows only the weights, with samples, how well it follows the source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights_only: Option<WeightsOnly>,
    /// The constants of more than 4,096 elements that stay float32, the largest first. Without
    /// quantization, only those that the source stores as integers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub float_weights: Vec<FloatWeights>,
    /// Whether a float file leaves ranges from quantization-aware training unused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub could_be_int8: bool,
    /// What each operator of the first signature costs, in the order in which they run.
    #[serde(default)]
    pub layers: Vec<LayerCost>,
}

/// A large constant that stays float32.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FloatWeights {
    /// The source node that reads it.
    pub origin: Origin,
    /// Its shape in the file.
    pub shape: Vec<i64>,
    /// Its size.
    pub bytes: u64,
    /// Why it is not quantized.
    pub reason: String,
}

/// What quantizing weights and activations did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct IntegerModel {
    /// How many calls of the model calibrated it.
    pub samples: u64,
    /// An estimate for each output. Without samples there is none.
    pub outputs: Vec<OutputQuality>,
    /// An estimate for each part of an output that is joined from several sources.
    pub parts: Vec<PartQuality>,
    /// The layers that lose most, the worst first.
    pub worst_layers: Vec<LayerLoss>,
    /// Likewise for all layers that were measured.
    #[serde(default)]
    pub layer_losses: Vec<LayerLoss>,
    /// The layers whose weights are int4, to fit the flash.
    #[serde(default)]
    pub int4_layers: Vec<Origin>,
    /// What stays in float32.
    pub float_operators: Vec<FloatOperator>,
    /// The layers that were promoted to int16 to reach a signal-to-noise ratio.
    pub lifted: Vec<Origin>,
    /// The numbers, from 0, of the few samples that reach far beyond the others.
    pub extreme_samples: Vec<u64>,
    /// What measured better than plain rounding to the least and greatest values.
    pub refinements: Vec<String>,
}

/// What samples showed of a model with smaller weights.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WeightsOnly {
    /// How many calls of the model were measured.
    pub samples: u64,
    /// An estimate for each output of the signatures that had samples.
    pub outputs: Vec<RankedOutput>,
}

/// How close one output is to the float32 model's, also as a classifier's scores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RankedOutput {
    /// Its name and its error.
    #[serde(flatten)]
    pub quality: OutputQuality,
    /// For real numbers, the share of the rows on the last axis whose largest element stays in place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top1_agreement: Option<f64>,
}

/// How close those elements of an output are that come from one source node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct PartQuality {
    /// The key of the output's signature.
    pub signature: String,
    /// The output's name there.
    pub output: String,
    /// The source node, or the input.
    pub origin: Origin,
    /// The signal-to-noise ratio in decibels.
    pub snr_db: f64,
}

/// What the rounding of one layer's weights and result costs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LayerLoss {
    /// The source node, or the input.
    pub origin: Origin,
    /// The signal-to-noise ratio in decibels if it alone were quantized.
    pub snr_db: f64,
    /// Whether that is at the model's outputs. For a large model it is at the layer's own result.
    pub at_outputs: bool,
}

/// Operators of one source node that stay in float32.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FloatOperator {
    /// Their name, as in [`Report::operators`].
    pub operator: String,
    /// How many there are.
    pub count: usize,
    /// Why they are not quantized.
    pub reason: String,
    /// The source node.
    pub origin: Origin,
}

// No figure of a report is NaN.
impl Eq for LayerLoss {}
impl Eq for PartQuality {}
impl Eq for RankedOutput {}
impl Eq for TensorSpec {}

/// What a conversion would do. `Display` gives it as text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Inspection {
    /// The entry points.
    pub signatures: Vec<Signature>,
    /// Each target on which the file would load and be right. It is empty if there are problems.
    pub runs_on: Vec<Target>,
    /// The verdict on every annotated function, whether a signature calls it or not.
    pub fusions: Vec<Fusion>,
    /// Everything that would stop a conversion, with one entry for each node.
    pub problems: Vec<Diagnostic>,
    /// As in [`Report::arena_bytes`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arena_bytes: Option<u64>,
    /// For [`Target::Micro`], as in [`Report::layers`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<LayerCost>,
    /// Anything else that the app's author should know.
    pub notes: Vec<String>,
}

/// One entry point of a model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Signature {
    /// Its name, such as `serving_default`. It is empty for MLIR that exports no name.
    pub key: String,
    /// The inputs, in the order of the file.
    pub inputs: Vec<TensorSpec>,
    /// The outputs, in the order of the file.
    pub outputs: Vec<TensorSpec>,
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TensorSpec {
    /// Its name in the signature.
    pub name: String,
    /// TensorFlow's name for the element type, such as `float32`.
    pub dtype: String,
    /// The size of each dimension, with `None` for a dynamic one. It is `None` if the rank is unknown.
    pub shape: Option<Vec<Option<i64>>>,
    /// If its integers stand for real numbers, each is `scale * (integer - zero_point)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scale: Option<f32>,
    /// The integer that stands for 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zero_point: Option<i32>,
}

/// A kernel that the app must register before it loads the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct CustomKernel {
    /// The name to register it under.
    pub name: String,
    /// Where to get it.
    pub source: String,
}

/// The verdict on one annotated function or one recurrent loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Fusion {
    /// The function's name in the source model.
    pub function: String,
    /// What the function says that it implements. It is empty for a loop that was recognised by
    /// what it computes.
    pub annotation: String,
    /// Whether a fused operator replaces the function.
    pub fused: bool,
    /// The operator that replaces it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// The condition that failed, if it was not fused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The node that calls the function, if one does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<Origin>,
    /// Whether the function's body computes what the fused operator does.
    pub check: Check,
    /// By how much it differs, or why it is unchecked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check_reason: Option<String>,
    /// How the kernel differs from TensorFlow.
    pub notes: Vec<String>,
}

/// What comparing an annotated function's body with its fused operator showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Check {
    /// Both gave the same results on seeded inputs.
    Agrees,
    /// They did not, so the annotation was not followed.
    Differs,
    /// They were not run.
    Unchecked,
}
