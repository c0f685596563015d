//! What is said of each fault.

use crate::backends::common::site::Site;
use crate::backends::micro::editor::Form;
use crate::ir::DType;

pub struct Fault {
    /// The rest of a sentence that starts "gets the operator wrong".
    pub case: &'static str,
    pub is_met: fn(&Site) -> bool,
    pub remedy: Remedy,
    /// Whether a build may load the file and give wrong numbers. If not, it only asserts.
    pub is_silent: bool,
}

pub enum Remedy {
    Form(Form),
    /// What the user can do.
    Help(&'static str),
}

/// Whether its result is stored as this type, quantized or not.
pub fn gives(site: &Site, dtype: DType) -> bool {
    site.y.is_some_and(|y| y.stored_type() == dtype)
}

pub fn is_quantized(site: &Site) -> bool {
    site.y.is_some_and(|y| y.quant.is_some())
}
