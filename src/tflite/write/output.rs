//! Streams the buffers behind the flatbuffer, in jobs of a bounded size that threads share.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use super::buffers::{LENGTH_PREFIX, Layout};
use crate::ir::Tensor;
use crate::ir::tensor::{Order, Reader, Stream, Tile};
use crate::support::diagnostic::{Diagnostic, Result, error};

/// Buffers that together take no more than this are written with one call.
const BATCH: u64 = 1 << 20;

/// Writes to one file take turns, so more threads than this only take more memory.
const MAX_THREADS: usize = 4;

enum Job<'a> {
    /// The bytes from `start` to `end`. Of the last buffer, they may hold only the length.
    Batch {
        start: u64,
        end: u64,
        buffers: &'a [(u64, Tensor)],
    },
    Tile {
        offset: u64,
        stream: Arc<Stream>,
        tile: Tile,
    },
    Rows {
        offset: u64,
        tensor: &'a Tensor,
    },
}

pub fn write_in_order(
    head: &[u8],
    layout: &Layout,
    sink: &mut dyn Write,
    progress: &dyn Fn(u64),
) -> Result<()> {
    sink.write_all(head).map_err(failed)?;
    let reader = work(jobs(layout, Order::Sequential), |offset, bytes| {
        sink.write_all(bytes).map(|()| progress(offset + bytes.len() as u64))
    })?;
    reader.finish()?;
    sink.flush().map_err(failed)
}

pub fn write_in_parallel(
    head: &[u8],
    layout: &Layout,
    mut file: &File,
    progress: &(dyn Fn(u64) + Sync),
) -> Result<()> {
    file.write_all(head).map_err(failed)?;
    let output = Mutex::new((file, layout.start));
    let queue = Mutex::new(Some(jobs(layout, Order::Any)));
    let worker = || {
        let outcome =
            work(std::iter::from_fn(|| lock(&queue).as_mut()?.next()), |offset, bytes| {
                let (file, done) = &mut *lock(&output);
                file.seek(SeekFrom::Start(offset))?;
                file.write_all(bytes)?;
                *done += bytes.len() as u64;
                progress(*done);
                Ok(())
            });
        // After a failure, this stops the other threads.
        *lock(&queue) = None;
        outcome
    };
    let threads = match layout.end > 2 * BATCH {
        true => thread::available_parallelism().map_or(1, |count| count.get().min(MAX_THREADS)),
        false => 1,
    };
    thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, worker).ok();
        let helpers: Vec<_> = (1..threads).filter_map(spawn).collect();
        let mut reader = worker()?;
        for helper in helpers {
            reader.merge(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        reader.finish()
    })
}

/// A panic in one thread is raised again when it is joined, so the others need not notice.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn failed(cause: io::Error) -> Diagnostic {
    error!(Io, "cannot write the output: {cause}")
}

/// The jobs that make up the file from the end of the flatbuffer on, in the order of their offsets.
fn jobs(layout: &Layout, order: Order) -> impl Iterator<Item = Result<Job<'_>>> + Send {
    let (mut start, mut rest) = (layout.start, &layout.buffers[..]);
    let mut large: Option<&(u64, Tensor)> = None;
    let mut tiles = None;
    std::iter::from_fn(move || {
        if let Some((offset, tensor)) = large.take() {
            if tensor.is_made_by_rows() {
                return Some(Ok(Job::Rows { offset: *offset, tensor }));
            }
            match Stream::new(tensor) {
                Ok(stream) => tiles = Some((*offset, stream.tiles(order), Arc::new(stream))),
                Err(error) => return Some(Err(error)),
            }
        }
        if let Some((offset, tiles, stream)) = &mut tiles
            && let Some(tile) = tiles.next()
        {
            return Some(Ok(Job::Tile { offset: *offset, stream: stream.clone(), tile }));
        }
        tiles = None;
        if start == layout.end {
            return None;
        }
        let fitting = rest.partition_point(|(offset, x)| offset + x.byte_len() <= start + BATCH);
        large = rest.get(fitting);
        let buffers = rest.split_off(..rest.len().min(fitting + 1))?;
        let end = large.map_or(layout.end, |(offset, _)| *offset);
        let batch = Job::Batch { start, end, buffers };
        start = end + large.map_or(0, |(_, tensor)| tensor.byte_len());
        Some(Ok(batch))
    })
}

/// Gives `write` the bytes of `jobs` with their offsets. The caller verifies them by the reader.
fn work<'a>(
    jobs: impl Iterator<Item = Result<Job<'a>>>,
    mut write: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> Result<Reader> {
    let (mut reader, mut bytes) = (Reader::default(), Vec::new());
    for job in jobs {
        match job? {
            Job::Tile { offset, stream, tile } => {
                for (at, run) in stream.read(&tile, &mut reader, &mut bytes)? {
                    write(offset + at, run).map_err(failed)?;
                }
            }
            Job::Rows { mut offset, tensor } => tensor.write_rows(&mut |piece| {
                write(offset, piece).map_err(failed)?;
                offset += piece.len() as u64;
                Ok(())
            })?,
            Job::Batch { start, end, buffers } => {
                let length = (end - start) as usize;
                bytes.resize(bytes.len().max(length), 0);
                let batch = &mut bytes[..length];
                batch.fill(0);
                for (offset, tensor) in buffers {
                    let at = (offset - LENGTH_PREFIX - start) as usize;
                    let (prefix, data) = batch[at..].split_at_mut(LENGTH_PREFIX as usize);
                    // Only a file below 2 GiB has its lengths read from here.
                    prefix.copy_from_slice(&(tensor.byte_len() as u32).to_le_bytes());
                    if *offset < end {
                        Stream::new(tensor)?.read_all(&mut reader, data)?;
                    }
                }
                write(start, batch).map_err(failed)?;
            }
        }
    }
    Ok(reader)
}
