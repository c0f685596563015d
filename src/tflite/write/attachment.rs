//! What a file has beside its graphs: metadata entries, and a zip archive at the end.

use std::io::{self, Cursor, Seek, SeekFrom, Write};

use bytes::Bytes;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, System, ZipWriter};

use crate::support::diagnostic::{Result, error};

/// The name of the model's metadata entry that holds a flatbuffer of `schema/metadata.fbs`.
pub const METADATA_ENTRY: &str = "TFLITE_METADATA";

#[derive(Default)]
pub struct Attachment {
    /// The model's metadata entries, but for those that the writer makes itself.
    pub entries: Vec<(String, Bytes)>,
    /// The name and the contents of each packed file.
    pub files: Vec<(String, Bytes)>,
    /// For each entry point, the names of its input tensors and of its output tensors. Without them,
    /// a tensor is named as in the signature.
    pub tensor_names: Vec<[Vec<String>; 2]>,
}

impl Attachment {
    /// XNNPACK then computes and sums in float16, on processors that have the instructions.
    pub fn allow_float16_arithmetic(&mut self) {
        const NAME: &str = "reduced_precision_support";
        self.entries.retain(|(name, _)| name != NAME);
        self.entries.push((NAME.into(), "fp16accfp16".into()));
    }

    /// The archive that starts at `start` in the file. Readers map its members, so they are stored
    /// as they are, and find them by offsets from the start of the whole file.
    pub(super) fn archive(&self, start: u64) -> Result<Vec<u8>> {
        if self.files.is_empty() {
            return Ok(Vec::new());
        }
        let options = SimpleFileOptions::DEFAULT
            .compression_method(CompressionMethod::Stored)
            .system(System::Unix);
        let pack = || -> zip::result::ZipResult<_> {
            let mut archive = ZipWriter::new(Tail { start, bytes: Cursor::default() });
            for (name, contents) in &self.files {
                archive.start_file(name, options)?;
                archive.write_all(contents)?;
            }
            Ok(archive.finish()?.bytes.into_inner())
        };
        pack().map_err(|cause| error!(Io, "cannot pack the labels: {cause}"))
    }
}

/// The part of a file from `start` on.
struct Tail {
    start: u64,
    bytes: Cursor<Vec<u8>>,
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for Tail {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let to = match to {
            SeekFrom::Start(at) => {
                SeekFrom::Start(at.checked_sub(self.start).ok_or(io::ErrorKind::InvalidInput)?)
            }
            relative => relative,
        };
        Ok(self.start + self.bytes.seek(to)?)
    }
}
