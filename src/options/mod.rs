//! The choices that a user can make. The stages read [`Options`], clap fills it from the command
//! line, and serde from Python's keywords.
//!
//! A new flag is a field here, a method in `api/setters.rs`, and a keyword in Python's `convert`.

mod by_name;
mod choices;
mod metadata;
pub(crate) mod pattern;
pub(crate) mod profile;
mod sizes;
mod spelling;

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;

pub use crate::backends::{Kernels, RamBudget, Target};
use crate::ir::prequantized::Prequantized;
use crate::ir::samples::{Calibration, Progress};
use by_name::ByName;
use spelling::PinnedShape;

pub use choices::{IoType, Quantization, RangeMethod, Remedy, RnnForm, StreamStorage, WeightType};
pub use metadata::{Given, MetadataOptions, Normalization};
pub use sizes::Size;
pub use spelling::StreamAxis;
#[cfg(feature = "cli")]
pub use spelling::heading;
#[cfg(feature = "cli")]
use spelling::heading::*;

/// The comment of a field that is a flag is its text in `--help`.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Options {
    /// Take only this signature; may be repeated [default: all]
    #[cfg_attr(feature = "cli", arg(long = "signature", value_name = "KEY", help_heading = READ))]
    pub signatures: Vec<String>,

    /// By input name.
    #[cfg_attr(feature = "cli", command(flatten))]
    pub input_shapes: ByName<PinnedShape>,

    /// Cut the model at these tensors, which become inputs; for StableHLO, names for its inputs
    #[cfg_attr(feature = "cli", arg(long, value_name = "A,B", value_delimiter = ',', help_heading = READ))]
    pub inputs: Vec<String>,

    /// Cut the model at these tensors, which become the outputs; for StableHLO, names for its outputs
    #[cfg_attr(feature = "cli", arg(long, value_name = "C,D", value_delimiter = ',', help_heading = READ))]
    pub outputs: Vec<String>,

    /// Give this input or output its channels as the last axis, where the source has them as the second; may be repeated
    #[cfg_attr(feature = "cli", arg(long, value_name = "NAME", help_heading = READ))]
    pub channels_last: Vec<String>,

    /// The tags of the meta graph to read [default: the only one, or serve]
    #[cfg_attr(feature = "cli", arg(long, value_name = "TAG,TAG", value_delimiter = ',', help_heading = READ))]
    pub tags: Vec<String>,

    /// The platforms that a StableHLO module was exported for, in their order, as in tpu,cpu
    #[cfg_attr(feature = "cli", arg(long, value_name = "A,B", value_delimiter = ',', help_heading = READ))]
    pub platforms: Vec<String>,

    /// The runtime that will run the file
    #[cfg_attr(feature = "cli", arg(long, value_name = "RUNTIME", value_enum, default_value_t, ignore_case = true, help_heading = RUNTIME))]
    pub target: Target,

    /// For micro, the kernel library that the arena is planned and reported for [default: cmsis-nn]
    #[cfg_attr(feature = "cli", arg(long, value_name = "LIBRARY", ignore_case = true, help_heading = RUNTIME))]
    pub kernels: Option<Kernels>,

    /// For micro, compute layers in tiles until the arena fits this: bytes, 128K, 1M, or `least` for at most 25% more work
    #[cfg_attr(feature = "cli", arg(long, value_name = "SIZE", help_heading = RUNTIME))]
    #[serde(deserialize_with = "sizes::parsed")]
    pub max_ram: Option<RamBudget>,

    /// For micro, give layers of an integer model int4 weights until the file fits this: bytes, 128K or 1M
    #[cfg_attr(feature = "cli", arg(long, value_name = "SIZE", help_heading = RUNTIME))]
    #[serde(deserialize_with = "sizes::parsed")]
    pub max_flash: Option<Size>,

    /// By input name.
    #[cfg_attr(feature = "cli", command(flatten))]
    pub stream: ByName<StreamAxis>,

    /// Where a streaming file keeps its state
    #[cfg_attr(feature = "cli", arg(long, value_name = "PLACE", value_enum, default_value_t, ignore_case = true, help_heading = RUNTIME))]
    pub stream_state: StreamStorage,

    /// How to write recurrent layers [default: the best form that the target runs]
    #[cfg_attr(feature = "cli", arg(long, value_name = "FORM", help_heading = RUNTIME))]
    pub rnn: Option<RnnForm>,

    /// Use only the kernels of stock LiteRT, by lowering the other annotated functions
    #[cfg_attr(feature = "cli", arg(long, help_heading = RUNTIME))]
    pub portable: bool,

    /// Compute float64 tensors in float32, since LiteRT has no float64 arithmetic
    #[cfg_attr(feature = "cli", arg(long, help_heading = RUNTIME))]
    pub float64_as_float32: bool,

    /// Write an op that cannot be lowered as a custom operator
    #[cfg_attr(feature = "cli", arg(long, help_heading = RUNTIME))]
    pub allow_custom_ops: bool,

    /// Do not merge or replace operators to make the model faster
    #[cfg_attr(feature = "cli", arg(long = "no-optimize", help_heading = RUNTIME))]
    #[serde(rename = "optimize", deserialize_with = "spelling::negated")]
    pub skip_optimization: bool,

    /// Store weights, or weights and activations, in a smaller type
    #[cfg_attr(feature = "cli", arg(long, value_name = "TYPE", ignore_case = true, help_heading = SMALLER))]
    pub quantize: Option<Quantization>,

    /// How many weights share a scale in dynamic-int4: 32, 64, 128 or 256 [default: 32]
    #[cfg_attr(feature = "cli", arg(long, value_name = "N", help_heading = SMALLER))]
    pub block_size: Option<u32>,

    /// By pattern. Of several that name a node, the last counts.
    #[cfg_attr(feature = "cli", command(flatten))]
    pub weight_types: ByName<WeightType>,

    /// Store weights that are mostly zeros without them
    #[cfg_attr(feature = "cli", arg(long, help_heading = SMALLER))]
    pub sparse: bool,

    /// With fp16 and samples that show it to be safe, let XNNPACK compute in float16 on processors that can
    #[cfg_attr(feature = "cli", arg(long, help_heading = SMALLER))]
    pub float16_arithmetic: bool,

    /// Typical inputs, to calibrate int8 and int16x8 or to measure another mode or --target gpu: an array for each input, stacked along the first axis
    #[cfg_attr(feature = "cli", arg(long, value_name = "FILE.npz", help_heading = SMALLER))]
    #[cfg_attr(feature = "cli", arg(value_parser = spelling::path_parser::<Calibration>(), value_hint = clap::ValueHint::FilePath))]
    #[serde(deserialize_with = "spelling::optional_path")]
    pub calibration: Option<Calibration>,

    /// Of an integer model. One flag, `--io-type`, sets this and the next. Without it they are float32,
    /// or those of a quantized source.
    #[cfg_attr(feature = "cli", arg(skip))]
    pub input_type: Option<IoType>,

    #[cfg_attr(feature = "cli", arg(skip))]
    pub output_type: Option<IoType>,

    /// How the samples decide the range of each tensor
    #[cfg_attr(feature = "cli", arg(long, value_name = "METHOD", value_enum, default_value_t, ignore_case = true, help_heading = SMALLER))]
    pub ranges: RangeMethod,

    /// Give layers 16 bits until each output has this signal-to-noise ratio
    #[cfg_attr(feature = "cli", arg(long, value_name = "DB", allow_negative_numbers = true, help_heading = SMALLER))]
    pub min_snr: Option<f64>,

    /// Do not quantize nodes whose name, op or function holds this; * is any text; may be repeated
    #[cfg_attr(feature = "cli", arg(long, value_name = "PATTERN", help_heading = SMALLER))]
    pub keep_float: Vec<String>,

    /// Fail if an annotated function cannot be fused
    #[cfg_attr(feature = "cli", arg(long, help_heading = FUSION))]
    pub require_fusion: bool,

    /// Fuse annotated functions without comparing their bodies with the fused operators
    #[cfg_attr(feature = "cli", arg(long, help_heading = FUSION))]
    pub trust_annotations: bool,

    /// Write the composite or annotation of this name as a custom operator; may be repeated
    #[cfg_attr(feature = "cli", arg(long = "custom-op", value_name = "NAME", help_heading = FUSION))]
    pub custom_ops: Vec<String>,

    /// Put these inputs first, in this order [default: the source's order, or by name]
    #[cfg_attr(feature = "cli", arg(long, value_name = "A,B", value_delimiter = ',', help_heading = APP))]
    pub input_order: Vec<String>,

    /// Put these outputs first, in this order [default: the source's order, or by name]
    #[cfg_attr(feature = "cli", arg(long, value_name = "C,D", value_delimiter = ',', help_heading = APP))]
    pub output_order: Vec<String>,

    #[cfg_attr(feature = "cli", command(flatten))]
    pub metadata: MetadataOptions,

    /// Set by `Converter::on_sample`.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip)]
    pub on_sample: Option<Progress>,

    /// Set by the pipeline: reads the type of every tensor, so that a cut can be proposed.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip)]
    pub declares_all_results: bool,

    /// Set by the pipeline, after an attempt that was too noisy.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip)]
    pub remedy: Remedy,

    /// Set by the pipeline, after a file that was too large: the bytes that int4 weights must save.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip)]
    pub flash_to_save: u64,

    /// Set by the pipeline, for a source whose scales are kept.
    #[cfg_attr(feature = "cli", arg(skip))]
    #[serde(skip)]
    pub prequantized: Option<Arc<Prequantized>>,
}

impl Options {
    /// The files that are read beside the model.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let samples = match &self.calibration {
            Some(Calibration::File(path)) => Some(&**path),
            _ => None,
        };
        self.metadata.files().chain(samples)
    }
}
