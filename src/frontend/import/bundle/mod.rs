//! A checkpoint: an index, and shards that hold the data. Numbers stay on disk until they are used.

mod slices;
mod table;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bytes::Bytes;

use super::files::{self, in_file};
use super::proto::{self, BundleEntryProto, BundleHeaderProto, decode};
use crate::ir::tensor::Stored;
use crate::ir::{DType, Tensor};
use crate::support::diagnostic::{Diagnostic, Result, ensure, error};
use crate::support::location::Location;

pub struct Bundle {
    index: Location,
    entries: HashMap<Vec<u8>, Bytes>,
    shard_count: i32,
    /// The shards that have been needed, with their lengths.
    shards: HashMap<i32, (Arc<Location>, u64)>,
}

impl Bundle {
    /// The shards lie beside `index`.
    pub fn open(index: &Location) -> Result<Self> {
        Self::parse(&files::read(index)?, index).map_err(in_file(index))
    }

    pub fn parse(bytes: &Bytes, index: &Location) -> Result<Self> {
        let entries = table::parse(bytes)?;
        let header = entries.get(&b""[..]).ok_or_else(|| error!(Corrupt, "it has no header"))?;
        let header: BundleHeaderProto = decode(header)?;
        ensure!(header.endianness == 0, UnsupportedFormat, "it was saved on a big-endian machine");
        let shard_count = header.num_shards;
        Ok(Self { index: index.clone(), entries, shard_count, shards: HashMap::new() })
    }

    /// The part of the tensor `key` that `slice` names, in the notation of RestoreV2.
    pub fn tensor(&mut self, key: &str, slice: &str) -> Result<Tensor> {
        let entry = self.entry(key, key.as_bytes())?;
        if entry.slices.is_empty() && slice.is_empty() {
            return self.data(key, &entry);
        }
        let shape = proto::fixed_shape(entry.shape.as_ref()).map_err(self.at(key))?;
        let wanted = slices::parse(slice, &shape).map_err(self.at(key))?;
        let mut pieces = Vec::new();
        if entry.slices.is_empty() {
            pieces.push((vec![0; shape.len()], self.data(key, &entry)?));
        }
        for stored in &entry.slices {
            let region = slices::region(stored, &shape).map_err(self.at(key))?;
            if slices::overlap(&region, &wanted) {
                let piece = self.entry(key, &slices::key(key, stored))?;
                let piece = self.data(key, &piece)?.reshape(&slices::sizes(&region));
                let start = region.iter().map(|range| range.start).collect();
                pieces.push((start, piece.map_err(self.at(key))?));
            }
        }
        slices::assemble(proto::dtype(entry.dtype), &wanted, pieces).map_err(self.at(key))
    }

    fn at(&self, key: &str) -> impl Fn(Diagnostic) -> Diagnostic {
        move |error| error.within(format_args!("{}: tensor `{key}`", self.index.display()))
    }

    fn entry(&self, name: &str, key: &[u8]) -> Result<BundleEntryProto> {
        let entry = self.entries.get(key).ok_or_else(|| error!(Corrupt, "it is missing"));
        entry.and_then(decode).map_err(self.at(name))
    }

    fn data(&mut self, key: &str, entry: &BundleEntryProto) -> Result<Tensor> {
        let (file, length) = self.shard(entry.shard_id)?;
        let (offset, size) = (entry.offset as u64, entry.size as u64);
        ensure!(
            offset.checked_add(size).is_some_and(|end| end <= length),
            Corrupt,
            "{} is truncated: it ends before tensor `{key}` does",
            file.display()
        );
        let shape = proto::fixed_shape(entry.shape.as_ref()).map_err(self.at(key))?;
        let crc32c = Some(table::unmask(entry.crc32c));
        let stored = Stored { file, offset, size, crc32c, key: key.into() };
        match proto::dtype(entry.dtype) {
            DType::String => strings(&stored, &shape),
            dtype => Tensor::from_file(dtype, &shape, stored).map_err(self.at(key)),
        }
    }

    fn shard(&mut self, id: i32) -> Result<(Arc<Location>, u64)> {
        let count = self.shard_count;
        ensure!((0..count).contains(&id), Corrupt, "{} has no shard {id}", self.index.display());
        Ok(match self.shards.entry(id) {
            Entry::Occupied(shard) => shard.get().clone(),
            Entry::Vacant(shard) => {
                let path = self
                    .index
                    .at(self.index.path().with_extension(format!("data-{id:05}-of-{count:05}")));
                let length = files::checked_length(&path)?;
                shard.insert((Arc::new(path), length)).clone()
            }
        })
    }
}

/// The stored form is the lengths, their checksum and the bytes. The entry's checksum takes each
/// length as four bytes.
fn strings(stored: &Stored, shape: &[i64]) -> Result<Tensor> {
    const LENGTHS_CHECKSUM_LEN: usize = 4;
    let path = &*stored.file;
    let damaged = |cause: &str| {
        error!(Corrupt, "{} is damaged at tensor `{}`: {cause}", path.display(), stored.key)
    };
    let data = files::read_range(path, stored.offset, stored.size)?;
    let strings = proto::split_strings(&data, shape, LENGTHS_CHECKSUM_LEN)
        .map_err(|error| damaged(error.message()))?;
    let lengths: Vec<u8> = strings.iter().flat_map(|s| (s.len() as u32).to_le_bytes()).collect();
    let tail_len = LENGTHS_CHECKSUM_LEN + strings.iter().map(Bytes::len).sum::<usize>();
    let crc = crc32c::crc32c_append(crc32c::crc32c(&lengths), &data[data.len() - tail_len..]);
    if Some(crc) != stored.crc32c {
        return Err(damaged("the checksum does not match"));
    }
    Tensor::from_strings(shape, strings)
}
