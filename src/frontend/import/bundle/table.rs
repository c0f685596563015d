//! The sorted table, in LevelDB's layout, that indexes a checkpoint.

use std::collections::HashMap;

use bytes::Bytes;

use crate::frontend::import::proto::varint;
use crate::support::diagnostic::{Result, bail, ensure, error};

const FOOTER_LEN: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;

/// How many times its own size an index may grow by decompression and shared key prefixes.
const MAX_GROWTH: usize = 128;

/// The plain CRC-32C, given the form in which it is stored.
pub fn unmask(crc: u32) -> u32 {
    crc.wrapping_sub(0xa282_ead8).rotate_left(15)
}

pub fn parse(file: &Bytes) -> Result<HashMap<Vec<u8>, Bytes>> {
    let footer = file.last_chunk::<FOOTER_LEN>().filter(|end| end.ends_with(&MAGIC.to_le_bytes()));
    let Some(footer) = footer else {
        bail!(Corrupt, "it is truncated or not a checkpoint index: its end marker is missing")
    };
    let mut handles = &footer[..];
    let _metaindex = (varint(&mut handles)?, varint(&mut handles)?);
    let mut reader = Reader { file, budget: file.len().saturating_mul(MAX_GROWTH) };
    let mut entries = HashMap::new();
    for (_, handle) in reader.entries(handles)? {
        entries.extend(reader.entries(&handle)?);
    }
    Ok(entries)
}

struct Reader<'a> {
    file: &'a Bytes,
    budget: usize,
}

impl Reader<'_> {
    fn spend(&mut self, bytes: usize) -> Result<()> {
        ensure!(bytes <= self.budget, Limit, "it expands to over {MAX_GROWTH} times its size");
        self.budget -= bytes;
        Ok(())
    }

    fn block(&mut self, mut handle: &[u8]) -> Result<Bytes> {
        let (offset, size) = (varint(&mut handle)?, varint(&mut handle)?);
        let parts = self.file.get(offset..).and_then(|rest| rest.split_at_checked(size));
        let Some((block, &[compression, a, b, c, d, ..])) = parts else {
            bail!(Corrupt, "a block lies outside the file")
        };
        self.spend(size)?;
        let crc = crc32c::crc32c_append(crc32c::crc32c(block), &[compression]);
        let stored = unmask(u32::from_le_bytes([a, b, c, d]));
        ensure!(crc == stored, Corrupt, "it is damaged: the checksum of a block does not match");
        match compression {
            0 => Ok(self.file.slice_ref(block)),
            1 => {
                let damaged = |cause| error!(Corrupt, "a compressed block is damaged ({cause})");
                self.spend(snap::raw::decompress_len(block).map_err(damaged)?)?;
                Ok(snap::raw::Decoder::new().decompress_vec(block).map_err(damaged)?.into())
            }
            _ => bail!(Corrupt, "a block has the unknown compression {compression}"),
        }
    }

    fn entries(&mut self, handle: &[u8]) -> Result<Vec<(Vec<u8>, Bytes)>> {
        let damaged = || error!(Corrupt, "an entry lies outside its block");
        let block = self.block(handle)?;
        let (rest, &restarts) = block.split_last_chunk().ok_or_else(damaged)?;
        let restarts_len = (u32::from_le_bytes(restarts) as usize).saturating_mul(4);
        let mut rest = &rest[..rest.len().checked_sub(restarts_len).ok_or_else(damaged)?];
        let (mut entries, mut key) = (Vec::new(), Vec::new());
        while !rest.is_empty() {
            let (shared, added) = (varint(&mut rest)?, varint(&mut rest)?);
            let value_len = varint(&mut rest)?;
            ensure!(shared <= key.len(), Corrupt, "a key shares more than the one before it has");
            key.truncate(shared);
            key.extend_from_slice(rest.split_off(..added).ok_or_else(damaged)?);
            self.spend(key.len())?;
            let value = rest.split_off(..value_len).ok_or_else(damaged)?;
            entries.push((key.clone(), block.slice_ref(value)));
        }
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A table whose one data block holds `entries`. It must be small enough for one-byte handles.
    fn table(
        entries: &[u8],
        compress: fn(Vec<u8>) -> (u8, Vec<u8>),
    ) -> Result<HashMap<Vec<u8>, Bytes>> {
        let mut file = Vec::new();
        let mut add = |entries: &[u8]| {
            let (compression, mut block) = compress([entries, &[0, 0, 0, 0, 1, 0, 0, 0]].concat());
            let handle = [file.len() as u8, block.len() as u8];
            block.push(compression);
            let masked = crc32c::crc32c(&block).rotate_right(15).wrapping_add(0xa282_ead8);
            file.extend(block.into_iter().chain(masked.to_le_bytes()));
            handle
        };
        let [offset, size] = add(entries);
        let [offset, size] = add(&[0, 1, 2, b'z', offset, size]);
        file.extend([0, 0, offset, size].into_iter().chain([0; 36]).chain(MAGIC.to_le_bytes()));
        parse(&file.into())
    }

    #[test]
    fn plain_and_snappy_blocks() {
        let snappy = |block: Vec<u8>| (1, snap::raw::Encoder::new().compress_vec(&block).unwrap());
        for compress in [|block| (0, block), snappy] {
            let found = table(b"\0\x02\x01ab1\x01\x01\x02c23", compress).unwrap();
            assert_eq!(found, [(b"ab".into(), "1".into()), (b"ac".into(), "23".into())].into());
        }
    }

    #[test]
    fn lies_with_a_right_checksum() {
        let message = |result: Result<_>| result.unwrap_err().message().to_owned();
        assert!(message(table(b"\x01\0\0", |block| (0, block))).contains("shares more"));
        assert!(message(table(b"\0\0\x7f", |block| (0, block))).contains("outside its block"));
        assert!(message(table(b"", |_| (1, b"\xff\xff\xff\xff\x07".into()))).contains("expands"));
    }
}
