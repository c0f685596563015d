//! Samples from an iterator. A conversion may read its samples several times, as it does to try a
//! remedy or to measure twice, so each is kept when it is first taken.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::iter::Fuse;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use tempfile::SpooledTempFile;

use super::array::Array;
use super::binding::Binder;
use super::sample::{Input, Sample};
use crate::support::diagnostic::{Diagnostic, Result, error};

/// Past this many bytes, the elements go to a temporary file.
const IN_MEMORY: usize = 1 << 24;

pub struct Stream {
    /// The count of the samples, if the iterator knows it.
    total: Option<u64>,
    spool: Mutex<Spool>,
}

struct Spool {
    rest: Fuse<Box<dyn Iterator<Item = Sample> + Send>>,
    /// A sample that could not be kept stays an error, or the next reading would skip it.
    taken: Vec<Result<Kept>>,
    elements: SpooledTempFile,
}

/// A sample, with the places of its elements.
struct Kept {
    signature: Option<String>,
    arrays: Vec<Input<Range<u64>>>,
}

impl Stream {
    pub fn new(samples: Box<dyn Iterator<Item = Sample> + Send>) -> Self {
        let total = samples.size_hint().1.map(|count| count as u64);
        let elements = SpooledTempFile::new(IN_MEMORY);
        Self {
            total,
            spool: Mutex::new(Spool { rest: samples.fuse(), taken: Vec::new(), elements }),
        }
    }

    pub fn read(&self, binder: &mut Binder) -> Result<()> {
        binder.total = self.total;
        for number in 0.. {
            let next = self.spool.lock().unwrap_or_else(PoisonError::into_inner).get(number)?;
            let Some(Sample { signature, arrays }) = next else { break };
            let arrays = arrays.iter().map(|input| {
                Array::in_memory(&input.name, input.dtype, &input.shape, &input.elements)
            });
            let arrays = arrays
                .collect::<Result<_>>()
                .map_err(|error| error.within(format!("sample {number}")))?;
            binder.bind(Some(number as u64), signature.as_deref(), arrays)?;
        }
        Ok(())
    }
}

impl Spool {
    /// `number` is at most the count of those that were taken.
    fn get(&mut self, number: usize) -> Result<Option<Sample>> {
        if number == self.taken.len() {
            let Some(sample) = self.rest.next() else { return Ok(None) };
            let kept = self.keep(&sample).map_err(failed);
            self.taken.push(kept);
        }
        let Kept { signature, arrays } = self.taken[number].as_ref().map_err(Clone::clone)?;
        let arrays = arrays.iter().map(|input| {
            let mut bytes = vec![0; (input.elements.end - input.elements.start) as usize];
            self.elements.seek(SeekFrom::Start(input.elements.start))?;
            self.elements.read_exact(&mut bytes)?;
            Ok(input.with(bytes))
        });
        let arrays = arrays.collect::<io::Result<_>>().map_err(failed)?;
        Ok(Some(Sample { signature: signature.clone(), arrays }))
    }

    fn keep(&mut self, sample: &Sample) -> io::Result<Kept> {
        let arrays = sample.arrays.iter().map(|input| {
            let start = self.elements.seek(SeekFrom::End(0))?;
            self.elements.write_all(&input.elements)?;
            Ok(input.with(start..start + input.elements.len() as u64))
        });
        Ok(Kept { signature: sample.signature.clone(), arrays: arrays.collect::<io::Result<_>>()? })
    }
}

fn failed(error: io::Error) -> Diagnostic {
    error!(Io, "cannot keep the samples in a temporary file: {error}")
}
