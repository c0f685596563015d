//! The table of source ops, as users see it.

use serde::Serialize;

use crate::frontend::lower::source_op::Rule;
use crate::frontend::lower::stablehlo;
use crate::frontend::lower::tensorflow;

/// An op of TensorFlow or of StableHLO that the converter knows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct KnownOp {
    /// Its name. Only those of StableHLO have a dot or an `@`, and start in lower case.
    pub name: &'static str,
    /// Whether it converts. If not, the note says why.
    pub supported: bool,
    /// Its limits, or how the result differs from TensorFlow's. It may be empty.
    pub note: &'static str,
}

/// The ops that convert, and those that are left out on purpose, sorted by name.
pub fn known_ops() -> impl Iterator<Item = KnownOp> {
    tensorflow::entries().chain(stablehlo::entries()).map(|entry| KnownOp {
        name: entry.name,
        supported: !matches!(entry.rule, Rule::LeftOut),
        note: entry.note,
    })
}
