//! Transposes, slices and broadcasts of a tensor, which copy nothing until they are read.

use super::window::{Axis, Window};
use super::{Data, MAX_EAGER, MAX_STEPS, Tensor, View};
use crate::support::diagnostic::{Result, ensure};

/// The part of one axis that a slice keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stride {
    pub start: i64,
    pub count: i64,
    pub step: i64,
}

impl Tensor {
    /// The caller has checked that `permutation` is one.
    pub fn transpose(&self, permutation: &[usize]) -> Result<Self> {
        self.viewed(|window| window.permuted(permutation))
    }

    /// The caller has checked that there is one range for each axis, and that it lies inside it.
    pub fn slice(&self, ranges: &[Stride]) -> Result<Self> {
        self.viewed(|mut window| {
            for (axis, range) in window.axes.iter_mut().zip(ranges) {
                window.offset += range.start * axis.step;
                let step = if range.count > 1 { axis.step * range.step } else { 0 };
                *axis = Axis { size: range.count, step };
            }
            window
        })
    }

    /// Like [`Self::slice`], and keeps all of the other axes.
    pub fn slice_axis(&self, axis: usize, range: Stride) -> Result<Self> {
        let mut ranges =
            Vec::from_iter(self.shape().iter().map(|&count| Stride { start: 0, count, step: 1 }));
        ranges[axis] = range;
        self.slice(&ranges)
    }

    /// The first `sizes` elements along each axis, if there are so many. Nothing is read.
    pub fn corner(&self, sizes: &[i64]) -> Option<Self> {
        let fits =
            sizes.len() == self.shape.len() && sizes.iter().zip(&self.shape).all(|(a, b)| a <= b);
        let window = Window::dense(&self.shape).part(&[], sizes);
        let view = fits.then(|| View { base: self.clone(), window })?;
        Self::new(self.dtype, sizes, Data::View(view)).ok()
    }

    /// What one index of the first axis holds. It shares the memory of a tensor that is in memory.
    pub fn row(&self, index: i64) -> Result<Self> {
        let size = self.byte_len() as usize / self.shape[0] as usize;
        Self::from_bytes(
            self.dtype,
            &self.shape[1..],
            self.bytes()?.slice(index as usize * size..).slice(..size),
        )
    }

    pub fn broadcast(&self, shape: &[i64]) -> Result<Self> {
        if shape == self.shape {
            return Ok(self.clone());
        }
        self.check_broadcast(shape)?;
        self.viewed(|window| window.broadcast(shape))
    }

    /// The smallest tensor that broadcasts to this one, if that is smaller and shows without reading a file.
    pub fn without_repeats(&self) -> Result<Option<Self>> {
        let repeats = |axis: usize| match self.data() {
            _ if self.splat_element().is_some() => true,
            Data::View(view) => {
                view.window.sizes() == self.shape && view.window.axes[axis].step == 0
            }
            Data::Bytes(bytes) if self.len() <= MAX_EAGER => {
                let block = bytes.len() / self.shape[..axis].iter().product::<i64>() as usize;
                let row = block / self.shape[axis] as usize;
                bytes.chunks(block).all(|block| block[row..] == block[..block.len() - row])
            }
            _ => false,
        };
        if self.len() == 0 {
            return Ok(None);
        }
        let sizes = Vec::from_iter(
            (0..self.shape.len()).map(|axis| if repeats(axis) { 1 } else { self.shape[axis] }),
        );
        let shape = &sizes[sizes.iter().take_while(|&&size| size == 1).count()..];
        let first = Vec::from_iter(sizes.iter().map(|&count| Stride { start: 0, count, step: 1 }));
        (shape != self.shape).then(|| self.slice(&first)?.reshape(shape)).transpose()
    }

    pub(super) fn check_broadcast(&self, shape: &[i64]) -> Result<()> {
        let mut pairs = self.shape.iter().rev().zip(shape.iter().rev());
        let fits =
            self.shape.len() <= shape.len() && pairs.all(|(from, to)| from == to || *from == 1);
        ensure!(fits, InvalidModel, "cannot broadcast {self:?} to {shape:?}");
        Ok(())
    }

    /// Changes this tensor's own window where it has one, so that views do not nest.
    fn viewed(&self, change: impl FnOnce(Window) -> Window) -> Result<Self> {
        let (base, window) = match (self.splat_element(), self.data()) {
            (Some(element), _) => (element, Window::dense(&[]).broadcast(&self.shape)),
            (_, Data::View(view)) if view.window.sizes() == self.shape => {
                (&view.base, view.window.clone())
            }
            _ => (self, Window::dense(&self.shape)),
        };
        let window = change(window);
        let shape = window.sizes();
        let base = if base.steps < MAX_STEPS { base.clone() } else { base.load()? };
        let view = View { base: base.clone(), window: window.clone() };
        let tensor = Self::new(self.dtype, &shape, Data::View(view))?;
        let changes_nothing = tensor.len() == base.len() && window.is_contiguous();
        if changes_nothing { base.reshape(&shape)? } else { tensor }.load_if_small()
    }
}
