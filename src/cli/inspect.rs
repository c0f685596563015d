//! `inspect`, of a conversion or of a `.tflite` file as it is.

use std::fmt::Display;
use std::io;

use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory};
use serde::Serialize;

use super::arguments::Command;
use super::output::{Failure, print};
use super::progress;
use super::source::Source;
use crate::inspect_tflite;
use crate::pipeline::Purpose;
use crate::report::text;
use crate::tflite::read::is_tflite;

/// The flags that mean something for a `.tflite` file as it is. Any other asks about its conversion.
const FOR_A_FILE: [&str; 3] = ["json", "check", "target"];

pub fn run(source: Source, json: bool, check: bool, given: &ArgMatches) -> Result<(), Failure> {
    let file =
        source.model().filter(|&path| is_tflite(&path.into()) && !asks_about_conversion(given));
    let fault = if let Some(path) = file {
        let (file, target) = (inspect_tflite(path)?, source.options.target);
        show(&file, json)?;
        (!file.runs_on.contains(&target))
            .then(|| format!("the file is not known to run on {target}"))
    } else {
        let purpose = if check { Purpose::Convert } else { Purpose::Describe };
        let inspection =
            progress::with_bar(source.converter(), |converter| converter.inspect_for(purpose))?;
        show(&inspection, json)?;
        (!inspection.problems.is_empty()).then(|| "the model would not convert".into())
    };
    fault.filter(|_| check).map_or(Ok(()), |fault| Err(Failure::Check(fault)))
}

fn asks_about_conversion(given: &ArgMatches) -> bool {
    let Some((name, given)) = given.subcommand() else { return false };
    let command = Command::command();
    (command.find_subcommand(name).into_iter().flat_map(|it| it.get_arguments()))
        .filter(|flag| given.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine))
        .filter_map(|flag| flag.get_long())
        .any(|flag| !FOR_A_FILE.contains(&flag))
}

fn show(result: &(impl Display + Serialize), json: bool) -> Result<(), Failure> {
    print(io::stdout(), &if json { text::json(result) } else { result.to_string() })
}
