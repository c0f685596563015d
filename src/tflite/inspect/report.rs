//! What a `.tflite` file holds, as plain data. The JSON form has the same fields.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::options::Target;
use crate::report::{LayerCost, Signature, TensorSpec};

/// A `.tflite` file from any converter. `Display` gives it as text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TfliteFile {
    /// Its size in bytes.
    pub size: u64,
    /// What its converter wrote about itself.
    pub description: Option<String>,
    /// The oldest release of the runtime that it says it is for.
    pub min_runtime_version: Option<String>,
    /// The entry points. A file that declares none has one with an empty key, for its first subgraph.
    pub signatures: Vec<Signature>,
    /// How often each operator occurs, in all subgraphs.
    pub operators: BTreeMap<String, usize>,
    /// Those of the operators that are neither builtins nor Flex operators.
    pub custom_operators: Vec<String>,
    /// Those of the operators that TensorFlow's own kernels must run.
    pub flex_operators: Vec<String>,
    /// The bytes of all constants. One that tensors share counts once.
    pub weight_bytes: u64,
    /// Up to ten constants, the largest first.
    pub largest_weights: Vec<Weight>,
    /// The size in bytes of each metadata entry.
    pub metadata_entries: BTreeMap<String, u64>,
    /// The TFLite metadata that apps' libraries read, if it has that.
    pub metadata: Option<AppMetadata>,
    /// The targets whose verdict is [`Verdict::Runs`].
    pub runs_on: Vec<Target>,
    /// The verdict on each target.
    pub targets: Vec<TargetVerdict>,
    /// A size of TFLite Micro's tensor arena that is enough with CMSIS-NN, unless the file fails there or
    /// the needs of a kernel are not known.
    pub arena_bytes: Option<u64>,
    /// What each operator costs there, in the order in which they run. It is empty without an arena.
    #[serde(default)]
    pub layers: Vec<LayerCost>,
    /// What could give an app wrong results.
    pub warnings: Vec<String>,
}

/// A constant tensor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Weight {
    /// Its name, type and shape, with its scale if it has just one.
    #[serde(flatten)]
    pub tensor: TensorSpec,
    /// What it takes in the file.
    pub bytes: u64,
    /// How many scales it has: none, one, or one for each channel.
    pub scales: usize,
}

/// TFLite metadata.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct AppMetadata {
    /// Those of `name`, `description`, `version`, `author` and `license` that it has.
    #[serde(flatten)]
    #[cfg_attr(test, schemars(with = "About"))]
    pub about: BTreeMap<String, String>,
    /// The inputs of the first subgraph.
    pub inputs: Vec<EndMetadata>,
    /// Its outputs.
    pub outputs: Vec<EndMetadata>,
    /// The names of the packed files that belong to no input or output.
    pub files: Vec<String>,
}

/// The keys of [`AppMetadata::about`], for Python's types.
#[cfg(test)]
#[derive(schemars::JsonSchema)]
#[expect(dead_code)]
struct About {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    author: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    license: Option<String>,
}

/// What TFLite metadata says of an input or an output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct EndMetadata {
    /// Its name there, which for a detector's output is its role.
    pub name: String,
    /// What is subtracted from each pixel. It is empty if there is no normalization.
    pub mean: Vec<f32>,
    /// What the difference is divided by.
    pub std: Vec<f32>,
    /// The names of its packed files, such as labels.
    pub files: Vec<String>,
}

/// Whether a file runs on one target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TargetVerdict {
    /// The runtime.
    pub target: Target,
    /// What the file's description tells.
    pub verdict: Verdict,
    /// Why it fails, or why that is unknown.
    pub reasons: Vec<String>,
}

/// What a file's description tells of a target. Nothing is run to find out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Verdict {
    /// The runtime has a kernel for each operator, with these types and shapes.
    Runs,
    /// It cannot run the file.
    Fails,
    /// Only a trial can tell.
    Unknown,
}
