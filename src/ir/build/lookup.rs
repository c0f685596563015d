//! Gathers in which a position outside the axis gives zeros.

use easy_ext::ext;

use crate::ir::build::{Fills, Formulas, Gathers, Pads, Reductions, Reshapes, Sizes, Slices};
use crate::ir::operators::Reduction;
use crate::ir::{Builder, Value};
use crate::support::diagnostic::Result;

#[ext(Lookups)]
pub impl Builder {
    /// The axes of the int32 `positions` take the place of `axis`.
    fn gather_or_zero(&mut self, x: Value, axis: usize, positions: Value) -> Result<Value> {
        let (size, mut border) = (self.axis_size(x, axis)?.fixed(), vec![[0; 2]; self.rank(x)]);
        if let (Some(size), Some(known)) = (size, self.ints(positions)) {
            let first = known.first().copied().unwrap_or_default();
            let end = first + known.len() as i64;
            let is_run = self.rank(positions) == 1 && known.iter().copied().eq(first..end);
            if is_run && first < size && end > 0 {
                let inside = self.slice_axis(x, axis, first.max(0), Some(end))?;
                border[axis] = [(-first).max(0), (end - size).max(0)];
                return self.pad(inside, &border, None);
            }
            if known.iter().all(|position| (0..size).contains(position)) {
                return self.gather(x, positions, axis, 0);
            }
        }
        border[axis][1] = 1;
        let (longer, size) = (self.pad(x, &border, None)?, self.dim(x, axis)?);
        let positions =
            self.formula([positions, size], |[at, size]| at.min(size).when(at.gt(-1.0), size))?;
        self.gather(longer, positions, axis, 0)
    }

    /// Each row of the matrix `positions` gives one sum along `axis`.
    fn sum_at(&mut self, x: Value, axis: usize, positions: Value) -> Result<Value> {
        if self.axis_size(positions, 1)?.is(1) {
            let positions = self.squeeze(positions, &[1])?;
            return self.gather_or_zero(x, axis, positions);
        }
        let terms = self.gather_or_zero(x, axis, positions)?;
        self.reduce(Reduction::Sum, terms, &[axis + 1], false)
    }

    /// The int32 numbers from 0 up to `count`, as a matrix of one column.
    fn column_of_numbers(&mut self, count: Value) -> Result<Value> {
        let numbers = self.iota(count)?;
        self.expand_dims(numbers, 1)
    }
}
