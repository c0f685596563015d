//! Reads TFLite metadata.

use std::collections::BTreeMap;

use super::report::{AppMetadata, EndMetadata};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::metadata::{
    AssociatedFile, MODEL_METADATA_IDENTIFIER, ModelMetadata as M, NormalizationOptions,
    ProcessUnit, ProcessUnitOptions, SubGraphMetadata as S, TensorMetadata as T,
};
use crate::tflite::read::ends_in_archive;
use crate::tflite::read::flat::{Pages, Table};
use crate::tflite::read::model::Buffer;

const ABOUT: [(&str, u16); 5] = [
    ("name", M::VT_NAME),
    ("description", M::VT_DESCRIPTION),
    ("version", M::VT_VERSION),
    ("author", M::VT_AUTHOR),
    ("license", M::VT_LICENSE),
];

pub fn read(pages: &Pages, buffer: Buffer) -> Result<AppMetadata> {
    let is_known =
        buffer.size >= 8 && pages.text(buffer.start + 4, 4)? == MODEL_METADATA_IDENTIFIER;
    ensure!(is_known, Corrupt, "it does not start with `{MODEL_METADATA_IDENTIFIER}`");
    let root = pages.table(buffer.start)?;
    let mut about = BTreeMap::new();
    for (key, field) in ABOUT {
        about.extend(root.string(field)?.map(|text| (key.to_owned(), text)));
    }
    let files = file_names(root, M::VT_ASSOCIATED_FILES)?;
    let mut metadata = AppMetadata { about, inputs: Vec::new(), outputs: Vec::new(), files };
    if let Some(&first) = root.each(M::VT_SUBGRAPH_METADATA, "subgraph", Ok)?.first() {
        metadata.inputs = first.each(S::VT_INPUT_TENSOR_METADATA, "input", tensor)?;
        metadata.outputs = first.each(S::VT_OUTPUT_TENSOR_METADATA, "output", tensor)?;
        metadata.files.extend(file_names(first, S::VT_ASSOCIATED_FILES)?);
    }
    let tensors = || metadata.inputs.iter().chain(&metadata.outputs);
    let file = metadata.files.iter().chain(tensors().flat_map(|tensor| &tensor.files)).next();
    if let Some(file) = file.filter(|_| !ends_in_archive(pages)) {
        bail!(Corrupt, "it names `{file}`, but the model is cut short or has no files packed");
    }
    Ok(metadata)
}

fn file_names(owner: Table, field: u16) -> Result<Vec<String>> {
    owner.each(field, "file", |file| Ok(file.string(AssociatedFile::VT_NAME)?.unwrap_or_default()))
}

fn tensor(table: Table) -> Result<EndMetadata> {
    let (mut mean, mut std) = (Vec::new(), Vec::new());
    for unit in table.each(T::VT_PROCESS_UNITS, "process unit", Ok)? {
        if unit.get::<u8>(ProcessUnit::VT_OPTIONS_TYPE)?
            == ProcessUnitOptions::NormalizationOptions.0
            && let Some(options) = unit.table(ProcessUnit::VT_OPTIONS)?
        {
            mean = options.scalars(NormalizationOptions::VT_MEAN)?.collect::<Result<_>>()?;
            std = options.scalars(NormalizationOptions::VT_STD_)?.collect::<Result<_>>()?;
        }
    }
    let name = table.string(T::VT_NAME)?.unwrap_or_default();
    Ok(EndMetadata { name, mean, std, files: file_names(table, T::VT_ASSOCIATED_FILES)? })
}
