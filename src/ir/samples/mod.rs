//! The inputs on which a model is calibrated or measured. They are read one call at a time.

mod array;
mod binding;
mod calibration;
mod file;
mod hops;
mod run;
mod sample;
mod stream;

pub use binding::Call;
pub use calibration::{Calibration, Progress};
pub use hops::Hops;
pub use sample::{Element, Sample};
