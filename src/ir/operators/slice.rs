//! Operators that read a block of a tensor.

use super::layout::rearranged;
use crate::ir::DType::{Bool, I8, I16, U32};
use crate::ir::tensor::Stride;
use crate::ir::{
    AxisMap, DType, Dim, Effect, Encoded, Encoding, Fact, Integers, Link, Operands, Operator,
    Reach, Run, Scaling, Shape, Sliding, Tensor, Value, Work, operands, option, options, shape_of,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::limits::MAX_DIM;
use crate::support::schema::BuiltinOperator as B;

/// A bound of a slice. `T` says where one comes from that is not constant.
#[derive(Clone, Copy, PartialEq)]
pub enum Bound<T = Value> {
    Constant(i64),
    Computed(T),
}

/// What a slice does to one axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut<T = Value> {
    Span {
        start: Option<Bound<T>>,
        end: Option<Bound<T>>,
        step: Bound<T>,
    },
    /// Keeps one element and drops the axis.
    Index(Bound<T>),
}

impl<T: Copy + PartialEq> Cut<T> {
    pub const WHOLE: Self = Self::Span { start: None, end: None, step: Bound::Constant(1) };

    pub const REVERSED: Self = Self::Span { start: None, end: None, step: Bound::Constant(-1) };

    pub fn between(start: i64, end: Option<i64>) -> Self {
        let (start, end) = (Some(Bound::Constant(start)), end.map(Bound::Constant));
        Self::Span { start, end, step: Bound::Constant(1) }
    }

    /// The size that it leaves of an axis, unless it drops the axis.
    pub fn size_left(self, size: Dim) -> Option<Dim> {
        match self {
            Self::Index(_) => None,
            _ if self == Self::WHOLE || self == Self::REVERSED => Some(size),
            _ => {
                Some(size.fixed().and_then(|size| self.stride(size)).map(|kept| kept.count).into())
            }
        }
    }

    /// The link of an axis of this `size`, which becomes the `target` axis of the result, if it stays.
    fn link(self, size: Dim, target: Option<usize>) -> Link {
        // A forward slice from a start that is not negative begins there at any size.
        let is_anchored = match self {
            Self::Index(Bound::Constant(0..)) => true,
            Self::Span { start, step, .. } => {
                matches!((start, step), (None | Some(Bound::Constant(0..)), Bound::Constant(1..)))
            }
            Self::Index(_) => false,
        };
        let kept =
            size.fixed().or(is_anchored.then_some(MAX_DIM)).and_then(|size| self.stride(size));
        let Some(target) = target else {
            return kept.map_or(Link::All, |kept| Link::At(kept.start));
        };
        let reach = match kept {
            Some(Stride { start: 0, step: 1, .. }) if self.size_left(size) == Some(size) => {
                Reach::Same
            }
            Some(Stride { start, step: 1, .. }) => Reach::Offset(start),
            Some(Stride { start, step, .. }) => Reach::Window(Sliding {
                size: 1,
                stride: step,
                dilation: 1,
                padding: Some([-start, 0]),
            }),
            None => Reach::All,
        };
        Link::Follows(target, reach)
    }

