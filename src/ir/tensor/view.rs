//! Transposes, slices and broadcasts of a tensor, which copy nothing until they are read.

use super::{Data, MAX_STEPS, Tensor};
use crate::diagnostic::{Result, ensure};

pub(super) struct View {
    pub base: Tensor,
    offset: i64,
    /// For each axis, its size and its step through the flat elements of `base`.
    axes: Vec<(i64, i64)>,
}

/// The part of one axis that a slice keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stride {
    pub start: i64,
    pub count: i64,
    pub step: i64,
}

impl View {
    pub fn load(&self) -> Result<Tensor> {
        let shape: Vec<i64> = self.axes.iter().map(|&(size, _)| size).collect();
        let mut index = vec![0; shape.len()];
        let mut position = self.offset;
        let positions = (0..shape.iter().product::<i64>()).map(|_| {
            let current = position;
            for (index, &(size, step)) in index.iter_mut().zip(&self.axes).rev() {
                *index += 1;
                position += step;
                if *index < size {
                    break;
                }
                *index = 0;
                position -= size * step;
            }
            current as usize
        });
        self.base.take(&shape, positions)
    }

    fn into_tensor(mut self) -> Result<Tensor> {
        if self.base.steps >= MAX_STEPS {
            self.base = self.base.load()?;
        }
        let shape: Vec<i64> = self.axes.iter().map(|&(size, _)| size).collect();
        Tensor::new(self.base.dtype, &shape, Data::View(self))?.load_if_small()
    }
}

impl Tensor {
    /// This tensor as a view, on the base of its own view where possible so that views do not nest.
    fn view(&self) -> View {
        if let Some(element) = self.splat_element() {
            let axes = self.shape.iter().map(|&size| (size, 0)).collect();
            return View { base: element.clone(), offset: 0, axes };
        }
        if let Data::View(view) = &*self.data
            && view.axes.iter().map(|(size, _)| size).eq(&self.shape)
        {
            return View { base: view.base.clone(), offset: view.offset, axes: view.axes.clone() };
        }
        let step = |axis: usize| self.shape[axis + 1..].iter().product();
        let axes = self.shape.iter().enumerate().map(|(axis, &size)| (size, step(axis))).collect();
        View { base: self.clone(), offset: 0, axes }
    }

    /// The caller has checked that `permutation` is one.
    pub fn transpose(&self, permutation: &[usize]) -> Result<Self> {
        let mut view = self.view();
        view.axes = permutation.iter().map(|&axis| view.axes[axis]).collect();
        view.into_tensor()
    }

    /// The caller has checked that there is one range for each axis, and that it lies inside it.
    pub fn slice(&self, ranges: &[Stride]) -> Result<Self> {
        let mut view = self.view();
        for ((size, step), range) in view.axes.iter_mut().zip(ranges) {
            view.offset += range.start * *step;
            (*size, *step) = (range.count, if range.count > 1 { *step * range.step } else { 0 });
        }
        view.into_tensor()
    }

    pub fn broadcast(&self, shape: &[i64]) -> Result<Self> {
        if shape == self.shape {
            return Ok(self.clone());
        }
        let mut pairs = self.shape.iter().rev().zip(shape.iter().rev());
        let fits =
            self.shape.len() <= shape.len() && pairs.all(|(from, to)| from == to || *from == 1);
        ensure!(fits, InvalidModel, "cannot broadcast {self:?} to {shape:?}");
        let mut view = self.view();
        let mut axes: Vec<(i64, i64)> = shape.iter().map(|&size| (size, 0)).collect();
        for (to, from) in axes.iter_mut().rev().zip(view.axes.iter().rev()) {
            to.1 = if from.0 == 1 { 0 } else { from.1 };
        }
        view.axes = axes;
        view.into_tensor()
    }
}
