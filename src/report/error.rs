//! The library's error.

use crate::report::text::Problems;
use crate::support::diagnostic::Diagnostic;

/// Why a model was not converted.
///
/// `Display` groups the diagnostics, so that many nodes with one fault take a few lines.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Problems(.diagnostics))]
pub struct Error {
    diagnostics: Vec<Diagnostic>,
}

impl Error {
    pub(crate) fn new(diagnostics: Vec<Diagnostic>) -> Self {
        Self { diagnostics }
    }

    /// Every reason, with one entry for each node at fault. There is at least one.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::new(vec![diagnostic])
    }
}
