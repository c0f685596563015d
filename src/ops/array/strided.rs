//! Slices by Python's rules. With constant bounds they become STRIDED_SLICE, since SLICE makes its
//! result dynamic as soon as the input has a free dimension.

use super::kernel::MAX_DELEGATED_RANK;
use crate::diagnostic::{Result, bail, ensure};
use crate::ir::op::Binary;
use crate::ir::source::Attrs;
use crate::ir::tensor::Stride;
use crate::ir::{Builder, Dim, Fact, Op, Shape, Tensor, Value};
use crate::limits::MAX_DIM;
use crate::ops::{Entry, op};

pub const ENTRIES: &[Entry] = &[op("StridedSlice", |b, args| {
    let [x, begin, end, strides] = args.operands()?;
    b.subscript(x, [begin, end, strides], args.attrs)
})];

/// A bit of the shrink mask past every axis. Kernels ignore it, and XNNPACK leaves the operator.
const NO_AXIS: i32 = 1 << 31;

#[derive(Clone, Copy, PartialEq)]
pub enum Bound {
    Constant(i64),
    /// An int32 scalar.
    Computed(Value),
}

/// What a slice does to one axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    Span {
        start: Option<Bound>,
        end: Option<Bound>,
        step: Bound,
    },
    /// Keeps one element and drops the axis.
    Index(Bound),
}

impl Cut {
    pub const WHOLE: Self = Self::Span { start: None, end: None, step: Bound::Constant(1) };

    pub const REVERSED: Self = Self::Span { start: None, end: None, step: Bound::Constant(-1) };

    pub fn between(start: i64, end: Option<i64>) -> Self {
        let (start, end) = (Some(Bound::Constant(start)), end.map(Bound::Constant));
        Self::Span { start, end, step: Bound::Constant(1) }
    }

    /// The elements that constant bounds keep of an axis of this size.
    fn stride(self, size: i64) -> Option<Stride> {
        let (start, end, step) = match self {
            Self::Index(Bound::Constant(index)) => {
                let start = if index < 0 { index + size } else { index };
                return Some(Stride { start, count: 1, step: 1 });
            }
            Self::Span { start, end, step: Bound::Constant(step) } => (start, end, step),
            _ => return None,
        };
        let step = step.clamp(-MAX_DIM, MAX_DIM);
        let (first, last) = if step > 0 { (0, size) } else { (size - 1, -1) };
        let resolve = |bound, default| match bound {
            None => Some(default),
            Some(Bound::Constant(at)) => {
                Some(if at < 0 { at + size } else { at }.clamp(first.min(last), first.max(last)))
            }
            Some(Bound::Computed(_)) => None,
        };
        let (start, end) = (resolve(start, first)?, resolve(end, last)?);
        let count = ((end - start + step - step.signum()) / step).max(0);
        Some(Stride { start: if count > 0 { start } else { 0 }, count, step })
    }
}

/// Whether XNNPACK would take this slice and get it wrong. It does not clamp bounds to the axis,
/// reads an end of 0 as the whole axis, and overruns its arrays past its highest rank.
fn misleads_xnnpack(cuts: &[Cut], shape: &[Dim]) -> bool {
    let is_taken = |cut: &Cut| matches!(cut, Cut::Span { step: Bound::Constant(1), .. });
    let is_inside = |(&cut, size): (&Cut, &Dim)| {
        let kept = size.fixed().and_then(|size| cut.stride(size));
        cut == Cut::WHOLE || kept.is_some_and(|kept| kept.count > 0)
    };
    cuts.iter().all(is_taken)
        && (shape.len() > MAX_DELEGATED_RANK || !cuts.iter().zip(shape).all(is_inside))
}

impl Builder {
    /// `x[start:end]` along one axis, by Python's rules.
    pub fn slice_axis(
        &mut self,
        x: Value,
        axis: usize,
        start: i64,
        end: Option<i64>,
    ) -> Result<Value> {
        self.cut_axis(x, axis, Cut::between(start, end))
    }

    /// `x[index]` along one axis, by Python's rules.
    pub fn index_axis(&mut self, x: Value, axis: usize, index: i64) -> Result<Value> {
        self.cut_axis(x, axis, Cut::Index(Bound::Constant(index)))
    }

    pub(super) fn cut_axis(&mut self, x: Value, axis: usize, cut: Cut) -> Result<Value> {
        self.axis_size(x, axis)?;
        let mut cuts = vec![Cut::WHOLE; self.rank(x)];
        cuts[axis] = cut;
        self.cut(x, cuts)
    }

