//! Converts a case as the command would, and makes the checks of its header.

use std::path::Path;

use clap::Parser;
use serde_json::to_value;

use super::header::{Check, Run};
use super::numbers;
use crate::cli::source::Source;
use crate::ir::Program;
use crate::options::Options;
use crate::support::schema::BuiltinOperator;
use crate::{Converter, Error, Report, inspect_tflite_bytes};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    source: Source,
}

struct Converted {
    bytes: Vec<u8>,
    report: Report,
    program: Program,
    /// The source as it is lowered, with no optimization, target or quantization.
    unconverted: Program,
}

/// Each starts with the number of its line.
pub fn failures(path: &Path, text: &str, run: &Run) -> Vec<String> {
    // A program reads its weights from the source's file, until the checks are done.
    let folder = tempfile::tempdir().unwrap();
    let outcome = convert(path, text, run, folder.path()).map_err(|error| describe(&error));
    let expects_error = run.checks.iter().any(|(_, check)| matches!(check, Check::Error(_)));
    let whole = match &outcome {
        Ok(converted) => numbers::compare(&converted.unconverted, &converted.program, run),
        Err(_) if expects_error => Ok(()),
        Err(error) => return vec![format!("{}: {error}", run.line)],
    };
    let checked = run.checks.iter().map(|(line, one)| (*line, check(one, &outcome)));
    let failures = [(run.line, whole)].into_iter().chain(checked);
    let mut failures = Vec::from_iter(
        failures.filter_map(|(line, result)| Some(format!("{line}: {}", result.err()?))),
    );
    if let (Some(last), Ok(converted)) = (failures.last_mut(), outcome) {
        *last += &format!("\n{}", converted.program);
    }
    failures
}

fn convert(path: &Path, text: &str, run: &Run, folder: &Path) -> Result<Converted, Error> {
    let mut model = folder.join(path.file_name().unwrap());
    std::fs::write(&model, numbers::with_seeded_constants(text)).unwrap();
    let here = path.parent().unwrap().to_str().unwrap();
    let source = |model: &Path, flags: &[String]| {
        let flags = flags.iter().map(|flag| flag.replace("{here}", here));
        let arguments = ["convert".into(), model.to_str().unwrap().into()].into_iter().chain(flags);
        Flags::try_parse_from(arguments).unwrap_or_else(|error| panic!("{error}")).source
    };
    let Options { signatures, inputs, outputs, input_shapes, .. } =
        source(&model, run.via.as_ref().unwrap_or(&run.flags)).options;
    let plain = Options { skip_optimization: true, ..Options::default() };
    let plain = Options { signatures, inputs, outputs, input_shapes, ..plain };
    let unconverted = Converter::new(&model).with_options(plain).program(true)?;
    // The samples go to the first conversion that can use them.
    let mut samples = numbers::samples(&unconverted, run);
    let calibrated = |source: Source, samples: &[_]| match samples {
        [] => source.converter(),
        _ => source.converter().calibration(samples.to_vec()),
    };
    if let Some(flags) = &run.via {
        let first = source(&model, flags);
        let own = first.options.quantize.map(|_| std::mem::take(&mut samples));
        model = folder.join("via.tflite");
        std::fs::write(&model, calibrated(first, &own.unwrap_or_default()).convert_to_bytes()?.0)
            .unwrap();
    }
    let converter = || calibrated(source(&model, &run.flags), &samples);
    let (bytes, report) = converter().convert_to_bytes()?;
    Ok(Converted { bytes, report, program: converter().program(false)?, unconverted })
}

fn describe(error: &Error) -> String {
    let all = error.diagnostics().iter().map(|one| {
        format!("error[{}]: {} help: {}", one.code(), one.message(), one.help().unwrap_or("none"))
    });
    Vec::from_iter(all).join("\n")
}

fn check(check: &Check, outcome: &Result<Converted, String>) -> Result<(), String> {
    let require = |holds: bool, otherwise: String| if holds { Ok(()) } else { Err(otherwise) };
    let Converted { bytes, report, program, .. } = match (outcome, check) {
        (Ok(converted), _) => converted,
        (Err(error), Check::Error(text)) => return require(error.contains(text), error.clone()),
        (Err(error), _) => return Err(error.clone()),
    };
    match check {
        // A misspelt name would be absent from every file.
        Check::Operator(name, Some(0)) if !is_builtin(name) => Err(format!("{name} is no builtin")),
        Check::Operator(name, wanted) => {
            let found = report.operators.get(name).copied().unwrap_or(0);
            let holds = wanted.map_or(found > 0, |wanted| found == wanted);
            require(holds, format!("it has {found} {name}, among {:?}", report.operators))
        }
        Check::Report(field) => field.check(&to_value(report).unwrap()),
        Check::File(field) => {
            let file = inspect_tflite_bytes(bytes.clone()).map_err(|error| describe(&error))?;
            field.check(&to_value(file).unwrap())
        }
        Check::Program(text, is_wanted) => {
            let verb = if *is_wanted { "lacks" } else { "has" };
            require(program.to_string().contains(text) == *is_wanted, format!("it {verb} `{text}`"))
        }
        Check::Error(_) => Err("it was converted".into()),
    }
}

fn is_builtin(name: &str) -> bool {
    BuiltinOperator::ENUM_VALUES.iter().any(|code| code.variant_name() == Some(name))
}
