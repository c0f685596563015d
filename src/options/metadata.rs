//! The options for TFLite metadata.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::by_name::ByName;
use super::spelling;
#[cfg(feature = "cli")]
use super::{by_name::Flag, spelling::heading::APP};

/// What goes into TFLite metadata. A file gets none unless one of these is given.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(feature = "cli", derive(clap::Args))]
#[serde(default, deny_unknown_fields)]
pub struct MetadataOptions {
    /// By output name.
    #[cfg_attr(feature = "cli", command(flatten))]
    pub labels: ByName<Given<Vec<String>>>,

    /// By input name.
    #[cfg_attr(feature = "cli", command(flatten))]
    pub normalizations: ByName<Normalization>,

    /// Make the model apply the numbers of --normalize itself, so that it takes pixels
    #[cfg_attr(feature = "cli", arg(long = "normalize-in-model", requires = Normalization::LONG, help_heading = APP))]
    pub normalizes_in_model: bool,

    /// The rest of the metadata: name, version, licence, and the roles of a detector's outputs
    #[cfg_attr(feature = "cli", arg(id = "metadata", long = "metadata", value_name = "FILE.json", help_heading = APP))]
    #[cfg_attr(feature = "cli", arg(value_parser = spelling::path_parser::<Given<String>>(), value_hint = clap::ValueHint::FilePath))]
    pub json: Option<Given<String>>,
}

impl MetadataOptions {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.labels.values().filter_map(Given::file).chain(self.json.iter().filter_map(Given::file))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Given<T> {
    File(#[serde(deserialize_with = "spelling::path")] PathBuf),
    Value(T),
}

impl<T> Given<T> {
    fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }
}

impl<T> From<PathBuf> for Given<T> {
    fn from(path: PathBuf) -> Self {
        Self::File(path)
    }
}

#[cfg(feature = "cli")]
impl Flag for Given<Vec<String>> {
    const LONG: &str = "labels";
    const VALUE_NAME: &str = "OUTPUT=FILE";
    const HELP: &str = "Pack the names of an output's classes, one on each line; may be repeated";
    const HEADING: &str = APP;

    /// A path is more likely than a name to hold another `=`.
    fn parse(text: &str) -> Result<(String, Self), String> {
        let parts =
            text.split_once('=').filter(|(name, path)| !name.is_empty() && !path.is_empty());
        let (name, path) = parts.ok_or("expected an output and a file, as in scores=labels.txt")?;
        Ok((name.into(), Self::File(path.into())))
    }
}

/// An image input takes `(pixel - mean) / std`. Each has one number, or per-channel ones.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Normalization {
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

#[cfg(feature = "cli")]
impl Flag for Normalization {
    const LONG: &str = "normalize";
    const VALUE_NAME: &str = "INPUT=MEAN,STD";
    const HELP: &str = "Describe an image input, as in image=127.5,127.5, or with 3 means and 3 deviations; may be repeated";
    const HEADING: &str = APP;

    fn parse(text: &str) -> Result<(String, Self), String> {
        let expected = "expected an input, a mean and a deviation, as in image=127.5,127.5, \
                        or 3 means and then 3 deviations";
        let (name, list) =
            text.rsplit_once('=').filter(|(name, _)| !name.is_empty()).ok_or(expected)?;
        let number =
            |text: &str| text.trim().parse().map_err(|_| format!("`{text}` is not a number"));
        let mut mean: Vec<f32> = list.split(',').map(number).collect::<Result<_, _>>()?;
        if !matches!(mean.len(), 2 | 6) {
            return Err(expected.into());
        }
        let std = mean.split_off(mean.len() / 2);
        Ok((name.into(), Self { mean, std }))
    }
}
