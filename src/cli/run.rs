//! From a command line to an exit code.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use clap::error::ErrorKind;
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use super::arguments::{Command, Format};
use super::output::{Failure, print};
#[cfg(unix)]
use super::unix;
use super::{completions, inspect, op_table, progress};
use crate::api::converter::{Converter, Export};
use crate::api::known_ops::known_ops;
use crate::report::text;
use crate::support::diagnostic::Printable;
use crate::tflite::c;

/// Runs a command line, whose first item is the program's name, and returns the exit code.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    run_on(arguments, None)
}

pub fn run_on(arguments: impl IntoIterator<Item = OsString>, export: Option<Export>) -> u8 {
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
    if let Some(source) = command.source() {
        source.export = export;
    }
    let text = match command {
        Command::Convert { output, format, report, source } => {
            let format = format.unwrap_or_else(|| Format::of(&output));
            return convert(source.converter(), &output, format, report.as_deref());
        }
        Command::Inspect { json, check, source, .. } => {
            return inspect::run(source, json, check, given);
        }
        Command::Ops { json: true, .. } => text::json(&Vec::from_iter(known_ops())),
        Command::Ops { markdown: true, .. } => op_table::markdown(),
        Command::Ops { .. } => op_table::text(),
        Command::Completions { shell } => completions::script(shell),
        Command::Interpret(command) => command.run()?,
        Command::Verify(_) => return Err(Failure::NeedsPython),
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
