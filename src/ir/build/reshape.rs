//! Reshapes. Whatever keeps every element in its place is one.

use std::ops::Range;

use easy_ext::ext;

use super::sizes::Sizes;
use crate::ir::operators::{Pack, Reshape, ShapeOf, open_stretched_size};
use crate::ir::{Builder, DType, Dim, Fact, Shape, Value, fixed_dims, resolve_axis};
use crate::support::diagnostic::{Result, ensure};

#[ext(Reshapes)]
pub impl Builder {
    fn reshape(&mut self, x: Value, shape: Value) -> Result<Value> {
        let mut target = self.vector_elements(shape, "the shape")?;
        let only_sizes = self.has_sizes(&target);
        open_stretched_size(&mut target)?;
        self.reshape_with(x, target, (!only_sizes).then_some(shape))
    }

    /// `target` may have one `Unknown`, which takes the elements that the others leave.
    fn reshape_to(&mut self, x: Value, target: &[Dim]) -> Result<Value> {
        self.reshape_with(x, target.to_vec(), None)
    }

    fn reshape_like(&mut self, x: Value, like: Value) -> Result<Value> {
        self.reshape_to(x, &self.shape(like))
    }

    fn flatten(&mut self, x: Value) -> Result<Value> {
        self.reshape_to(x, &[Dim::Unknown])
    }

    fn expand_dims(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut shape = self.shape(x);
        shape.insert(resolve_axis(axis as i64, shape.len() + 1)?, Dim::Fixed(1));
        self.reshape_to(x, &shape)
    }

    /// Adds axes in front until there are `rank`.
    fn with_leading_ones(&mut self, x: Value, rank: usize) -> Result<Value> {
        let ones = vec![Dim::Fixed(1); rank.saturating_sub(self.rank(x))];
        self.reshape_to(x, &[ones, self.shape(x)].concat())
    }

    fn squeeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        for &axis in axes {
            let is_unit = self.axis_size(x, axis)?.may_equal(Dim::Fixed(1));
            ensure!(is_unit, InvalidModel, "axis {axis} of {} is not of size 1", self.fact(x));
        }
        let kept = self.shape(x).into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape_to(x, &kept.map(|(_, dim)| dim).collect::<Shape>())
    }

    /// Makes one axis of each of the `groups`, which together cover the axes in order.
    fn merge_axes(&mut self, x: Value, groups: &[Range<usize>]) -> Result<Value> {
        let sizes = groups.iter().map(|group| self.size_of(x, group.clone()));
        let sizes = sizes.collect::<Result<Vec<_>>>()?;
        self.reshape_to_sizes(x, &sizes)
    }

    /// Makes one axis of the first `count`, which may be none.
    fn merge_leading(&mut self, x: Value, count: usize) -> Result<Value> {
        let rest = (count..self.rank(x)).map(|axis| axis..axis + 1);
        self.merge_axes(x, &Some(0..count).into_iter().chain(rest).collect::<Vec<_>>())
    }

    /// Takes one int32 scalar for each axis.
    fn reshape_to_sizes(&mut self, x: Value, sizes: &[Value]) -> Result<Value> {
        let shape = packed(self, sizes, 0)?;
        self.reshape(x, shape)
    }

    /// Reshapes to `[outer, axis, inner]`.
    fn collapse_around(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.merge_axes(x, &[0..axis, axis..axis + 1, axis + 1..self.rank(x)])
    }

    /// Undoes [`Self::collapse_around`] on `original`, after the middle axis has changed size.
    fn expand_around(&mut self, x: Value, original: Value, axis: usize) -> Result<Value> {
        let mut shape: Vec<Dim> = self.shape(original);
        shape[axis] = self.shape(x)[1];
        self.reshape_to(x, &shape)
    }

    /// `x`, declared to have `shape`, which the source guarantees and inference could not show.
    fn narrow_shape(&mut self, x: Value, shape: Shape) -> Result<Value> {
        if self.fact(x).shape.as_ref() == Some(&shape) {
            return Ok(x);
        }
        let sizes = match fixed_dims(&shape) {
            Some(sizes) => self.int_vector(&sizes),
            None => {
                let rank = Dim::Fixed(shape.len() as i64);
                self.push_as(ShapeOf, &[x], Fact::new(DType::I32, [rank]))?
            }
        };
        self.push_as(Reshape, &[x, sizes], Fact::new(self.dtype(x), shape))
    }

    /// Reshapes a vector so that it broadcasts along `axis` of a tensor of this `rank`.
    fn vector_on_axis(&mut self, vector: Value, axis: usize, rank: usize) -> Result<Value> {
        let mut shape = vec![Dim::Fixed(1); rank - axis];
        [shape[0]] = self.shape_of_rank(vector, "an operand with one value per channel")?;
        self.reshape_to(vector, &shape)
    }
}

/// A PACK, which for one part is a reshape.
pub(super) fn packed(b: &mut Builder, parts: &[Value], axis: usize) -> Result<Value> {
    match parts {
        &[only] => b.expand_dims(only, axis),
        _ => b.push_moving(Pack { axis }, parts),
    }
}
