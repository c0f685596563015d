//! Reads a `.tflite` file from any converter as a [`Program`], exactly as it is written.
//!
//! Nothing is folded, merged or inferred: facts are those that the file declares, and an operator that
//! none of ours stands for is a [`Foreign`](crate::ir::operators::Foreign) node. Weights stay in the file.
//!
//! - `flat` reads a flatbuffer by pages, and `model` the description, with every index checked.
//! - `tensors` makes facts, with `packed` and `sparse` for the constants that are not stored plainly.
//! - `graph` decodes the operators, and `program` finds the entry points.

pub mod flat;
mod graph;
pub mod model;
mod packed;
pub mod program;
mod sparse;
mod tensors;
#[cfg(test)]
mod tests;
mod types;

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;

use crate::ir::{DType, Program, Tensor, Value};
use crate::support::diagnostic::{Diagnostic, Result, ensure, error};
use crate::support::location::Location;
use flat::Pages;
use tensors::Constants;

pub use tensors::computed;

/// Labels and vocabularies are far smaller. It keeps a compressed archive from filling the memory.
const MAX_PACKED_BYTES: u64 = 1 << 28;

pub struct Contents {
    /// A file without signatures has one entry, whose key is empty and whose names are its tensors'.
    pub program: Program,
    pub has_sparse_weights: bool,
    /// For each entry, the names of its input tensors and of its output tensors.
    pub tensor_names: Vec<[Vec<String>; 2]>,
    /// For each entry, the names of the results that no node is named after: all but the first of each.
    pub result_names: Vec<HashMap<Value, String>>,
    pub description: Option<String>,
    /// The bytes of each metadata entry.
    pub metadata: Vec<(String, Tensor)>,
    /// The file, if it ends in a zip archive.
    archive: Option<Arc<Location>>,
}

/// Whether the name or the contents say that it is a `.tflite` file.
pub fn is_tflite(location: &Location) -> bool {
    let extension = location.path().extension().unwrap_or_default().to_ascii_lowercase();
    let is_folder = location.buffers().is_none() && location.path().is_dir();
    !is_folder && (extension == "tflite" || extension == "lite")
        || Pages::open(location).is_ok_and(|pages| model::has_identifier(&pages))
}

pub fn read(location: &Location) -> Result<Contents> {
    let (pages, file) = (Pages::open(location)?, Arc::new(location.clone()));
    let contents = || {
        let model = model::read(&pages)?;
        let program::Named { program, tensor_names, result_names } =
            program::read(&model, location)?;
        let constants = Constants { model: &model, file: file.clone() };
        let entry = |(name, buffer): &(String, model::Buffer)| {
            let bytes = constants.stored(DType::U8, &[buffer.size as i64], *buffer, name);
            Ok((name.clone(), bytes?))
        };
        let metadata = model.metadata.iter().map(entry).collect::<Result<_>>()?;
        let (description, archive) =
            (model.description.clone(), ends_in_archive(&pages).then(|| file.clone()));
        let has_sparse_weights = model.tensors().any(|x| x.is_sparse);
        Ok(Contents {
            program,
            has_sparse_weights,
            tensor_names,
            result_names,
            description,
            metadata,
            archive,
        })
    };
    contents().map_err(|error: Diagnostic| error.within(location.display()))
}

/// A zip archive without a comment ends in a record of 22 bytes, which starts with a signature.
pub fn ends_in_archive(pages: &Pages) -> bool {
    pages.text(pages.length.saturating_sub(22), 4).is_ok_and(|start| start == "PK\x05\x06")
}

impl Contents {
    /// The files, such as labels, that are packed behind the model.
    pub fn packed_files(&self) -> Result<Vec<(String, Bytes)>> {
        let Some(location) = &self.archive else { return Ok(Vec::new()) };
        let damaged = |cause: &dyn std::fmt::Display| {
            error!(Corrupt, "{}: its packed files are damaged: {cause}", location.display())
        };
        let file = location.open().map_err(|e| Diagnostic::io("read", location.path(), &e))?;
        let mut archive = zip::ZipArchive::new(file).map_err(|cause| damaged(&cause))?;
        let (mut files, mut room) = (Vec::new(), MAX_PACKED_BYTES);
        for index in 0..archive.len() {
            let mut member = archive.by_index(index).map_err(|cause| damaged(&cause))?;
            let (name, mut bytes) = (String::from_utf8_lossy(member.name_raw()).into(), Vec::new());
            member.by_ref().take(room).read_to_end(&mut bytes).map_err(|cause| damaged(&cause))?;
            room -= bytes.len() as u64;
            ensure!(room > 0, Limit, "the files in {} exceed 256 MiB", location.display());
            files.push((name, bytes.into()));
        }
        Ok(files)
    }
}
