//! Reads a tensor in parts of a bounded size, which suit both its source and its destination.
//!
//! A *tile* is a box of elements that is written at once, in long runs. It is filled from *blocks*,
//! which fit the cache: each is read in the order of its file, computed, and then transposed.

use std::ops::ControlFlow;

use super::copy::copy;
use super::recipe::Recipe;
use super::window::{Window, common_sizes};
use super::{Reader, Tensor};
use crate::support::diagnostic::{Result, error};

/// Elements per read from a file that make up for the cost of the call.
const READ_RUN: i64 = 512;

/// The same where memory grows with it, because tiles must be written in order.
const ORDERED_READ_RUN: i64 = 64;

/// Elements of a block.
const BLOCK: i64 = 1 << 15;

/// Bytes of a tile. It grows past the first size only to stay contiguous.
const TILE_BYTES: i64 = 1 << 20;
const MAX_TILE_BYTES: i64 = 8 << 20;

pub(super) const CACHE_LINE: usize = 64;

/// Whether tiles must follow one another without gaps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Sequential,
    Any,
}

/// A box of indices.
pub struct Tile {
    start: Vec<i64>,
    sizes: Vec<i64>,
}

/// Equally long sequences of elements, read side by side.
pub struct Stream {
    recipes: Vec<Recipe>,
    element_size: usize,
    sizes: Vec<i64>,
    /// The axes as the main source stores them, outermost first. The leaves' axes are in this order.
    source_order: Vec<usize>,
}

impl Stream {
    /// The tensor holds numbers, and at least one.
    pub fn new(tensor: &Tensor) -> Result<Self> {
        Self::of(&[tensor], &Window::dense(&[tensor.len()]))
    }

    pub(super) fn of(tensors: &[&Tensor], window: &Window) -> Result<Self> {
        let recipes = tensors.iter().map(|tensor| Recipe::new(tensor, window.clone()));
        let mut recipes = recipes.collect::<Result<Vec<_>>>()?;
        let mut leaves: Vec<_> = recipes.iter_mut().flat_map(Recipe::leaves).collect();
        let Some(sizes) = common_sizes(leaves.iter().map(|(_, window)| &**window)) else {
            let loaded = tensors.iter().map(|x| x.load_by_inputs()).collect::<Result<Vec<_>>>()?;
            return Self::of(&Vec::from_iter(&loaded), window);
        };
        let mut source_order = Vec::from_iter(0..sizes.len());
        let weight = |tensor: &Tensor| (!tensor.is_in_memory(), tensor.len());
        if let Some((_, main)) = leaves.iter().max_by_key(|(tensor, _)| weight(tensor)) {
            let axes = main.split(&sizes).axes;
            source_order.sort_by_key(|&at| (axes[at].step != 0, -axes[at].step.abs()));
        }
        for (_, window) in &mut leaves {
            **window = window.split(&sizes).permuted(&source_order);
        }
        Ok(Self { recipes, element_size: tensors[0].element_size()?, sizes, source_order })
    }

    pub fn tiles(&self, order: Order) -> impl Iterator<Item = Tile> + use<> {
        self.tiles_of(order, TILE_BYTES)
    }

    /// Sequential tiles that take fewer reads of a transposed source, for more memory.
    pub(super) fn long_tiles(&self) -> impl Iterator<Item = Tile> + use<> {
        self.tiles_of(Order::Sequential, MAX_TILE_BYTES / 2)
    }

    fn tiles_of(&self, order: Order, bytes: i64) -> impl Iterator<Item = Tile> + use<> {
        let run = if order == Order::Any { READ_RUN } else { ORDERED_READ_RUN };
        let mut tile = self.source_run(&self.sizes, run);
        let outermost = tile.iter().position(|&size| size > 1);
        let contiguous = outermost.map_or(1, |at| tile[at] * count(&self.sizes[at + 1..]));
        let elements = |bytes: i64| bytes / self.element_size.max(4) as i64;
        let most = if order == Order::Any { elements(MAX_TILE_BYTES) } else { i64::MAX };
        let budget = contiguous.clamp(elements(bytes), most);
        grow(&mut tile, &self.sizes, 0..self.sizes.len(), budget);
        self.whole().divide(tile)
    }

