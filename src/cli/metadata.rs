//! The flags for TFLite metadata. The comments here are the text of `--help`.

use std::path::PathBuf;

use clap::Args;

use super::arguments::check_once;
use crate::Converter;

#[derive(Args)]
#[command(next_help_heading = super::arguments::APP)]
pub struct Flags {
    /// Pack the names of an output's classes, one on each line; may be repeated
    #[arg(long, value_name = "OUTPUT=FILE", value_parser = labels)]
    labels: Vec<(String, PathBuf)>,
    /// Describe an image input, as in image=127.5,127.5, or with 3 means and 3 deviations; may be repeated
    #[arg(long, value_name = "INPUT=MEAN,STD", value_parser = normalize)]
    normalize: Vec<(String, Vec<f32>)>,
    /// Make the model apply the numbers of --normalize itself, so that it takes pixels
    #[arg(long, requires = "normalize")]
    normalize_in_model: bool,
    /// The rest of the metadata: name, version, licence, and the roles of a detector's outputs
    #[arg(long, value_name = "FILE.json")]
    metadata: Option<PathBuf>,
}

impl Flags {
    pub fn apply(self, mut converter: Converter) -> Result<Converter, clap::Error> {
        check_once("--labels", &self.labels)?;
        check_once("--normalize", &self.normalize)?;
        for (output, path) in self.labels {
            converter = converter.labels_file(output, path);
        }
        for (input, numbers) in self.normalize {
            let (mean, std) = numbers.split_at(numbers.len() / 2);
            converter = converter.normalize(input, mean, std);
        }
        converter = converter.normalize_in_model(self.normalize_in_model);
        Ok(self.metadata.into_iter().fold(converter, Converter::metadata_file))
    }
}

/// A path is more likely than a name to hold another `=`.
fn labels(text: &str) -> Result<(String, PathBuf), &'static str> {
    let parts = text.split_once('=').filter(|(name, path)| !name.is_empty() && !path.is_empty());
    let (name, path) = parts.ok_or("expected an output and a file, as in scores=labels.txt")?;
    Ok((name.into(), path.into()))
}

fn normalize(text: &str) -> Result<(String, Vec<f32>), String> {
    let expected = "expected an input, a mean and a deviation, as in image=127.5,127.5, \
                    or 3 means and then 3 deviations";
    let (name, list) =
        text.rsplit_once('=').filter(|(name, _)| !name.is_empty()).ok_or(expected)?;
    let number = |text: &str| text.trim().parse().map_err(|_| format!("`{text}` is not a number"));
    let numbers: Vec<f32> = list.split(',').map(number).collect::<Result<_, _>>()?;
    if matches!(numbers.len(), 2 | 6) { Ok((name.into(), numbers)) } else { Err(expected.into()) }
}
