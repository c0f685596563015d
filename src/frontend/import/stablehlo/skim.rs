//! Reads a SavedModel or a GraphDef without its large StableHLO modules, so that their weights are streamed.
//!
//! The protobuf is copied field by field, and each such module is replaced by a note of where it lies.

use std::io::{self, BufReader, Read, Seek};

use bytes::{Buf, Bytes};

use super::bytecode::{Extent, MAGIC};
use crate::support::diagnostic::Result;
use crate::support::location::{Location, Opened};

/// A smaller field is copied whole.
const LEAST_SKIPPED: u64 = 1 << 18;

/// It is followed by the module's offset and length.
const NOTE: &[u8] = b"left in the file";

/// The field numbers that lead to a string attribute of a node, in a graph or in one of its functions.
const IN_GRAPH: [&[u64]; 2] = [&[1, 5, 2, 2], &[2, 1, 3, 5, 2, 2]];
const GRAPH_IN_SAVED_MODEL: [u64; 2] = [2, 2];

/// A length is written before it is known, so it always takes this many bytes.
const LENGTH_BYTES: usize = 5;

/// `None` if the file is no sound protobuf, which decoding it whole will then explain.
pub fn read(path: &Location, len: u64, is_saved_model: bool) -> Option<Bytes> {
    let prefix = if is_saved_model { &GRAPH_IN_SAVED_MODEL[..] } else { &[] };
    let paths = IN_GRAPH.map(|path| [prefix, path].concat());
    let mut skimmer =
        Skimmer { file: BufReader::new(path.open().ok()?), position: 0, copy: Vec::new() };
    skimmer.message(len, &Vec::from_iter(paths.iter().map(Vec::as_slice))).ok()?;
    Some(skimmer.copy.into())
}

/// The module that an attribute holds or stands for.
pub fn resolve(attribute: &Bytes, path: &Location) -> Result<Extent> {
    match attribute.strip_prefix(NOTE) {
        Some(mut place) if place.len() == 16 => {
            Extent::of_file(path)?.part(place.get_u64(), place.get_u64())
        }
        _ => Ok(Extent::Memory(attribute.clone())),
    }
}

struct Skimmer {
    file: BufReader<Opened>,
    position: u64,
    copy: Vec<u8>,
}

impl Skimmer {
    /// Copies the fields up to `end`. Each of the `paths` leads from here to a place for a module.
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
        if len < LEAST_SKIPPED || paths.is_empty() {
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
        self.pass(MAGIC.len() as u64)?;
        if self.copy[start..] != *MAGIC {
            return self.pass(len - MAGIC.len() as u64);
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
