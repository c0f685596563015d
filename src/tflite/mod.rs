//! Writes a [`Program`] as a `.tflite` file.
//!
//! The flatbuffer that describes the model is built in memory. The constants follow it and are
//! streamed, so its builder never sees them.

mod buffers;
mod model;
mod operator;
mod options;
mod subgraph;
mod version;

#[allow(warnings, clippy::all)]
#[rustfmt::skip]
#[path = "../../schema/tflite_generated.rs"]
mod schema;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};

use crate::diagnostic::{Result, error};
use crate::ir::Program;
use buffers::Layout;

/// A file whose every offset is settled, and whose weights are still where the source has them.
pub struct Plan {
    head: Vec<u8>,
    layout: Layout,
    min_runtime_version: &'static str,
    operator_counts: BTreeMap<String, usize>,
}

impl Plan {
    pub fn new(program: &Program) -> Result<Self> {
        model::plan(program, buffers::MAX_FLATBUFFER)
    }

    /// The size of the file in bytes.
    pub fn size(&self) -> u64 {
        self.layout.end
    }

    /// The first TensorFlow Lite release that has every operator's version.
    pub fn min_runtime_version(&self) -> &str {
        self.min_runtime_version
    }

    /// How often each builtin or custom operator occurs, over all subgraphs.
    pub fn operator_counts(&self) -> &BTreeMap<String, usize> {
        &self.operator_counts
    }

    /// `progress` is given the number of bytes written so far.
    pub fn write_to(&self, sink: &mut dyn Write, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        let failed = |cause| error!(Io, "cannot write the output: {cause}");
        sink.write_all(&self.head).map_err(failed)?;
        let mut done = self.head.len() as u64;
        for (offset, tensor) in &self.layout.buffers {
            let bytes = tensor.bytes()?;
            sink.write_all(&vec![0; (offset - 4 - done) as usize]).map_err(failed)?;
            sink.write_all(&(bytes.len() as u32).to_le_bytes()).map_err(failed)?;
            sink.write_all(&bytes).map_err(failed)?;
            done = offset + bytes.len() as u64;
            progress(done);
        }
        sink.write_all(&vec![0; (self.size() - done) as usize]).map_err(failed)?;
        progress(self.size());
        sink.flush().map_err(failed)
    }

    /// Like [`Self::write_to`], for an empty regular file.
    pub fn write_to_file(&self, file: &File, progress: &(dyn Fn(u64) + Sync)) -> Result<()> {
        self.write_to(&mut BufWriter::new(file), progress)
    }
}
