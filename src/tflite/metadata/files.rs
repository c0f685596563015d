//! Reads label files, and the JSON file that describes a model.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::Deserialize;

use super::tensors::{Role, Side, Units};
use crate::options::Given;
use crate::support::diagnostic::{Diagnostic, Result, ensure, error};

const MAX_BYTES: u64 = 64 << 20;
const MAX_LABELS: usize = 1 << 22;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct Card {
    pub name: Option<String>,
    pub description: Option<String>,
    pub version: Option<String>,
    pub author: Option<String>,
    #[serde(alias = "licence")]
    pub license: Option<String>,
    pub inputs: BTreeMap<String, Input>,
    pub outputs: BTreeMap<String, Output>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Input {
    pub description: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object, such as {\"role\": \"boxes\"}")]
pub struct Output {
    pub description: Option<String>,
    pub role: Option<Role>,
    pub order: Option<[Side; 4]>,
    pub units: Option<Units>,
}

pub fn card(given: &Given<String>) -> Result<Card> {
    let parse = |text: &str| {
        // Serde would fill the fields from a list, by position.
        ensure!(
            text.trim_start().starts_with('{'),
            InvalidOption,
            "expected a JSON object, which starts with `{{`"
        );
        serde_json::from_str(text).map_err(|cause| error!(InvalidOption, "{cause}"))
    };
    match given {
        Given::Value(text) => parse(text),
        Given::File(path) => parse(&text(path)?).map_err(|error| error.within(path.display())),
    }
}

/// A file has one on each line. An empty line before the last label is a class without a name.
pub fn labels(given: &Given<Vec<String>>) -> Result<Vec<String>> {
    match given {
        Given::File(path) => {
            let text = text(path)?;
            let lines = text.trim_end().lines().flat_map(|line| line.split('\r'));
            let labels =
                Vec::from_iter(lines.take(MAX_LABELS + 1).map(|line| line.trim().to_owned()));
            checked(labels).map_err(|error| error.within(path.display()))
        }
        Given::Value(labels) => checked(labels.clone()),
    }
}

fn checked(labels: Vec<String>) -> Result<Vec<String>> {
    ensure!(!labels.is_empty(), InvalidOption, "there are no labels");
    ensure!(labels.len() <= MAX_LABELS, Limit, "there are more than {MAX_LABELS} labels");
    match labels.iter().find(|label| label.contains(['\n', '\r'])) {
        Some(label) => Err(error!(InvalidOption, "the label `{label}` has a line break")),
        None => Ok(labels),
    }
}

fn text(path: &Path) -> Result<String> {
    let (mut bytes, shown) = (Vec::new(), path.display());
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Diagnostic::io("read", path, &error))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, Limit, "{shown} is larger than 64 MiB");
    // This drops a byte-order mark, and follows one for UTF-16.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(error!(Corrupt, "{shown} is not UTF-8 text").with_help("save it as UTF-8"));
    }
    Ok(text.into_owned())
}
