//! A tensor's recipe, reduced to elementwise steps on windows of memory and files. Any part of such
//! a tensor can be computed without the rest.

use std::sync::Arc;

use bytes::Bytes;

use super::copy::copy;
use super::window::{Axis, Window};
use super::{Compute, Data, Reader, Tensor};
use crate::ir::DType;
use crate::support::diagnostic::{Result, ensure};

/// Skipping this many bytes of a file costs more than reading them.
const MAX_GAP: i64 = 256;

/// A tensor that must be computed whole stays in memory if less than one part in this many is
/// wanted, because others will want the rest.
const KEEP_RATIO: i64 = 8;

pub(super) enum Recipe {
    /// The tensor holds bytes, a stored range or a chain.
    Leaf(Tensor, Window),
    Step(DType, Arc<Compute>, Vec<Recipe>),
}

impl Recipe {
    /// The recipe for `window`, which is not empty, on the flat elements of `tensor`.
    pub fn new(tensor: &Tensor, window: Window) -> Result<Self> {
        if let Some(kept) = tensor.shared.kept.get() {
            return Self::new(kept, window);
        }
        match tensor.data() {
            Data::View(view) => {
                if let Some(window) = window.through(&view.window) {
                    return Self::new(&view.base, window);
                }
            }
            Data::Computed(step) if step.elementwise => {
                let spread = |input: &Tensor| Window::dense(&input.shape).broadcast(&step.shape);
                let windows = step.inputs.iter().map(|input| window.through(&spread(input)));
                if let Some(windows) = windows.collect::<Option<Vec<_>>>() {
                    let inputs = step.inputs.iter().zip(windows).map(|(x, w)| Self::new(x, w));
                    let inputs = inputs.collect::<Result<_>>()?;
                    return Ok(Self::Step(tensor.dtype, step.compute.clone(), inputs));
                }
            }
            Data::Computed(_) => {}
            _ => return Ok(Self::Leaf(tensor.clone(), window.merged())),
        }
        let whole = match tensor.data() {
            Data::Computed(step) if !step.elementwise => step.run(tensor)?,
            _ => tensor.load()?,
        };
        if window.len() * KEEP_RATIO < tensor.len() {
            tensor.shared.kept.get_or_init(|| whole.clone());
        }
        Self::new(&whole, window)
    }

    pub fn leaves(&mut self) -> Vec<(&Tensor, &mut Window)> {
        match self {
            Self::Leaf(tensor, window) => vec![(tensor, window)],
            Self::Step(_, _, inputs) => inputs.iter_mut().flat_map(Self::leaves).collect(),
        }
    }

    /// The elements of a box, as a vector. Every leaf has the axes that the box refers to.
    pub fn read(&self, reader: &mut Reader, start: &[i64], sizes: &[i64]) -> Result<Tensor> {
        let shape = [sizes.iter().product()];
        match self {
            Self::Leaf(tensor, window) => {
                let bytes = gather(tensor, &window.part(start, sizes), reader)?;
                Tensor::from_bytes(tensor.dtype, &shape, bytes)
            }
            Self::Step(dtype, compute, inputs) => {
                let inputs = inputs.iter().map(|input| input.read(reader, start, sizes));
                let result = compute(&inputs.collect::<Result<Vec<_>>>()?, &shape)?;
                ensure!(result.dtype == *dtype, InvalidModel, "{result:?} is not of type {dtype}");
                result.reshape(&shape)
            }
        }
    }
}

fn gather(tensor: &Tensor, window: &Window, reader: &mut Reader) -> Result<Bytes> {
    let size = tensor.element_size()?;
    let (source, from) = match tensor.data() {
        Data::Bytes(bytes) => (bytes.clone(), window.clone()),
        _ => fetch(tensor, window, reader)?,
    };
    let length = window.len() as usize * size;
    if from.is_contiguous() {
        return Ok(source.slice(from.offset as usize * size..).slice(..length));
    }
    let mut gathered = vec![0; length];
    copy(&source, &from, &mut gathered, &Window::dense(&from.sizes()), size);
    Ok(gathered.into())
}

/// Reads the runs of `tensor` that hold `window`, and gives the same elements as a window on them.
fn fetch(tensor: &Tensor, window: &Window, reader: &mut Reader) -> Result<(Bytes, Window)> {
    let size = tensor.element_size()? as i64;
    let mut fetched = Window { offset: 0, axes: window.axes.clone() };
    let mut moving: Vec<&mut Axis> = fetched.axes.iter_mut().filter(|a| a.size > 1).collect();
    moving.sort_by_key(|axis| axis.step.abs());

    let mut starts = Window { offset: window.offset, axes: Vec::new() };
    let mut run = 1;
    for axis in moving {
        let (step, backwards) = (axis.step.abs(), if axis.step < 0 { axis.size - 1 } else { 0 });
        starts.offset -= backwards * step;
        if starts.axes.is_empty() && step <= run + MAX_GAP / size {
            run += (axis.size - 1) * step;
        } else {
            axis.step = axis.step.signum() * run * starts.len();
            starts.axes.insert(0, Axis { size: axis.size, step });
        }
        fetched.offset -= backwards * axis.step;
    }

    let mut bytes = vec![0; (starts.len() * run * size) as usize];
    for (start, piece) in starts.positions().zip(bytes.chunks_exact_mut((run * size) as usize)) {
        read_at(tensor, (start * size) as u64, piece, reader)?;
    }
    Ok((bytes.into(), fetched))
}

/// Fills `piece` with the bytes of a leaf from `start` on.
fn read_at(leaf: &Tensor, mut start: u64, mut piece: &mut [u8], reader: &mut Reader) -> Result<()> {
    match leaf.data() {
        Data::Stored(range) => reader.read(range, start, piece)?,
        Data::Chain(parts) => {
            let first = parts.partition_point(|(offset, _)| *offset <= start) - 1;
            let end = start + piece.len() as u64;
            for (offset, part) in parts[first..].iter().take_while(|(offset, _)| *offset < end) {
                let length = end.min(offset + part.byte_len()) - start;
                let (filled, rest) = piece.split_at_mut(length as usize);
                read_at(part, start - offset, filled, reader)?;
                (start, piece) = (start + length, rest);
            }
        }
        _ => piece.copy_from_slice(&leaf.bytes()?[start as usize..][..piece.len()]),
    }
    Ok(())
}
