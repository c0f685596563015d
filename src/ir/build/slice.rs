//! Slices. With constant bounds they become STRIDED_SLICE, since SLICE makes its result dynamic as
//! soon as the input has a dynamic dimension.

use easy_ext::ext;

use super::real::Reals;
use super::reshape::packed;
use crate::ir::build::{Reshapes, Sizes};
use crate::support::diagnostic::{Result, ensure};

use crate::ir::operators::{
    Binary, Bound, Cut, DynamicUpdateSlice, Gather, Pack, Slice, StridedSlice,
};
use crate::ir::tensor::Stride;
use crate::ir::{Builder, Dim, Op, Operator, Value};
use crate::support::limits::MAX_DIM;

#[ext(Slices)]
pub impl Builder {
    /// `x[start:end]` along one axis, by Python's rules.
    fn slice_axis(&mut self, x: Value, axis: usize, start: i64, end: Option<i64>) -> Result<Value> {
        self.cut_axis(x, axis, Cut::between(start, end))
    }

    /// Drops the last index of each of `axes`.
    fn without_last(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let shorter =
            Cut::Span { start: None, end: Some(Bound::Constant(-1)), step: Bound::Constant(1) };
        let cut = |axis| if axes.contains(&axis) { shorter } else { Cut::WHOLE };
        self.cut(x, (0..self.rank(x)).map(cut).collect())
    }

    /// `x[index]` along one axis, by Python's rules.
    fn index_axis(&mut self, x: Value, axis: usize, index: i64) -> Result<Value> {
        self.cut_axis(x, axis, Cut::Index(Bound::Constant(index)))
    }

    /// The elements of a shape, as scalars.
    fn size_list(&mut self, shape: Value) -> Result<Vec<Value>> {
        let rank = self.vector_elements(shape, "the shape")?.len() as i64;
        (0..rank).map(|axis| self.index_axis(shape, 0, axis)).collect()
    }

    fn cut_axis(&mut self, x: Value, axis: usize, cut: Cut) -> Result<Value> {
        self.axis_size(x, axis)?;
        let mut cuts = vec![Cut::WHOLE; self.rank(x)];
        cuts[axis] = cut;
        self.cut(x, cuts)
    }

    /// The bound that an int32 scalar gives.
    fn bound(&self, scalar: Value) -> Bound {
        self.ints(scalar).map_or(Bound::Computed(scalar), |at| Bound::Constant(at[0]))
    }

    /// Takes one cut for each axis.
    fn cut(&mut self, mut x: Value, mut cuts: Vec<Cut>) -> Result<Value> {
        for axis in (0..cuts.len()).rev() {
            let size = self.axis_size(x, axis)?;
            cuts[axis] = self.simplified(cuts[axis], size)?;
            if let Some(element) = self.element_without_slicing(x, axis, cuts[axis])? {
                x = element;
                cuts.remove(axis);
            }
        }
        let source = self.shape(x);
        let pairs = || cuts.iter().zip(&source);
        if pairs()
            .all(|(&cut, size)| cut == Cut::WHOLE || matches!(cut, Cut::Index(_)) && size.is(1))
        {
            return self.reshape_to(
                x,
                &Vec::from_iter(pairs().filter_map(|(cut, &size)| cut.size_left(size))),
            );
        }
        self.push_strided_slice(x, &cuts)
    }

    /// Checks a cut, and gives equal cuts of an axis one spelling, with bounds inside a fixed size.
    fn simplified(&self, cut: Cut, size: Dim) -> Result<Cut> {
        let (start, end, step) = match (cut, size.fixed()) {
            (Cut::Index(Bound::Constant(index)), Some(size)) => {
                let exists = (-size..size).contains(&index);
                ensure!(exists, InvalidModel, "index {index} is outside an axis of size {size}");
                return Ok(Cut::Index(Bound::Constant(index.rem_euclid(size))));
            }
            (Cut::Span { start, end, step: Bound::Constant(step) }, _) => (start, end, step),
            _ => return Ok(cut),
        };
        ensure!(step != 0, InvalidModel, "a stride is 0");
        let step = step.clamp(-MAX_DIM, MAX_DIM);
        if let Some(Stride { start, count, .. }) = size.fixed().and_then(|size| cut.stride(size)) {
            if size.is(count) && (step == 1 || count <= 1) {
                return Ok(Cut::WHOLE);
            } else if step == 1 || count <= 1 {
                return Ok(Cut::between(start, Some(start + count)));
            }
        }
        let is_size = |bound: &Bound| match *bound {
            Bound::Constant(at) => at >= size.fixed().unwrap_or(MAX_DIM),
            Bound::Computed(at) => self.elements(at).is_some_and(|elements| elements == [size]),
        };
        let start = start.filter(|&start| step < 0 || start != Bound::Constant(0));
        let end = end.filter(|end| step < 0 || !is_size(end));
        Ok(Cut::Span { start, end, step: Bound::Constant(step) })
    }

