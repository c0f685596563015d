//! The table of source ops, as users see it.

use serde::Serialize;

use crate::frontend::lower::source_op::Rule;
use crate::frontend::lower::{onnx, stablehlo, tensorflow};

/// An op of TensorFlow, StableHLO or ONNX that the converter knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct KnownOp {
    /// Its name. Only TensorFlow's start in upper case. ONNX's start with `onnx.` or `com.microsoft.`.
    pub name: &'static str,
    /// Whether it converts. If not, the note says why.
    pub supported: bool,
    /// Its limits, or how the result differs from TensorFlow's. It may be empty.
    pub note: &'static str,
}

/// The ops that convert, and those that are left out on purpose, sorted by name.
pub fn known_ops() -> impl Iterator<Item = KnownOp> {
    tensorflow::entries().chain(stablehlo::entries()).chain(onnx::entries()).map(|entry| KnownOp {
        name: entry.name,
        supported: !matches!(entry.rule, Rule::LeftOut),
        note: entry.note,
    })
}
