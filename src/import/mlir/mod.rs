//! TensorFlow-dialect MLIR text.

use std::path::Path;

use crate::diagnostic::{Result, bail};
use crate::ir::source::Module;
use crate::options::Options;

pub fn read(path: &Path, _: &Options) -> Result<Module> {
    bail!(UnsupportedFormat, "cannot read {}", path.display())
}
