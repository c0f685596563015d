//! One evaluation of an operator, and what it may ask of whoever runs it.

use std::any::Any;
use std::sync::Arc;

use rayon::prelude::*;

use super::{DType, Fact, Graph, Op, Tensor, Work, check_shape, element_count};
use super::{Machine, Run};
use crate::support::diagnostic::{Result, bail, error};

/// Fewer elements than this are not worth another thread.
pub const PIECE: usize = 1 << 14;

/// Clearing a large result on one thread would keep the others waiting.
pub fn zeros(count: usize) -> Vec<f32> {
    const BLOCK: usize = 1 << 8;
    if count < 8 * PIECE {
        return vec![0.0; count];
    }
    let blocks = (0..count.div_ceil(BLOCK)).into_par_iter().with_min_len(PIECE / BLOCK);
    let mut zeros = blocks.map(|_| [0.0; BLOCK]).collect::<Vec<_>>().into_flattened();
    zeros.truncate(count);
    zeros
}

/// Runs pure operators, with the same results on every processor.
pub struct Constants;

impl Constants {
    /// The first result of `op`.
    pub fn apply(op: impl Into<Op>, inputs: &[&Tensor]) -> Result<Tensor> {
        let inputs = inputs.iter().map(|&input| Some(input.clone()));
        Ok(op.into().eval(inputs, &mut Self)?.swap_remove(0))
    }
}

impl Machine for Constants {
    fn is_fast(&self) -> bool {
        false
    }

    fn spend(&mut self, _: i64, _: i64) -> Result<()> {
        Ok(())
    }

    fn call(&mut self, _: &Graph, _: Vec<Tensor>) -> Result<Vec<Tensor>> {
        bail!(UnsupportedUse, "a loop or branch is not a constant")
    }

    fn resource(&mut self, _: &Tensor) -> Result<&mut Vec<Tensor>> {
        bail!(UnsupportedUse, "a variable or table is not a constant")
    }

    fn kept(&mut self, _: usize) -> Option<&mut Option<Box<dyn Any + Send>>> {
        None
    }
}

impl<'a> Run<'a> {
    pub(super) fn start(
        results: Vec<Fact>,
        work: Work,
        machine: &'a mut dyn Machine,
    ) -> Result<Self> {
        let mut steps = work.total();
        for result in &results {
            check_shape(result.dims())?;
            machine.spend(
                element_count(result.dims()).fixed().unwrap_or(0),
                std::mem::take(&mut steps),
            )?;
        }
        Ok(Self { results, machine })
    }

    /// The type of the first result.
    pub fn dtype(&self) -> DType {
        self.results[0].dtype
    }

    /// The shape of the first result.
    pub fn shape(&self) -> Result<Vec<i64>> {
        let shape = self.results[0].fixed_shape();
        shape.ok_or_else(|| error!(InvalidModel, "the operands do not decide the result's shape"))
    }

    /// The only result, from elements that are rounded to its type.
    pub fn floats(&self, elements: impl IntoIterator<Item = f64>) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::from_floats(self.dtype(), &self.shape()?, elements)?])
    }

    /// The only result, from elements that wrap to its type.
    pub fn ints(&self, elements: impl IntoIterator<Item = i64>) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::from_ints(self.dtype(), &self.shape()?, elements)?])
    }

    /// The only result, from the elements of `source` at these flat positions.
    pub fn taken(
        &self,
        source: &Tensor,
        positions: impl Iterator<Item = usize>,
    ) -> Result<Vec<Tensor>> {
        Ok(vec![source.take(&self.shape()?, positions)?])
    }

    /// The only result, computed in float32. `fill` is given zeroed pieces of it, each a multiple of
    /// `granule` long but for the last, and the position at which the piece starts.
    pub fn produce(
        &self,
        granule: usize,
        fill: impl Fn(usize, &mut [f32]) + Sync,
    ) -> Result<Vec<Tensor>> {
        let shape = self.shape()?;
        let count = shape.iter().product::<i64>() as usize;
        let mut elements = if self.machine.is_fast() { zeros(count) } else { vec![0.0; count] };
        let length = PIECE.next_multiple_of(granule.max(1));
        let fill = |(number, piece): (usize, &mut [f32])| fill(number * length, piece);
        if self.machine.is_fast() && elements.len() > length {
            elements.par_chunks_mut(length).enumerate().for_each(fill);
        } else {
            elements.chunks_mut(length).enumerate().for_each(fill);
        }
        Ok(vec![Tensor::from_f32s(self.dtype(), &shape, elements)?])
    }

    /// What `prepare` makes of the weights in `slot`, which is kept for as long as they stay.
    pub fn prepared<T: Send + Sync + 'static>(
        &mut self,
        slot: usize,
        weights: &Tensor,
        prepare: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let Some(kept) = self.machine.kept(slot) else { return prepare().map(Arc::new) };
        let earlier = kept.as_ref().and_then(|kept| kept.downcast_ref::<(Tensor, Arc<T>)>());
        if let Some((_, prepared)) = earlier.filter(|(source, _)| source.is_clone_of(weights)) {
            return Ok(prepared.clone());
        }
        let prepared = Arc::new(prepare()?);
        *kept = Some(Box::new((weights.clone(), prepared.clone())));
        Ok(prepared)
    }
}
