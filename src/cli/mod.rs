//! The `tflite-fuse` command. The binary and the Python package both run it.

mod arguments;
mod completions;
mod inspect;
mod interpret;
mod metadata;
mod op_table;
mod progress;
#[cfg(unix)]
mod unix;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

use clap::error::ErrorKind;
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use self::arguments::Command;
pub(crate) use self::arguments::{Export, Format};
use crate::api::known_ops::known_ops;
use crate::report::text;
use crate::support::diagnostic::Printable;
use crate::tflite::c;
use crate::tflite::inspect::is_tflite;
use crate::{Converter, Error};

const HOW_TO_VERIFY: &str = "\
error: `verify` runs TensorFlow and LiteRT, so it is part of the Python package
  help: run `pip install '.[verify]'` in a checkout of tflite-fuse, or install its wheel with that
        extra, and then `python -m tflite_fuse verify MODEL OUT.tflite`";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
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

/// Runs a command line, whose first item is the program's name, and returns the exit code.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    run_on(arguments, None)
}

/// The model that a command line converts or inspects, and whether its code is trusted.
#[cfg(feature = "python")]
pub(crate) fn model_of(arguments: Vec<OsString>) -> Option<(std::path::PathBuf, bool)> {
    let mut command = <Command as clap::Parser>::try_parse_from(arguments).ok()?;
    command.source().map(|source| (source.model.clone(), source.trust_code))
}

pub(crate) fn run_on(arguments: impl IntoIterator<Item = OsString>, export: Option<Export>) -> u8 {
    let outcome = match Command::command().try_get_matches_from(arguments) {
        Ok(given) => execute(&given, export),
        Err(help) if !help.use_stderr() => print(io::stdout(), &help.to_string()),
        Err(error) => Err(error.into()),
    };
    let Err(failure) = outcome else { return 0 };
    // If standard error cannot be written, the exit code is all that is left.
    let _ = print(io::stderr(), &format!("{failure}\n"));
    match failure {
        Failure::Conversion(_) | Failure::Check(_) | Failure::Io(_) => 1,
        Failure::Usage(_) | Failure::NeedsPython => 2,
    }
}

fn execute(given: &ArgMatches, export: Option<Export>) -> Result<(), Failure> {
    let mut command = Command::from_arg_matches(given)?;
    if let Some((source, export)) = command.source().zip(export) {
        source.read_from(export);
    }
    let text = match command {
        Command::Convert { output, format, report, require_fusion, source } => {
            let converter = source.converter()?.require_fusion(require_fusion);
            let format = format.unwrap_or_else(|| Format::of(&output));
            return convert(converter, &output, format, report.as_deref());
        }
        Command::Inspect { json, check, source, .. } if is_tflite(&source.model) => {
            return inspect::tflite(&source, json, check, given);
        }
        Command::Inspect { json, check, require_fusion, source } => {
            return inspect::source(
                source.converter()?.require_fusion(require_fusion),
                json,
                check,
            );
        }
        Command::Ops { json: true, .. } => text::json(&Vec::from_iter(known_ops())),
        Command::Ops { markdown: true, .. } => op_table::markdown(),
        Command::Ops { .. } => op_table::text(),
        Command::Completions { shell } => completions::script(shell),
        Command::Interpret(command) => command.run()?,
        Command::Verify { .. } => return Err(Failure::NeedsPython),
    };
    print(io::stdout(), &text)
}

fn convert(
    mut converter: Converter,
    output: &Path,
    format: Format,
    report: Option<&Path>,
) -> Result<(), Failure> {
    let mut written = output.to_string_lossy().into_owned();
    if format == Format::C {
        let sources = c::Sources::new(output)
            .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, error.message()))?;
        written += &format!(" and {}", sources.header.display());
    }
    #[cfg(unix)]
    unix::clean_up_on_signals()?;
    #[cfg(unix)]
    let stdout_is_taken = report.into_iter().chain([output]).any(unix::is_stdout);
    #[cfg(not(unix))]
    let stdout_is_taken = false;

    if let Some(path) = report {
        converter = converter.save_report(path);
    }
    let report = progress::with_bar(converter, |converter| match format {
        Format::Tflite => converter.convert_to_path(output),
        Format::C => converter.convert_to_c(output),
    })?;
    let text = format!("wrote {}: {report}", Printable(&written));
    if stdout_is_taken { print(io::stderr(), &text) } else { print(io::stdout(), &text) }
}

/// A reader that has left, as `head` does, is no failure.
fn print(mut stream: impl Write, text: &str) -> Result<(), Failure> {
    match stream.write_all(text.as_bytes()).and_then(|()| stream.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// A usage error quotes arguments, which may be the names of a stranger's files.
fn printable_lines(error: &clap::Error) -> String {
    Vec::from_iter(error.to_string().lines().map(|line| Printable(line).to_string())).join("\n")
}