    /// The elements that constant bounds keep of an axis of this size.
    pub fn stride(self, size: i64) -> Option<Stride> {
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

/// A slice by Python's rules, with one bit of each mask for each axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StridedSlice {
    pub begin_mask: i32,
    pub end_mask: i32,
    pub shrink_mask: i32,
}

operands!(StridedSlice { INPUT: Data, BEGIN: Sizes, END: Sizes, STRIDES: Sizes });

impl Operator for StridedSlice {
    const EFFECT: Effect = Effect::VIEW;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let cuts = self.cuts(x)?;
        let axes = || cuts.iter().zip(x[Self::INPUT].dims());
        for (cut, size) in axes() {
            match (*cut, size.fixed()) {
                (Cut::Span { step: Bound::Constant(0), .. }, _) => {
                    bail!(InvalidModel, "a stride is 0")
                }
                (Cut::Index(Bound::Constant(index)), Some(size)) => {
                    let exists = (-size..size).contains(&index);
                    ensure!(
                        exists,
                        InvalidModel,
                        "index {index} is outside an axis of size {size}"
                    );
                }
                _ => {}
            }
        }
        rearranged(self, x, axes().filter_map(|(cut, &size)| cut.size_left(size)).collect())
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input, begin, end, strides] = x.first();
        let cuts =
            self.cuts_at([begin.ints()?, end.ints()?, strides.ints()?].map(|at| shape_of(&at)));
        let kept = cuts.iter().zip(input.shape()).filter_map(|(cut, &size)| cut.stride(size));
        Ok(vec![input.slice(&Vec::from_iter(kept))?.reshape(&run.shape()?)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let [input] = x.first();
        let version = match (input.dtype, input.dims().len()) {
            (U32, _) => (7, "2.14.0"),
            (DType::String, _) => (5, "2.5.0"),
            (_, 5..) => (4, "2.2.0"),
            (Bool, _) => (3, "2.1.0"),
            (I8, _) => (2, "1.14.0"),
            _ => (1, "1.6.0"),
        };
        let &Self { begin_mask, end_mask, shrink_mask: shrink_axis_mask } = self;
        let options = options!(StridedSliceOptions StridedSliceOptionsArgs { begin_mask, end_mask, shrink_axis_mask });
        Encoding::builtin(B::STRIDED_SLICE, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let (input, begin) = (from.x.get(Self::INPUT)?, from.x.get(Self::BEGIN)?);
        let has_all_axes = begin.dims() == [Dim::Fixed(input.dims().len() as i64)];
        Self::decode_masks(from)
            .filter(|_| has_all_axes)
            .and_then(|(slice, others)| (others == [0; 2]).then_some(slice))
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (2, "2.3.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let (mut map, mut kept) = (AxisMap::new(x, &y[0]), 0..);
        for (axis, cut) in self.cuts(x).unwrap_or_default().into_iter().enumerate() {
            let size = x[Self::INPUT].dims()[axis];
            let target = cut.size_left(size).and_then(|_| kept.next());
            map = map.with(Self::INPUT, axis, cut.link(size, target));
        }
        vec![map]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

impl StridedSlice {
    /// The masks of a slice whose ends are no offsets. The last two are for an ellipsis and for new axes.
    pub(super) fn decode_masks(from: &Encoded) -> Option<(Self, [i32; 2])> {
        from.is(B::STRIDED_SLICE)?;
        let slice = Self {
            begin_mask: option!(from, StridedSliceOptions::VT_BEGIN_MASK),
            end_mask: option!(from, StridedSliceOptions::VT_END_MASK),
            shrink_mask: option!(from, StridedSliceOptions::VT_SHRINK_AXIS_MASK),
        };
        let others = [
            option!(from, StridedSliceOptions::VT_ELLIPSIS_MASK),
            option!(from, StridedSliceOptions::VT_NEW_AXIS_MASK),
        ];
        let is_offset: bool = option!(from, StridedSliceOptions::VT_OFFSET);
        // The kernel takes index 0 where both masks are set, and TensorFlow the one that is given.
        let both = slice.begin_mask & slice.shrink_mask;
        let is_clear = |begin: Vec<i64>| {
            begin.iter().zip(0..32).all(|(&at, bit)| at == 0 || both >> bit & 1 == 0)
        };
        let agrees = both == 0 || from.x.get(Self::BEGIN)?.ints().is_some_and(is_clear);
        (agrees && !is_offset).then_some((slice, others))
    }
}

impl StridedSlice {
    /// What it does to each axis of these operands.
    pub fn cuts(&self, x: Operands<Fact>) -> Result<Vec<Cut<()>>> {
        let bounds = |slot: usize| x[slot].per_axis(&x[Self::INPUT], "each bound");
        Ok(self.cuts_at([bounds(Self::BEGIN)?, bounds(Self::END)?, bounds(Self::STRIDES)?]))
    }

    fn cuts_at(&self, [begin, end, strides]: [Vec<Dim>; 3]) -> Vec<Cut<()>> {
        let bound = |at: Dim| at.fixed().map_or(Bound::Computed(()), Bound::Constant);
        let cut = |axis: usize| {
            let unless = |mask: i32, at: Dim| (mask >> axis & 1 == 0).then_some(bound(at));
            let (start, end) =
                (unless(self.begin_mask, begin[axis]), unless(self.end_mask, end[axis]));
            match self.shrink_mask >> axis & 1 {
                0 => Cut::Span { start, end, step: bound(strides[axis]) },
                _ => Cut::Index(bound(begin[axis])),
            }
        };
        (0..begin.len()).map(cut).collect()
    }
}

/// A block, given by its corner and its sizes. A size of -1 reaches to the end of its axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slice;

operands!(Slice { INPUT: Data, BEGIN: Sizes, SIZES: Sizes });

impl Operator for Slice {
    const EFFECT: Effect = Effect::VIEW;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, begin, sizes] = x.first();
        let (starts, sizes) = (begin.per_axis(input, "begin")?, sizes.per_axis(input, "size")?);
        let size_left = |((&whole, start), size): ((&Dim, Dim), Dim)| {
            let (first, count) = (start.fixed().unwrap_or(0), size.fixed().unwrap_or(0));
            let end = first.saturating_add(count.max(0));
            let inside =
                first >= 0 && count >= -1 && whole.fixed().is_none_or(|whole| end <= whole);
            ensure!(
                inside,
                InvalidModel,
                "{size} elements from {start} are outside an axis of size {whole}"
            );
            Ok(if size.is(-1) { whole + start.map(|start| -start) } else { size })
        };
        let shape =
            input.dims().iter().zip(starts).zip(sizes).map(size_left).collect::<Result<Shape>>()?;
        Ok(vec![Fact::new(input.dtype, shape)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ranges = x[Self::BEGIN].ints()?.into_iter().zip(run.shape()?);
        let ranges = Vec::from_iter(ranges.map(|(start, count)| Stride { start, count, step: 1 }));
        Ok(vec![x[Self::INPUT].slice(&ranges)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let [input] = x.first();
        let version = match (input.dtype, input.dims().len()) {
            (U32, _) => (6, "2.14.0"),
            (_, 5..) => (5, "2.5.0"),
            (I16, _) => (4, "2.4.0"),
            (DType::String, _) => (3, "1.14.0"),
            (I8, _) => (2, "1.14.0"),
            _ => (1, "1.14.0"),
        };
        Encoding::builtin(B::SLICE, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::SLICE).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (4, "2.4.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let starts = x[Self::BEGIN].elements().unwrap_or_default();
        vec![AxisMap::new(x, &y[0]).each(Self::INPUT, |axis| match starts[axis] {
            Dim::Fixed(0) if x[Self::INPUT].dims()[axis] == y[0].dims()[axis] => Reach::Same,
            start => start.fixed().map_or(Reach::All, Reach::Offset),
        })]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}
