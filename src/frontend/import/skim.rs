//! Reads a protobuf without its large fields of bytes, so that the weights in them are streamed.
//!
//! It is copied field by field, and each such field is replaced by a note of where it lies.

use std::io::{self, BufReader, Read, Seek};

use bytes::{Buf, Bytes};

use crate::support::location::{Location, Opened};

/// It is followed by the field's offset and length.
const NOTE: &[u8] = b"left in the file";

/// A length is written before it is known, so it always takes this many bytes.
const LENGTH_BYTES: usize = 5;

/// The fields to leave in the file.
pub struct Places {
    /// For each, the field numbers that lead to it.
    pub paths: Vec<Vec<u64>>,
    /// What they start with.
    pub magic: &'static [u8],
    /// A smaller field is copied whole.
    pub least: u64,
}

impl Places {
    /// `None` if the file is no sound protobuf.
    pub fn read(&self, path: &Location, len: u64) -> Option<Bytes> {
        let mut skimmer = Skimmer {
            places: self,
            file: BufReader::new(path.open().ok()?),
            position: 0,
            copy: Vec::new(),
        };
        skimmer.message(len, &Vec::from_iter(self.paths.iter().map(Vec::as_slice))).ok()?;
        Some(skimmer.copy.into())
    }
}

/// The offset and the length of the bytes that a field stands for, if it is a note.
pub fn place(field: &[u8]) -> Option<[u64; 2]> {
    field
        .strip_prefix(NOTE)
        .filter(|place| place.len() == 16)
        .map(|mut place| [place.get_u64(), place.get_u64()])
}

struct Skimmer<'a> {
    places: &'a Places,
    file: BufReader<Opened>,
    position: u64,
    copy: Vec<u8>,
}

impl Skimmer<'_> {
    /// Copies the fields up to `end`. Each of the `paths` leads from here to a place.
    fn message(&mut self, end: u64, paths: &[&[u64]]) -> io::Result<()> {
        while self.position < end {
            let tag = self.varint()?;
            match tag & 7 {
                0 => _ = self.varint()?,
                1 => self.pass(8)?,
                5 => self.pass(4)?,
                2 => {
                    let inner = paths.iter().filter_map(|path| path.strip_prefix(&[tag >> 3]));
                    self.delimited(end, &Vec::from_iter(inner))?;
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
        if self.position == end { Ok(()) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    fn delimited(&mut self, end: u64, paths: &[&[u64]]) -> io::Result<()> {
        let (start, len) = (self.copy.len(), self.varint()?);
        if len > end.saturating_sub(self.position) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if len < self.places.least || paths.is_empty() {
            return self.pass(len);
        }
        self.copy.resize(start + LENGTH_BYTES, 0);
        if paths[0].is_empty() {
            self.string(len)?
        } else {
            self.message(self.position + len, paths)?
        }
        let copied = self.copy.len() - start - LENGTH_BYTES;
        for (place, byte) in self.copy[start..][..LENGTH_BYTES].iter_mut().enumerate() {
            *byte = (copied as u64 >> (7 * place) & 0x7f) as u8
                | u8::from(place + 1 < LENGTH_BYTES) << 7;
        }
        Ok(())
    }

    fn string(&mut self, len: u64) -> io::Result<()> {
        let (start, offset) = (self.copy.len(), self.position);
        let magic = self.places.magic;
        self.pass(magic.len() as u64)?;
        if self.copy[start..] != *magic {
            return self.pass(len - magic.len() as u64);
        }
        self.copy.truncate(start);
        self.copy.extend([NOTE, &offset.to_be_bytes(), &len.to_be_bytes()].concat());
        self.position = self.file.seek(io::SeekFrom::Start(offset + len))?;
        Ok(())
    }

    fn varint(&mut self) -> io::Result<u64> {
        let start = self.copy.len();
        while self.copy[start..].last().is_none_or(|last| last & 0x80 != 0)
            && self.copy.len() - start < 10
        {
            self.pass(1)?;
        }
        Ok(prost::encoding::decode_varint(&mut &self.copy[start..])?)
    }

    fn pass(&mut self, count: u64) -> io::Result<()> {
        let start = self.copy.len();
        self.copy.try_reserve(count as usize)?;
        self.copy.resize(start + count as usize, 0);
        self.position += count;
        self.file.read_exact(&mut self.copy[start..])
    }
}
