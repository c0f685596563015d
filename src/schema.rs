//! The generated bindings of `schema/tflite.fbs`.

#[allow(warnings, clippy::all)]
#[rustfmt::skip]
#[path = "../schema/tflite_generated.rs"]
mod generated;

pub use generated::*;
