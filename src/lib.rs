//! Converts TensorFlow models to `.tflite`, with fused operators and without TensorFlow.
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

mod c;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod compose;
mod converter;
mod cut;
mod decision;
mod describe;
mod destination;
mod diagnostic;
mod error;
mod flexbuffer;
mod fuse;
mod import;
mod inspect;
mod integer;
mod interpret;
mod ir;
mod known_ops;
mod limits;
mod location;
mod lower;
mod metadata;
mod operators;
mod optimize;
mod options;
mod order;
mod profile;
mod prune;
mod quantize;
mod rule;
mod samples;
mod schema;
mod scope;
mod seeded;
mod target;

mod pipeline;
#[cfg(feature = "python")]
mod python;
mod recurrent;
mod report;
#[cfg(test)]
mod snapshots;
mod summary;
#[cfg(test)]
mod testing;
mod tflite;

pub use converter::Converter;
pub use diagnostic::{Code, Diagnostic, Origin};
pub use error::Error;
pub use inspect::{
    AppMetadata, EndMetadata, TargetVerdict, TfliteFile, Verdict, Weight, inspect_tflite,
    inspect_tflite_bytes,
};
pub use known_ops::{KnownOp, known_ops};
pub use options::{IoType, Kernels, Quantization, RangeMethod, RnnForm, Target};
pub use report::{
    Check, CpuOperator, CustomKernel, Float16, FloatOperator, FloatWeights, Fusion, Inspection,
    IntegerModel, LayerLoss, OutputQuality, PartQuality, RankedOutput, Report, Signature,
    TensorSpec, WeightsOnly,
};
pub use samples::{Element, Sample};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct ReadmeExamples;