    /// Reads `tile` into `buffer`, and gives each of its runs with its offset in the tensor's bytes.
    pub fn read<'a>(
        &self,
        tile: &Tile,
        reader: &mut Reader,
        buffer: &'a mut Vec<u8>,
    ) -> Result<impl Iterator<Item = (u64, &'a [u8])> + use<'a>> {
        let size = self.element_size;
        let length = count(&tile.sizes) as usize * size;
        extend_to(buffer, length + CACHE_LINE)?;
        // A transpose is much slower if its strips straddle cache lines.
        let padding = buffer.as_ptr().addr().wrapping_neg() % CACHE_LINE;
        let buffer = &mut buffer[padding..][..length];
        self.fill(tile, reader, buffer)?;
        let mut runs = Window::dense(&self.sizes).part(&tile.start, &tile.sizes).merged();
        let run = runs.axes.pop_if(|axis| axis.step == 1).map_or(1, |axis| axis.size as usize);
        let offsets = runs.positions().map(move |position| position as u64 * size as u64);
        Ok(offsets.zip(buffer.chunks_exact(run * size)))
    }

    /// Fills the start of `target` with all elements.
    pub fn read_all(&self, reader: &mut Reader, target: &mut [u8]) -> Result<()> {
        self.fill(&self.whole(), reader, target)
    }

    fn fill(&self, tile: &Tile, reader: &mut Reader, target: &mut [u8]) -> Result<()> {
        let mut target_order = Vec::from_iter(0..self.sizes.len());
        target_order.sort_by_key(|&at| self.source_order[at]);
        let mut places = Window::dense(&tile.sizes);
        places.offset = -places.part(&tile.start, &[]).offset;
        let mut sizes = self.source_run(&tile.sizes, READ_RUN);
        grow(&mut sizes, &tile.sizes, 0..tile.sizes.len(), BLOCK);
        for block in tile.divide(sizes) {
            let stored = block.permuted(&self.source_order);
            let bytes = self.recipes[0].read(reader, &stored.start, &stored.sizes)?.bytes()?;
            let from = Window::dense(&stored.sizes).permuted(&target_order);
            copy(
                &bytes,
                &from,
                target,
                &places.part(&block.start, &block.sizes),
                self.element_size,
            );
        }
        Ok(())
    }

    fn whole(&self) -> Tile {
        Tile { start: vec![0; self.sizes.len()], sizes: self.sizes.clone() }
    }

    /// The sizes of a box within `limits` that is up to `length` neighbours in the main source.
    fn source_run(&self, limits: &[i64], length: i64) -> Vec<i64> {
        let mut sizes = vec![1; limits.len()];
        grow(&mut sizes, limits, self.source_order.iter().copied(), length);
        sizes
    }
}

impl Tensor {
    /// Shows `visit` the same part of each of `tensors`, until it breaks or has seen every element.
    /// The tensors hold equally many numbers. The parts come in no particular order.
    pub fn scan(
        tensors: &[&Self],
        mut visit: impl FnMut(&[bytes::Bytes]) -> ControlFlow<()>,
    ) -> Result<ControlFlow<()>> {
        if tensors[0].len() == 0 {
            return Ok(ControlFlow::Continue(()));
        }
        let stream = Stream::of(tensors, &Window::dense(&[tensors[0].len()]))?;
        let mut reader = Reader::default();
        for block in stream.whole().divide(stream.source_run(&stream.sizes, BLOCK)) {
            let Tile { start, sizes } = block.permuted(&stream.source_order);
            let parts = stream.recipes.iter().map(|x| x.read(&mut reader, &start, &sizes)?.bytes());
            if visit(&parts.collect::<Result<Vec<_>>>()?).is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        reader.finish().map(ControlFlow::Continue)
    }
}

impl Tile {
    fn permuted(&self, order: &[usize]) -> Self {
        let pick = |values: &[i64]| order.iter().map(|&at| values[at]).collect();
        Self { start: pick(&self.start), sizes: pick(&self.sizes) }
    }

    /// Boxes of at most these sizes that make up this one, in row-major order.
    fn divide(&self, most: Vec<i64>) -> impl Iterator<Item = Self> + use<> {
        let (origin, sizes) = (self.start.clone(), self.sizes.clone());
        let counts = sizes.iter().zip(&most).map(|(size, most)| (size + most - 1) / most);
        let quant = Window::dense(&Vec::from_iter(counts));
        (0..quant.len()).map(move |number| {
            let axes = quant.axes.iter().enumerate().map(|(at, axis)| {
                let skipped = number / axis.step % axis.size * most[at];
                (origin[at] + skipped, most[at].min(sizes[at] - skipped))
            });
            let (start, sizes) = axes.unzip();
            Self { start, sizes }
        })
    }
}

fn count(sizes: &[i64]) -> i64 {
    sizes.iter().product()
}

/// Enlarges a box up to `budget` elements, filling one of `axes` after the other from the last.
fn grow(
    sizes: &mut [i64],
    limits: &[i64],
    axes: impl DoubleEndedIterator<Item = usize>,
    budget: i64,
) {
    for at in axes.rev() {
        sizes[at] = (budget / (count(sizes) / sizes[at])).clamp(sizes[at], limits[at]);
        if sizes[at] < limits[at] {
            break;
        }
    }
}

/// Pads `buffer` with zeros, and gives an error where `resize` would abort.
pub(super) fn extend_to(buffer: &mut Vec<u8>, length: usize) -> Result<()> {
    let more = length.saturating_sub(buffer.len());
    let refused = |_| error!(Limit, "there is no memory for a constant of {length} bytes");
    buffer.try_reserve_exact(more).map_err(refused)?;
    buffer.resize(buffer.len() + more, 0);
    Ok(())
}
