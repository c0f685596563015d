//! The stages of a conversion.

use std::path::Path;

use crate::diagnostic::{Diagnostic, error};
use crate::ir::{Fact, Program};
use crate::options::Options;
use crate::report::Fusion;

pub struct Built {
    pub program: Program,
    pub fusions: Vec<Fusion>,
    pub notes: Vec<String>,
}

pub struct Inspected {
    pub signatures: Vec<Interface>,
    pub fusions: Vec<Fusion>,
    pub problems: Vec<Diagnostic>,
    pub notes: Vec<String>,
}

pub struct Interface {
    pub key: String,
    pub inputs: Vec<(String, Fact)>,
    pub outputs: Vec<(String, Fact)>,
}

pub fn build(_: &Path, _: &Options) -> Result<Built, Vec<Diagnostic>> {
    Err(vec![error!(UnsupportedFormat, "the pipeline has no stages yet")])
}

pub fn inspect(_: &Path, _: &Options) -> Result<Inspected, Diagnostic> {
    Err(error!(UnsupportedFormat, "the pipeline has no stages yet"))
}
