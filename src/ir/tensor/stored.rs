//! Tensor data that is still in a file.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::checksum::Tally;
use crate::support::diagnostic::error;
use crate::support::diagnostic::{Diagnostic, Result, ensure};
use crate::support::location::{Location, Opened};

/// Bytes per read where a range is read only for its checksum.
const VERIFY_CHUNK: u64 = 1 << 17;

#[derive(Clone, Debug)]
pub struct Stored {
    /// It is open only while it is read, so that a checkpoint may have any number of shards.
    pub file: Arc<Location>,
    pub offset: u64,
    /// The reader has checked that the range lies inside the file.
    pub size: u64,
    /// Plain CRC-32C of the range, if the format has one.
    pub crc32c: Option<u32>,
    /// What the file calls this tensor, for errors.
    pub key: Arc<str>,
}

impl Stored {
    /// A few pieces from all over it. An error is left for whoever reads it in earnest.
    pub(super) fn excerpts(&self) -> [[u8; 64]; 3] {
        let (mut pieces, mut reader) = ([[0; 64]; 3], Reader::default());
        let length = self.size.min(64);
        for (number, piece) in (0..).zip(&mut pieces) {
            _ = reader.read_unchecked(
                self,
                (self.size - length) / 2 * number,
                &mut piece[..length as usize],
            );
        }
        pieces
    }
}

pub(super) struct Range {
    pub stored: Stored,
    verified: AtomicBool,
}

impl Range {
    pub fn new(stored: Stored) -> Arc<Self> {
        Arc::new(Self { stored, verified: AtomicBool::new(false) })
    }

    fn verify(&self, crc32c: u32) -> Result<()> {
        let Stored { file, key, .. } = &self.stored;
        ensure!(
            Some(crc32c) == self.stored.crc32c,
            Corrupt,
            "{} is damaged: the checksum of `{key}` does not match",
            file.display()
        );
        self.verified.store(true, Ordering::Relaxed);
        Ok(())
    }
}

/// Reads parts of stored tensors. What it has read may be damaged until [`Self::finish`] succeeds.
#[derive(Default)]
pub struct Reader {
    open: Option<(Arc<Location>, Opened)>,
    /// By the address of the range, which the entry keeps alive.
    tallies: HashMap<usize, (Arc<Range>, Tally)>,
}

impl Reader {
    pub(super) fn read(&mut self, range: &Arc<Range>, start: u64, piece: &mut [u8]) -> Result<()> {
        self.read_unchecked(&range.stored, start, piece)?;
        if range.stored.crc32c.is_none() {
            return Ok(());
        }
        let entry = self.tallies.entry(Arc::as_ptr(range).addr());
        entry.or_insert_with(|| (range.clone(), Tally::new(range.stored.size))).1.add(start, piece);
        Ok(())
    }

    /// Takes over what `other` has read.
    pub fn merge(&mut self, other: Self) {
        for (address, (range, tally)) in other.tallies {
            match self.tallies.entry(address) {
                Entry::Occupied(mut entry) => entry.get_mut().1.merge(&tally),
                Entry::Vacant(entry) => _ = entry.insert((range, tally)),
            }
        }
    }

    /// Verifies the checksum of every tensor that was touched. One that was not read exactly once
    /// is read again, unless it has passed before.
    pub fn finish(mut self) -> Result<()> {
        let mut tallies = Vec::from_iter(std::mem::take(&mut self.tallies).into_values());
        tallies.sort_by(|(a, _), (b, _)| a.stored.key.cmp(&b.stored.key));
        for (range, tally) in tallies {
            match tally.crc32c() {
                Some(crc32c) => range.verify(crc32c)?,
                None if range.verified.load(Ordering::Relaxed) => {}
                None => range.verify(self.checksum(&range.stored)?)?,
            }
        }
        Ok(())
    }

    fn checksum(&mut self, stored: &Stored) -> Result<u32> {
        let mut buffer = vec![0; stored.size.min(VERIFY_CHUNK) as usize];
        (0..stored.size).step_by(VERIFY_CHUNK as usize).try_fold(0, |crc32c, start| {
            let piece = &mut buffer[..(stored.size - start).min(VERIFY_CHUNK) as usize];
            self.read_unchecked(stored, start, piece)?;
            Ok(crc32c::crc32c_append(crc32c, piece))
        })
    }

    fn read_unchecked(&mut self, stored: &Stored, start: u64, piece: &mut [u8]) -> Result<()> {
        let path = stored.file.path();
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::UnexpectedEof => {
                error!(Io, "{} shrank while it was being read", path.display())
            }
            _ => Diagnostic::io("read", path, &error),
        };
        let (_, file) = match &mut self.open {
            Some(open) if Arc::ptr_eq(&open.0, &stored.file) => open,
            open => open.insert((stored.file.clone(), stored.file.open().map_err(failed)?)),
        };
        file.read_exact_at(piece, stored.offset + start).map_err(failed)
    }
}
