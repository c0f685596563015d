//! Writes a [`Program`] as a `.tflite` file.
//!
//! The flatbuffer that describes the model is built in memory. The constants follow it and are
//! streamed, so its builder never sees them.

mod attachment;
mod buffers;
mod model;
mod names;
mod operator;
mod output;
mod root;
mod sparse;
mod subgraph;
mod table;
#[cfg(test)]
mod tests;
mod vectors;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Seek, SeekFrom, Write};

use crate::ir::Program;
use crate::support::diagnostic::Result;
use buffers::Layout;

pub use attachment::{Attachment, METADATA_ENTRY};

/// A file whose every offset is settled, and whose weights are still where the source has them.
pub struct Plan {
    head: Vec<u8>,
    layout: Layout,
    /// The zip archive of an [`Attachment`], which follows the weights.
    archive: Vec<u8>,
    min_runtime_version: &'static str,
    operator_counts: BTreeMap<String, usize>,
}

impl Plan {
    pub fn new(program: &Program, attachment: Option<&Attachment>) -> Result<Self> {
        root::plan(program, attachment, buffers::MAX_FLATBUFFER)
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> u64 {
        self.layout.end + self.archive.len() as u64
    }

    /// The first TensorFlow Lite release that has every operator's version.
    pub fn min_runtime_version(&self) -> &str {
        self.min_runtime_version
    }

    /// How often each builtin or custom operator occurs, over all subgraphs.
    pub fn operator_counts(&self) -> &BTreeMap<String, usize> {
        &self.operator_counts
    }

    /// `progress` is given the number of bytes written so far. Damaged weights are reported only
    /// after they have been written.
    pub fn write_to(&self, sink: &mut dyn Write, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        output::write_in_order(&self.head, &self.layout, sink, progress)?;
        self.write_archive(sink, progress)
    }

    /// Like [`Self::write_to`], for an empty regular file. It uses several threads, and its memory
    /// does not depend on the shape of any tensor.
    pub fn write_to_file(&self, mut file: &File, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        output::write_in_parallel(&self.head, &self.layout, file, progress)?;
        file.seek(SeekFrom::End(0)).map_err(output::failed)?;
        self.write_archive(&mut file, progress)
    }

    fn write_archive(&self, sink: &mut dyn Write, progress: &dyn Fn(u64)) -> Result<()> {
        if !self.archive.is_empty() {
            sink.write_all(&self.archive).and_then(|()| sink.flush()).map_err(output::failed)?;
            progress(self.size());
        }
        Ok(())
    }
}
