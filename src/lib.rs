//! Converts TensorFlow, JAX and `.tflite` models to `.tflite`, with fused operators and without TensorFlow.
//!
//! The converted model computes what the source computes, or conversion stops and says why.
//! `docs/limits.md` lists the exceptions.
//!
//! ```
//! use tflite_fuse::Converter;
//!
//! let converter = Converter::new("fixtures/keras_lstm").require_fusion(true);
//! let (bytes, report) = converter.convert_to_bytes()?;
//!
//! assert_eq!(&bytes[4..8], b"TFL3");
//! assert_eq!(report.fusions[0].operator.as_deref(), Some("UNIDIRECTIONAL_SEQUENCE_LSTM"));
//! # Ok::<(), tflite_fuse::Error>(())
//! ```
//!
//! The default feature `cli` builds the `tflite-fuse` command. The library does not need it.

mod api;
mod backends;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod frontend;
mod fuse;
mod ir;
mod options;
mod passes;
mod pipeline;
mod quantize;
mod report;
mod stream;
mod support;
mod tflite;

pub use api::converter::Converter;
pub use api::known_ops::{KnownOp, known_ops};
pub use ir::samples::{Element, Sample};
pub use options::{
    IoType, Kernels, Quantization, RamBudget, RangeMethod, RnnForm, StreamStorage, Target,
    WeightType,
};
pub use report::{
    Check, CpuOperator, CustomKernel, Error, Float16, FloatOperator, FloatWeights, Fusion,
    Inspection, IntegerModel, LayerCost, LayerLoss, OutputQuality, PartQuality, RankedOutput,
    Report, Signature, Stream, StreamState, StreamedInput, StreamedOutput, TensorSpec, WeightsOnly,
};
pub use support::cancel::CancelToken;
pub use support::diagnostic::{Code, Diagnostic, Origin};
pub use tflite::inspect::{
    AppMetadata, EndMetadata, TargetVerdict, TfliteFile, Verdict, Weight, inspect_tflite,
    inspect_tflite_bytes,
};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeExamples;
