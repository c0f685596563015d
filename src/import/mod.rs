//! Readers: from a path to a [`Module`].

mod mlir;

use std::path::Path;

use crate::diagnostic::Result;
use crate::ir::source::Module;
use crate::options::Options;

pub fn read(path: &Path, options: &Options) -> Result<Module> {
    mlir::read(path, options)
}
