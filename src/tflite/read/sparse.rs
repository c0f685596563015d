//! Sparse constants, which become dense when they are read.
//!
//! The stored elements are the leaves of a tree with one level for each axis. A blocked axis has two
//! levels: one for the block, and one for the position inside it.

use crate::ir::Tensor;
use crate::support::diagnostic::{Diagnostic, Result, ensure, error};

/// A dense tensor may have this many elements, and this many more for each that is stored.
const FREE_ELEMENTS: i64 = 1 << 22;
const MAX_GROWTH: i64 = 1 << 10;

pub struct Sparse {
    /// The axis of each level. Those past the tensor's rank count the `blocked` axes.
    pub order: Vec<usize>,
    pub blocked: Vec<usize>,
    pub axes: Vec<Axis>,
}

pub enum Axis {
    Dense(i64),
    /// The children of node `n` are those from `segments[n]` up to `segments[n + 1]`.
    Compressed {
        segments: Tensor,
        indices: Tensor,
    },
}

/// How many children a node can have, and how far apart those are in the dense tensor.
#[derive(Clone, Copy)]
struct Level {
    size: i64,
    step: i64,
}

fn damaged() -> Diagnostic {
    error!(Corrupt, "the indices of a sparse constant are damaged")
}

impl Sparse {
    pub fn densified(self, values: Tensor, shape: &[i64]) -> Result<Tensor> {
        let count = shape.iter().product::<i64>();
        let fits = count <= FREE_ELEMENTS + MAX_GROWTH * values.len();
        ensure!(fits, Limit, "{} stored elements cannot stand for {count}", values.len());
        let (levels, dtype) = (self.levels(shape).ok_or_else(damaged)?, values.dtype());
        // As operands, the indices tell this tensor from another with the same values.
        let mut inputs = vec![values];
        for axis in &self.axes {
            if let Axis::Compressed { segments, indices } = axis {
                inputs.extend([segments.clone(), indices.clone()]);
            }
        }
        let dense = Tensor::computed(dtype, shape, inputs, move |x, shape| {
            let (values, size) = (x[0].bytes()?, dtype.size().unwrap_or(1));
            let mut places = vec![0];
            for (axis, &level) in self.axes.iter().zip(&levels) {
                places = axis.children(&places, level)?;
            }
            (places.len() * size <= values.len()).then_some(()).ok_or_else(damaged)?;
            let mut bytes = vec![0; count as usize * size];
            for (place, value) in places.into_iter().zip(values.chunks(size)) {
                bytes[place as usize * size..][..size].copy_from_slice(value);
            }
            Tensor::from_bytes(dtype, shape, bytes.into())
        })?;
        dense.ok_or_else(damaged)
    }

    fn levels(&self, shape: &[i64]) -> Option<Vec<Level>> {
        let step = |axis: usize| shape[axis + 1..].iter().product();
        let mut levels = Vec::from_iter(
            (0..shape.len()).map(|axis| Level { size: shape[axis], step: step(axis) }),
        );
        for (inner, &axis) in (shape.len()..).zip(&self.blocked) {
            let place = self.order.iter().position(|&other| other == inner)?;
            let &Axis::Dense(size @ 1..) = self.axes.get(place)? else { return None };
            let outer =
                levels[..shape.len()].get_mut(axis).filter(|outer| outer.size % size == 0)?;
            let step = outer.step;
            *outer = Level { size: outer.size / size, step: step * size };
            levels.push(Level { size, step });
        }
        let is_whole = [self.order.len(), self.axes.len()] == [levels.len(); 2]
            && (0..levels.len()).all(|axis| self.order.contains(&axis));
        is_whole.then(|| self.order.iter().map(|&axis| levels[axis]).collect())
    }
}

impl Axis {
    /// Where the children start in the dense tensor, given where their `parents` do.
    fn children(&self, parents: &[i64], Level { size, step }: Level) -> Result<Vec<i64>> {
        let (segments, indices) = match self {
            &Self::Dense(declared) if declared != size => return Err(damaged()),
            Self::Dense(_) => {
                let children = |&parent: &i64| (0..size).map(move |index| parent + index * step);
                return Ok(parents.iter().flat_map(children).collect());
            }
            Self::Compressed { segments, indices } => (segments.ints()?, indices.ints()?),
        };
        let is_sound = segments.len() > parents.len()
            && segments[0] == 0
            && indices.iter().all(|index| (0..size).contains(index));
        is_sound.then_some(()).ok_or_else(damaged)?;
        let mut children = Vec::new();
        for (parent, bounds) in parents.iter().zip(segments.windows(2)) {
            let own = indices.get(bounds[0] as usize..bounds[1] as usize);
            let own = own.filter(|own| own.len() as i64 <= size).ok_or_else(damaged)?;
            children.extend(own.iter().map(|index| parent + index * step));
        }
        Ok(children)
    }
}
