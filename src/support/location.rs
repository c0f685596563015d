//! Where a file of a model is: on disk, or among buffers that the caller holds.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::support::cancel;

#[derive(Clone)]
pub struct Location {
    path: PathBuf,
    /// The files that stand in for the disk, by their plain paths.
    buffers: Option<Arc<BTreeMap<PathBuf, Bytes>>>,
}

impl<P: Into<PathBuf>> From<P> for Location {
    fn from(path: P) -> Self {
        Self { path: path.into(), buffers: None }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}

impl Location {
    /// The folder that holds these files. Names may be written as on any system.
    pub fn of_buffers(files: impl Iterator<Item = (String, Bytes)>) -> Self {
        let files = files.map(|(name, bytes)| (plain(name.replace('\\', "/").as_ref()), bytes));
        Self { path: PathBuf::new(), buffers: Some(Arc::new(files.collect())) }
    }

    /// For names and messages. It is on disk only if there are no [`Self::buffers`].
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn display(&self) -> std::path::Display<'_> {
        self.path.display()
    }

    /// The names of all buffers, if it is among some.
    pub fn buffers(&self) -> Option<impl Iterator<Item = &PathBuf>> {
        self.buffers.as_ref().map(|buffers| buffers.keys())
    }

    /// Another file of the same disk or set of buffers.
    pub fn at(&self, path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), buffers: self.buffers.clone() }
    }

    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        self.at(self.path.join(name))
    }

    pub fn folder(&self) -> Self {
        self.at(self.path.parent().unwrap_or(&self.path))
    }

    /// `None` for anything but a regular file. Opening a named pipe would wait for ever.
    pub fn length(&self) -> io::Result<Option<u64>> {
        Ok(match self.buffer()? {
            Some(bytes) => Some(bytes.len() as u64),
            None => {
                Some(self.path.metadata()?).filter(|file| file.is_file()).map(|file| file.len())
            }
        })
    }

    pub fn open(&self) -> io::Result<Opened> {
        Ok(match self.buffer()? {
            Some(bytes) => Opened::Buffer(Cursor::new(bytes.clone())),
            None => Opened::File(File::open(&self.path)?),
        })
    }

    /// `None` for a file on disk.
    pub fn buffer(&self) -> io::Result<Option<&Bytes>> {
        let absent = || io::Error::new(io::ErrorKind::NotFound, "no buffer has this name");
        self.buffers.as_ref().map(|all| all.get(&plain(&self.path)).ok_or_else(absent)).transpose()
    }
}

fn plain(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

pub enum Opened {
    File(File),
    Buffer(Cursor<Bytes>),
}

impl Opened {
    pub fn read_exact_at(&mut self, piece: &mut [u8], offset: u64) -> io::Result<()> {
        // Any stage may take long over weights. Some read them in jobs of `rayon`.
        cancel::checkpoint_anywhere();
        #[cfg(unix)]
        if let Self::File(file) = self {
            return std::os::unix::fs::FileExt::read_exact_at(file, piece, offset);
        }
        self.seek(SeekFrom::Start(offset))?;
        self.read_exact(piece)
    }
}

impl Read for Opened {
    fn read(&mut self, piece: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.read(piece),
            Self::Buffer(buffer) => buffer.read(piece),
        }
    }
}

impl Seek for Opened {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        match self {
            Self::File(file) => file.seek(to),
            Self::Buffer(buffer) => buffer.seek(to),
        }
    }
}
