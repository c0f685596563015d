//! What the modules of a file are translated into.

use super::symbols::Names;
use crate::ir::source::{Module, Name};

/// What all modules of a file add to.
#[derive(Default)]
pub struct Translation {
    pub module: Module,
    pub entries: Vec<Export>,
    pub names: Names,
    /// Parameters that outlining regions has added.
    pub captures: usize,
}

/// A signature that may have no key yet.
pub struct Export {
    /// The function that the text names.
    pub source: Name,
    /// The function that binds its variables and calls it.
    pub caller: Name,
    pub exported_as: Vec<String>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
}
