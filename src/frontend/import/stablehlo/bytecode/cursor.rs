//! The primitives of MLIR's bytecode, and the place that it is read from.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use bytes::Bytes;

use crate::ir::tensor::Stored;
use crate::support::diagnostic::{Diagnostic, Result, ensure, error};
use crate::support::location::Location;

/// A stretch of bytecode, which need not have been read.
#[derive(Clone)]
pub enum Extent {
    Memory(Bytes),
    File { file: Arc<File>, name: Arc<Location>, offset: u64, len: u64 },
}

pub fn damaged(what: impl std::fmt::Display) -> Diagnostic {
    error!(Corrupt, "the StableHLO bytecode is truncated or damaged ({what})")
}

impl Extent {
    pub fn of_file(path: &Location) -> Result<Self> {
        let len = crate::frontend::import::files::checked_length(path)?;
        let failed = |error| Diagnostic::io("read", path.path(), &error);
        if let Some(bytes) = path.buffer().map_err(failed)? {
            return Ok(Self::Memory(bytes.clone()));
        }
        Ok(Self::File {
            file: File::open(path.path()).map_err(failed)?.into(),
            name: path.clone().into(),
            offset: 0,
            len,
        })
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::File { len, .. } => *len,
        }
    }

    pub fn part(&self, start: u64, len: u64) -> Result<Self> {
        let end = start.checked_add(len).filter(|&end| end <= self.len());
        let end = end.ok_or_else(|| damaged("a part runs past the end of the data"))?;
        Ok(match self.clone() {
            Self::Memory(bytes) => Self::Memory(bytes.slice(start as usize..end as usize)),
            Self::File { file, name, offset, .. } => {
                Self::File { file, name, offset: offset + start, len }
            }
        })
    }

    pub fn read(&self) -> Result<Cursor> {
        match self {
            Self::Memory(bytes) => Ok(Cursor(bytes.clone())),
            Self::File { file, name, offset, len } => {
                let (mut file, mut bytes) = (&**file, Vec::new());
                let mut fill = || {
                    bytes.try_reserve_exact(*len as usize)?;
                    file.seek(SeekFrom::Start(*offset))?;
                    file.take(*len).read_to_end(&mut bytes)
                };
                let count = fill().map_err(|error| Diagnostic::io("read", name.path(), &error))?;
                ensure!(
                    count as u64 == *len,
                    Io,
                    "{} shrank while it was being read",
                    name.display()
                );
                Ok(Cursor(bytes.into()))
            }
        }
    }

    /// Runs `parse` on at most `limit` bytes from `position`, which then moves past what was used.
    pub fn parse_at<T>(
        &self,
        position: &mut u64,
        limit: u64,
        parse: impl FnOnce(&mut Cursor) -> Result<T>,
    ) -> Result<T> {
        let len = self.len().saturating_sub(*position).min(limit);
        let mut cursor = self.part(*position, len)?.read()?;
        let parsed = parse(&mut cursor)?;
        *position += len - cursor.0.len() as u64;
        Ok(parsed)
    }

    /// Where it lies, if that is in a file.
    pub fn stored(&self) -> Option<Stored> {
        let Self::File { name, offset, len, .. } = self else { return None };
        Some(Stored {
            file: name.clone(),
            offset: *offset,
            size: *len,
            crc32c: None,
            key: "a constant".into(),
        })
    }
}

/// The bytes that are left to read.
#[derive(Clone, Default)]
pub struct Cursor(pub Bytes);

impl Cursor {
    pub fn take(&mut self, count: u64) -> Result<Bytes> {
        match usize::try_from(count) {
            Ok(count) if count <= self.0.len() => Ok(self.0.split_to(count)),
            _ => Err(damaged("a field runs past the end of the data")),
        }
    }

    pub fn byte(&mut self) -> Result<u8> {
        bytes::Buf::try_get_u8(&mut self.0)
            .map_err(|_| damaged("a field runs past the end of the data"))
    }

    /// The trailing zeros of the first byte count the bytes that follow.
    pub fn number(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let more = first.trailing_zeros();
        let mut whole = u128::from(first);
        for place in 1..=more {
            whole |= u128::from(self.byte()?) << (8 * place);
        }
        Ok((whole >> (more + 1).min(8)) as u64)
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.number().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A number whose lowest bit is a flag.
    pub fn flagged(&mut self) -> Result<(u64, bool)> {
        self.number().map(|number| (number >> 1, number & 1 == 1))
    }

    /// A count, and then so many items. Each takes at least a byte, so a false count ends quickly.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    /// A section's number and length, and the alignment of its data.
    pub fn section_header(&mut self) -> Result<(u8, u64, u64)> {
        let (id, len) = (self.byte()?, self.number()?);
        let alignment = if id & 0x80 == 0 { 1 } else { self.number()? };
        match alignment.is_power_of_two() {
            true => Ok((id & 0x7f, len, alignment)),
            false => Err(damaged("an alignment is no power of two")),
        }
    }

    /// A section inside another, which is never aligned.
    pub fn section(&mut self) -> Result<Self> {
        let (_, len, _) = self.section_header()?;
        self.take(len).map(Self)
    }
}

/// The entry of a table that the bytecode refers to by number.
pub fn entry<'a, T>(table: &'a [T], index: u64, what: &str) -> Result<&'a T> {
    let found = usize::try_from(index).ok().and_then(|index| table.get(index));
    found.ok_or_else(|| damaged(format_args!("there is no {what} number {index}")))
}