    /// An operand of PACK, or a GATHER, whose shape does not depend on a computed index.
    fn element_without_slicing(
        &mut self,
        x: Value,
        axis: usize,
        cut: Cut,
    ) -> Result<Option<Value>> {
        match cut {
            Cut::Index(Bound::Constant(index)) => {
                let pack = self.producer(x).filter(|node| node.op == Pack { axis });
                Ok(pack.map(|node| node.inputs[index as usize]))
            }
            Cut::Index(Bound::Computed(index)) => {
                let size = self.dim(x, axis)?;
                let from_front = self.real_binary(Binary::FloorMod, index, size)?;
                gathered(self, Gather { axis, batch_dims: 0 }, [x, from_front]).map(Some)
            }
            Cut::Span { .. } => Ok(None),
        }
    }

    fn push_strided_slice(&mut self, x: Value, cuts: &[Cut]) -> Result<Value> {
        let (mut begin_mask, mut end_mask, mut shrink_mask) = (0, 0, 0);

        let mut vectors: [Vec<Value>; 3] = Default::default();
        for (axis, &cut) in cuts.iter().enumerate() {
            let bounds = match cut {
                Cut::Span { start, end, step } => {
                    begin_mask |= i32::from(start.is_none()) << axis;
                    end_mask |= i32::from(end.is_none()) << axis;
                    [start, end, Some(step)]
                }
                Cut::Index(index) => {
                    shrink_mask |= 1 << axis;
                    [Some(index), None, Some(Bound::Constant(1))]
                }
            };
            for (vector, bound) in vectors.iter_mut().zip(bounds) {
                vector.push(match bound.unwrap_or(Bound::Constant(0)) {
                    Bound::Constant(at) => self.int(at),
                    Bound::Computed(at) => at,
                });
            }
        }
        let [begin, end, strides] = vectors.map(|vector| packed(self, &vector, 0));
        let op = StridedSlice { begin_mask, end_mask, shrink_mask };
        self.push_moving(op, &[x, begin?, end?, strides?])
    }

    /// A size of -1 reaches to the end of its axis.
    fn slice(&mut self, x: Value, begin: Value, size: Value) -> Result<Value> {
        Op::from(Slice).infer(self.facts(&[x, begin, size]))?;
        if let Some(cuts) = self.slice_as_cuts([x, begin, size], true) {
            return self.cut(x, cuts);
        }
        let inputs = [x, self.int32_vector(begin)?, self.int32_vector(size)?];
        self.push(Slice, &inputs)
    }

    /// `count` rows from the computed row `start` on, of a tensor whose other sizes are fixed.
    fn rows_from(&mut self, x: Value, start: Value, count: i64) -> Result<Value> {
        let (mut begin, mut sizes) = (vec![self.int(0); self.rank(x)], self.shape(x));
        (begin[0], sizes[0]) = (start, Dim::Fixed(count));
        let (begin, sizes) = (packed(self, &begin, 0)?, self.dims_vector(&sizes)?);
        self.slice(x, begin, sizes)
    }

    /// The constant cuts that a [`Slice`] makes. A cut of a dynamic axis has a dynamic size, so there are none
    /// if it `keeps_sizes`.
    fn slice_as_cuts(&self, [x, begin, size]: [Value; 3], keeps_sizes: bool) -> Option<Vec<Cut>> {
        let axes = self.shape(x).into_iter().zip(self.elements(begin)?).zip(self.elements(size)?);
        let cut = |((whole, start), size): ((Dim, Dim), Dim)| match (start, size) {
            _ if size == whole => Some(Cut::WHOLE),
            (Dim::Fixed(start), Dim::Fixed(-1)) => Some(Cut::between(start, None)),
            (Dim::Fixed(start), Dim::Fixed(count)) if whole.fixed().is_some() || !keeps_sizes => {
                Some(Cut::between(start, Some(start.saturating_add(count))))
            }
            _ => None,
        };
        axes.map(cut).collect()
    }

    /// Writes `update` into `x`. The corner `starts` moves as far as is needed for it to fit.
    fn dynamic_update_slice(&mut self, x: Value, update: Value, starts: Value) -> Result<Value> {
        Op::from(DynamicUpdateSlice).infer(self.facts(&[x, update, starts]))?;
        if self.shape(update) == self.shape(x) {
            return Ok(update);
        }
        let starts = self.int32_vector(starts)?;
        self.push(DynamicUpdateSlice, &[x, update, starts])
    }
}

/// A GATHER, which for one constant index is a slice.
pub(super) fn gathered(
    b: &mut Builder,
    op: Gather,
    inputs @ [x, indices]: [Value; 2],
) -> Result<Value> {
    match b.ints(indices).filter(|_| b.rank(indices) == 0) {
        Some(index) => op.infer(b.facts(&inputs)).and_then(|_| b.index_axis(x, op.axis, index[0])),
        None => b.push_moving(op, &inputs),
    }
}
