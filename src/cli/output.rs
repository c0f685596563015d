//! What a command prints, and how it fails.

use std::io::{self, Write};

use crate::Error;
use crate::support::diagnostic::Printable;

const HOW_TO_VERIFY: &str = "\
error: `verify` runs the models, so it is part of the Python package
  help: run `pip install '.[verify]'` in a checkout of tflite-fuse, or install its wheel with that
        extra, and then `python -m tflite_fuse verify MODEL OUT.tflite`";

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{}", printable_lines(.0))]
    Usage(#[from] clap::Error),
    #[error("{HOW_TO_VERIFY}")]
    NeedsPython,
    #[error(transparent)]
    Conversion(#[from] Error),
    #[error("error: --check: {0}")]
    Check(String),
    #[error("error[io]: {0}")]
    Io(#[from] io::Error),
}

/// A reader that has left, as `head` does, is no failure.
pub fn print(mut stream: impl Write, text: &str) -> Result<(), Failure> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// A usage error quotes arguments, which may be the names of a stranger's files.
fn printable_lines(error: &clap::Error) -> String {
    Vec::from_iter(error.to_string().lines().map(|line| Printable(line).to_string())).join("\n")
}