    /// TensorFlow's StridedSlice, whose operands have one element for each item of a subscript.
    pub(super) fn subscript(
        &mut self,
        x: Value,
        operands: [Value; 3],
        masks: &Attrs,
    ) -> Result<Value> {
        let [begin, end, strides] = operands.map(|vector| self.bounds(vector));
        let (begin, end, strides) = (begin?, end?, strides?);
        let items = strides.len();
        let alike = begin.len() == items && end.len() == items;
        ensure!(alike, InvalidModel, "begin, end and strides differ in length");
        let mask = |name| masks.get_or(name, 0i64).map(|bits| move |i: usize| bits >> i & 1 == 1);
        let (no_begin, no_end) = (mask("begin_mask")?, mask("end_mask")?);
        let (is_ellipsis, is_new) = (mask("ellipsis_mask")?, mask("new_axis_mask")?);
        let is_index = mask("shrink_axis_mask")?;
        let ellipses = (0..items).filter(|&item| is_ellipsis(item)).count();
        ensure!(ellipses <= 1, InvalidModel, "the subscript has several ellipses");
        let named = (0..items).filter(|&item| !is_ellipsis(item) && !is_new(item)).count();
        let Some(unnamed) = self.rank(x).checked_sub(named) else {
            bail!(InvalidModel, "the subscript has more axes than {}", self.fact(x));
        };
        let (mut cuts, mut new_axes, mut dropped) = (Vec::new(), Vec::new(), 0);
        for item in 0..items {
            if is_ellipsis(item) {
                cuts.extend(vec![Cut::WHOLE; unnamed]);
            } else if is_new(item) {
                new_axes.push(cuts.len() + new_axes.len() - dropped);
            } else if is_index(item) {
                cuts.push(Cut::Index(begin[item]));
                dropped += 1;
            } else {
                let start = (!no_begin(item)).then_some(begin[item]);
                let end = (!no_end(item)).then_some(end[item]);
                cuts.push(Cut::Span { start, end, step: strides[item] });
            }
        }
        cuts.resize(self.rank(x), Cut::WHOLE);
        let sliced = self.cut(x, cuts)?;
        let mut shape = self.shape(sliced);
        new_axes.into_iter().for_each(|axis| shape.insert(axis, Dim::Fixed(1)));
        self.reshape_to(sliced, &shape)
    }

    fn bounds(&mut self, vector: Value) -> Result<Vec<Bound>> {
        let elements = self.vector_elements(vector, "each bound")?;
        let bound = |(at, element)| match element {
            Dim::Fixed(constant) => Ok(Bound::Constant(constant)),
            _ => {
                let element = self.index_axis(vector, 0, at as i64)?;
                self.int32(element).map(Bound::Computed)
            }
        };
        elements.into_iter().enumerate().map(bound).collect()
    }

    /// The bound that an int32 scalar gives.
    pub(super) fn bound(&self, scalar: Value) -> Bound {
        self.ints(scalar).map_or(Bound::Computed(scalar), |at| Bound::Constant(at[0]))
    }

    /// Takes one cut for each axis.
    pub(super) fn cut(&mut self, mut x: Value, mut cuts: Vec<Cut>) -> Result<Value> {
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
        let stride = |(cut, size): (&Cut, &Dim)| cut.stride(size.fixed()?);
        let shape = pairs().filter_map(|(&cut, &size)| match cut {
            Cut::Index(_) => None,
            Cut::WHOLE | Cut::REVERSED => Some(size),
            _ => Some(stride((&cut, &size)).map(|stride| stride.count).into()),
        });
        let shape: Shape = shape.collect();
        if pairs()
            .all(|(&cut, size)| cut == Cut::WHOLE || matches!(cut, Cut::Index(_)) && size.is(1))
        {
            return self.reshape_to(x, &shape);
        }
        let Some(strides) = pairs().map(stride).collect::<Option<Vec<_>>>() else {
            return self.push_strided_slice(x, &cuts, Fact::new(self.dtype(x), shape));
        };
        if let Some(tensor) = self.tensor(x) {
            let sliced = self.constant(tensor.slice(&strides)?);
            return self.reshape_to(sliced, &shape);
        }
        let result = self.rearranged(&[x], shape, |x: &[Tensor], _| x[0].slice(&strides))?;
        self.push_strided_slice(x, &cuts, result)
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
                let pack = self.producer(x).filter(|node| node.op == Op::Pack { axis });
                Ok(pack.map(|node| node.inputs[index as usize]))
            }
            Cut::Index(Bound::Computed(index)) => {
                let size = self.dim(x, axis)?;
                let from_front = self.binary(Binary::FloorMod, index, size)?;
                self.gather(x, from_front, axis, 0).map(Some)
            }
            Cut::Span { .. } => Ok(None),
        }
    }

    fn push_strided_slice(&mut self, x: Value, cuts: &[Cut], result: Fact) -> Result<Value> {
        let (mut begin_mask, mut end_mask, mut shrink_mask) = (0, 0, 0);
        if misleads_xnnpack(cuts, &self.shape(x)) {
            shrink_mask = NO_AXIS;
        }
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
        let [begin, end, strides] = vectors.map(|vector| self.pack(&vector, 0));
        let op = Op::StridedSlice { begin_mask, end_mask, shrink_mask };
        self.push_moving(op, &[x, begin?, end?, strides?], result)
    }
}
