//! The `tflite-fuse` command. The binary and the Python package both run it.

mod arguments;
#[cfg(test)]
mod cases;
mod completions;
mod inspect;
mod interpret;
mod op_table;
mod output;
mod progress;
#[cfg(feature = "python")]
mod python;
mod run;
mod source;
#[cfg(unix)]
mod unix;
mod verify;

pub use run::run;
