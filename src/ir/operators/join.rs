//! Operators that join tensors, and that cut one into several.

use super::fused_activation::Activation;
use super::layout::rearranged;
use crate::ir::DType::{Bool, I8, I16, I32, U8, U32};
use crate::ir::operators::single_axis;
use crate::ir::tensor::Stride;
use crate::ir::{
    AxisMap, Dim, Dims, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers, Link, Operands,
    Operator, Reach, Run, Scaling, Shape, Tensor, Work, from_front, operands, option, options,
    resolve_axis, shape_of,
};
use crate::support::diagnostic::{Result, bail, ensure, error};
use crate::support::schema::BuiltinOperator as B;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Concat {
    pub axis: usize,
}

operands!(Concat { PARTS: Data as Repeated });

impl Operator for Concat {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let mut shape = common_shape(x, Some(self.axis))?;
        x[Self::PARTS].axis(self.axis)?;
        shape[self.axis] = x.iter().fold(Dim::Fixed(0), |sum, part| sum + part.dims()[self.axis]);
        rearranged(self, x, shape)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::concat(&Vec::from_iter(x.iter().cloned()), self.axis, &run.shape()?)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match x[Self::PARTS].dtype {
            U32 => (4, "2.14.0"),
            I16 => (3, "2.3.0"),
            I8 => (2, "1.14.0"),
            _ => FIRST_RELEASE,
        };
        let options =
            options!(ConcatenationOptions ConcatenationOptionsArgs { axis: self.axis as i32 });
        Encoding::builtin(B::CONCATENATION, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::CONCATENATION)?;
        // The kernel refuses any other.
        let Activation::None = option!(from, ConcatenationOptions::VT_FUSED_ACTIVATION_FUNCTION)
        else {
            return None;
        };
        let rank = from.x.iter().chain(from.y.iter()).map(Fact::rank).max()?;
        Some(Self { axis: from_front(option!(from, ConcatenationOptions::VT_AXIS), rank)? })
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (3, "2.3.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let (mut map, mut start) = (AxisMap::new(x, &y[0]), Dim::Fixed(0));
        for slot in 0..x.len() {
            let reach = start.fixed().map_or(Reach::All, |start| Reach::Offset(-start));
            map = map.each(slot, |axis| if axis == self.axis { reach } else { Reach::Same });
            start = start + x[slot].dims()[self.axis];
        }
        vec![map]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// Joins along a new axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pack {
    pub axis: usize,
}

operands!(Pack { PARTS: Data as Repeated });

impl Operator for Pack {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let mut shape = common_shape(x, None)?;
        shape.insert(resolve_axis(self.axis as i64, shape.len() + 1)?, Dim::Fixed(x.len() as i64));
        rearranged(self, x, shape)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        Concat { axis: self.axis }.eval(x, run)
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match x[Self::PARTS].dtype {
            U32 => (4, "2.13.0"),
            I16 => (3, "2.3.0"),
            I8 => (2, "1.14.0"),
            _ => (1, "1.11.0"),
        };
        let (values_count, axis) = (x.len() as i32, self.axis as i32);
        Encoding::builtin(
            B::PACK,
            version,
            options!(PackOptions PackOptionsArgs { values_count, axis }),
        )
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::PACK)?;
        counted(option!(from, PackOptions::VT_VALUES_COUNT), from.x)?;
        let rank = from.x.iter().map(Fact::rank).max()?.map(|rank| rank + 1);
        Some(Self { axis: from_front(option!(from, PackOptions::VT_AXIS), rank)? })
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (3, "2.3.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let rank = y[0].dims().len() - 1;
        let join = |map: AxisMap, slot| {
            map.same(slot, 0..self.axis, 0).same(slot, self.axis..rank, self.axis + 1)
        };
        vec![(0..x.len()).fold(AxisMap::new(x, &y[0]), join)]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// The shape that all `parts` have, on every axis but `except`.
fn common_shape(parts: Operands<Fact>, except: Option<usize>) -> Result<Shape> {
    let Some(leader) = parts.get(0) else { bail!(InvalidModel, "there is nothing to join") };
    parts.iter().try_fold(leader.dims().to_vec(), |shape, part| {
        let pairs = shape.iter().zip(part.dims()).enumerate();
        let met = pairs.map(|(axis, (a, b))| a.meet(*b).or((Some(axis) == except).then_some(*a)));
        let met = met.collect::<Option<Shape>>().filter(|_| part.rank() == leader.rank());
        met.ok_or_else(|| error!(InvalidModel, "cannot join {leader} and {part}"))
    })
}

/// One result for each index of an axis, without that axis.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unpack {
    pub axis: usize,
    pub count: usize,
}

operands!(Unpack { INPUT: Data });

impl Operator for Unpack {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let (&Self { axis, count }, [input]) = (self, x.first());
        let fits = input.axis(axis)?.may_equal(Dim::Fixed(count as i64));
        ensure!(fits, InvalidModel, "axis {axis} of {input} is not of size {count}");
        let mut shape = input.dims().to_vec();
        shape.remove(axis);
        Ok(vec![Fact::new(input.dtype, shape); count])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let pieces = pieces(&x[Self::INPUT], self.axis, vec![1; self.count])?;
        pieces.iter().map(|piece| piece.reshape(&run.shape()?)).collect()
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match x[Self::INPUT].dtype {
            I16 => (4, "2.3.0"),
            Bool => (3, "2.2.0"),
            I8 | U8 => (2, "1.14.0"),
            _ => (1, "1.11.0"),
        };
        let (num, axis) = (self.count as i32, self.axis as i32);
        Encoding::builtin(
            B::UNPACK,
            version,
            options!(UnpackOptions UnpackOptionsArgs { num, axis }),
        )
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::UNPACK)?;
        let axis =
            from_front(option!(from, UnpackOptions::VT_AXIS), from.x.get(Self::INPUT)?.rank())?;
        Some(Self { axis, count: counted(option!(from, UnpackOptions::VT_NUM), from.y)? })
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (4, "2.3.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let others = (0..x[Self::INPUT].dims().len()).filter(|&axis| axis != self.axis);
        let piece = |(index, piece)| {
            AxisMap::new(x, piece).same(Self::INPUT, others.clone(), 0).with(
                Self::INPUT,
                self.axis,
                Link::At(index),
            )
        };
        (0..).zip(y).map(piece).collect()
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// Cuts into equal pieces.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Split {
    pub count: usize,
}

operands!(Split { AXIS: Sizes, INPUT: Data });

impl Operator for Split {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let ([axis, input], count) = (x.first(), self.count as i64);
        let axis = constant_axis(input, axis)?;
        let whole = input.dims()[axis];
        let even = count > 0 && whole.fixed().is_none_or(|size| size % count == 0);
        ensure!(even, InvalidModel, "cannot split {whole} into {count} equal parts");
        let size = whole.fixed().map_or_else(Dim::new_symbol, |size| Dim::Fixed(size / count));
        Ok(vec![resized(input, axis, size); self.count])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        split(&x[Self::INPUT], &x[Self::AXIS], run)
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match x[Self::INPUT].dtype {
            I16 => (4, "2.3.0"),
            I32 => (3, "1.14.0"),
            I8 => (2, "1.14.0"),
            _ => FIRST_RELEASE,
        };
        let options = options!(SplitOptions SplitOptionsArgs { num_splits: self.count as i32 });
        Encoding::builtin(B::SPLIT, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::SPLIT)?;
        Some(Self { count: counted(option!(from, SplitOptions::VT_NUM_SPLITS), from.y)? })
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (4, "2.3.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        split_axes(x, y, Self::INPUT, &x[Self::AXIS])
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// Cuts into pieces of given sizes. One may be -1, for what the others leave.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SplitV {
    pub count: usize,
}

operands!(SplitV { INPUT: Data, SIZES: Sizes, AXIS: Sizes });

impl Operator for SplitV {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, sizes, axis] = x.first();
        let axis = constant_axis(input, axis)?;
        let pieces = match sizes.ints() {
            Some(sizes) => piece_sizes(input.dims()[axis], &sizes)?,
            None => {
                let open = |size: Dim| if size.is(-1) { Dim::Unknown } else { size };
                sizes
                    .elements()
                    .unwrap_or(vec![Dim::Unknown; self.count])
                    .into_iter()
                    .map(open)
                    .collect()
            }
        };
        ensure!(pieces.len() == self.count, InvalidModel, "there must be {} sizes", self.count);
        Ok(pieces.into_iter().map(|size| resized(input, axis, size)).collect())
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        split(&x[Self::INPUT], &x[Self::AXIS], run)
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = if x[Self::INPUT].dtype == I8 { (2, "2.3.0") } else { (1, "1.13.1") };
        let options = options!(SplitVOptions SplitVOptionsArgs { num_splits: self.count as i32 });
        Encoding::builtin(B::SPLIT_V, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::SPLIT_V)?;
        Some(Self { count: counted(option!(from, SplitVOptions::VT_NUM_SPLITS), from.y)? })
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "2.3.0"), (2, "2.3.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        split_axes(x, y, Self::INPUT, &x[Self::AXIS])
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// The number of `values`, if an option agrees with it.
fn counted(option: i32, values: Operands<Fact>) -> Option<usize> {
    usize::try_from(option).ok().filter(|&count| count == values.len())
}

/// The sizes of the pieces of an axis. One of the `sizes` may be -1, for what the others leave.
pub fn piece_sizes(whole: Dim, sizes: &[i64]) -> Result<Vec<Dim>> {
    let given = sizes.iter().fold(0i64, |sum, &size| sum.saturating_add(size.max(0)));
    let rest = whole.map(|whole| whole - given);
    let fits = match sizes.iter().filter(|&&size| size < 0).collect::<Vec<_>>()[..] {
        [] => !sizes.is_empty() && rest.may_equal(Dim::Fixed(0)),
        [-1] => rest.fixed().is_none_or(|rest| rest >= 0),
        _ => false,
    };
    ensure!(fits, InvalidModel, "cannot split {whole} into {}", Dims(&shape_of(sizes)));
    Ok(sizes.iter().map(|&size| if size < 0 { rest } else { Dim::Fixed(size) }).collect())
}

fn constant_axis(x: &Fact, axis: &Fact) -> Result<usize> {
    single_axis(x, axis)?.ok_or_else(|| error!(UnsupportedUse, "the axis must be a constant"))
}

fn resized(x: &Fact, axis: usize, size: Dim) -> Fact {
    let mut shape = x.dims().to_vec();
    shape[axis] = size;
    Fact::new(x.dtype, shape)
}

fn split(x: &Tensor, axis: &Tensor, run: &Run) -> Result<Vec<Tensor>> {
    let axis = resolve_axis(axis.ints()?[0], x.shape().len())?;
    pieces(x, axis, run.results.iter().filter_map(|piece| piece.dims()[axis].fixed()).collect())
}

fn pieces(x: &Tensor, axis: usize, sizes: Vec<i64>) -> Result<Vec<Tensor>> {
    let mut end = 0;
    let piece = |count| {
        end += count;
        x.slice_axis(axis, Stride { start: end - count, count, step: 1 })
    };
    sizes.into_iter().map(piece).collect()
}

fn split_axes(x: Operands<Fact>, y: &[Fact], input: usize, axis: &Fact) -> Vec<AxisMap> {
    let Ok(axis) = constant_axis(&x[input], axis) else { return AxisMap::global(x, y) };
    let mut start = Dim::Fixed(0);
    let piece = |piece: &Fact| {
        let reach = start.fixed().map_or(Reach::All, Reach::Offset);
        start = start + piece.dims()[axis];
        AxisMap::along(x, piece, input, axis, reach)
    };
    y.iter().map(piece).collect()
}
