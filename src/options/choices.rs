//! The values of options that are one of a few.

use serde::Deserialize;

/// How recurrent layers are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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

/// How the weights of some layers are stored, where the others have those of a [`Quantization`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum WeightType {
    /// As without quantization.
    Float32,
    /// As in [`Quantization::Fp16`].
    Fp16,
    /// As in [`Quantization::DynamicInt8`].
    Int8,
    /// As in [`Quantization::DynamicInt4`], also for the logits over a vocabulary.
    Int4,
}

/// The type in which an integer model takes or gives real numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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

/// Where a streaming file keeps its state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum StreamStorage {
    /// In resource variables.
    #[default]
    Variables,
    /// In inputs and outputs, which the app hands from each call to the next.
    Io,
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
