//! The generated bindings of `schema/tflite.fbs` and `schema/metadata.fbs`.

#[allow(warnings, clippy::all)]
#[rustfmt::skip]
#[path = "../../schema/tflite_generated.rs"]
mod generated;

pub use generated::*;

#[allow(warnings, clippy::all)]
#[rustfmt::skip]
#[path = "../../schema/metadata_generated.rs"]
pub mod metadata;

/// The metadata entry with the offsets of tensors in TFLite Micro's arena.
pub const MEMORY_PLAN_ENTRY: &str = "OfflineMemoryAllocation";
