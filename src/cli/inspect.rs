//! `inspect`, of a source model or of a `.tflite` file.

use std::fmt::Display;
use std::io;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory};
use serde::Serialize;

use super::arguments::{Command, Source};
use super::{Failure, print, progress};
use crate::pipeline::Purpose;
use crate::report::text;
use crate::{Converter, inspect_tflite};

/// The flags that mean something for a file that is already converted.
const FOR_TFLITE: [&str; 3] = ["json", "check", "target"];

pub fn source(converter: Converter, json: bool, check: bool) -> Result<(), Failure> {
    let purpose = if check { Purpose::Convert } else { Purpose::Describe };
    let inspection = progress::with_bar(converter, |converter| converter.inspect_for(purpose))?;
    show(&inspection, json)?;
    match check && !inspection.problems.is_empty() {
        true => Err(Failure::Check("the model would not convert".into())),
        false => Ok(()),
    }
}

pub fn tflite(source: &Source, json: bool, check: bool, given: &ArgMatches) -> Result<(), Failure> {
    refuse_conversion_flags(given)?;
    let file = inspect_tflite(&source.model)?;
    show(&file, json)?;
    match check && !file.runs_on.contains(&source.target) {
        true => Err(Failure::Check(format!("the file is not known to run on {}", source.target))),
        false => Ok(()),
    }
}

fn refuse_conversion_flags(given: &ArgMatches) -> Result<(), clap::Error> {
    let Some((name, given)) = given.subcommand() else { return Ok(()) };
    let command = Command::command();
    let typed = (command.find_subcommand(name).into_iter().flat_map(|it| it.get_arguments()))
        .filter(|flag| {
            given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        });
    let odd = typed.filter_map(|flag| flag.get_long()).find(|flag| !FOR_TFLITE.contains(flag));
    odd.map_or(Ok(()), |flag| {
        let message = format!("--{flag} is for a source model, not for a .tflite file\n");
        Err(clap::Error::raw(ErrorKind::ArgumentConflict, message))
    })
}

fn show(result: &(impl Display + Serialize), json: bool) -> Result<(), Failure> {
    print(io::stdout(), &if json { text::json(result) } else { result.to_string() })
}
