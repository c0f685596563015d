//! Tensor data that is still in a file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::diagnostic::{Diagnostic, Result, ensure};

/// A file that is opened for each read, so that a checkpoint may have any number of shards.
#[derive(Debug)]
pub struct DataFile {
    pub path: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub file: Arc<DataFile>,
    pub offset: u64,
    /// The reader has checked that the range lies inside the file.
    pub size: u64,
    /// Plain CRC-32C of the range.
    pub crc32c: u32,
    /// What the file calls this tensor, for errors.
    pub key: Arc<str>,
}

impl Stored {
    pub(super) fn read(&self) -> Result<Bytes> {
        let path = &self.file.path;
        let mut bytes = vec![0; self.size as usize];
        let read = File::open(path).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.offset))?;
            file.read_exact(&mut bytes)
        });
        read.map_err(|error| Diagnostic::io("read", path, &error))?;
        ensure!(
            crc32c::crc32c(&bytes) == self.crc32c,
            Corrupt,
            "{} is damaged: the checksum of `{}` does not match",
            path.display(),
            self.key
        );
        Ok(bytes.into())
    }
}
