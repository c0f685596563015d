//! Operators that make a large tensor from a small one.

use super::broadcast::volume;
use super::layout::rearranged;
use crate::ir::DType::{Bool, I8, I16, I64};
use crate::ir::{
    AxisMap, Bits, DType, Dim, Dims, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator,
    Reach, Run, Scaling, Shape, Tensor, Work, from_front, operands, option, options, resolve_axis,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::BuiltinOperator as B;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fill;

operands!(Fill { SHAPE: Sizes, ELEMENT: Data });

impl Operator for Fill {
    const EFFECT: Effect = Effect::VIEW;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [shape, element] = x.first();
        element.of_rank::<0>("the element")?;
        rearranged(self, x, shape.vector_elements("the shape")?)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        Ok(vec![x[Self::ELEMENT].broadcast(&run.shape()?)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match x[Self::ELEMENT].dtype {
            I8 | I16 => (3, "2.5.0"),
            Bool | DType::String => (2, "2.3.0"),
            _ => (1, "1.13.0"),
        };
        Encoding::builtin(B::FILL, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::FILL).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((3, "2.5.0"), (3, "2.5.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::global(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BroadcastTo;

operands!(BroadcastTo { INPUT: Data, SHAPE: Sizes });

impl Operator for BroadcastTo {
    const EFFECT: Effect = Effect::VIEW;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, shape] = x.first();
        rearranged(self, x, broadcast_target(input, shape)?)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        Ok(vec![x[Self::INPUT].broadcast(&run.shape()?)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        // No runtime ever registered version 1.
        let number = if matches!(x[Self::INPUT].dtype, I8 | I16) { 3 } else { 2 };
        Encoding::builtin(B::BROADCAST_TO, (number, "2.5.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::BROADCAST_TO).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((3, "2.5.0"), (3, "2.5.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![AxisMap::new(x, &y[0]).broadcast(Self::INPUT, x[Self::INPUT].dims(), y[0].dims())]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// The shape of `x` once it is broadcast to the sizes in the vector `shape`.
pub fn broadcast_target(x: &Fact, shape: &Fact) -> Result<Shape> {
    let mut target = shape.vector_elements("the shape")?;
    let mut fits = x.dims().len() <= target.len();
    for (from, to) in x.dims().iter().rev().zip(target.iter_mut().rev()) {
        if from.fixed().is_some_and(|size| size != 1) {
            fits &= from.may_equal(*to);
            *to = if fits { *from } else { *to };
        }
    }
    ensure!(fits, InvalidModel, "cannot broadcast {x} to {}", Dims(&target));
    Ok(target)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile;

operands!(Tile { INPUT: Data, MULTIPLES: Sizes });

impl Operator for Tile {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, multiples] = x.first();
        let counts = multiples.per_axis(input, "the multiples")?;
        let negative = counts.iter().any(|count| count.fixed().is_some_and(|count| count < 0));
        ensure!(!negative, InvalidModel, "the multiples {} include a negative one", Dims(&counts));
        rearranged(
            self,
            x,
            input.dims().iter().zip(&counts).map(|(&size, &count)| size * count).collect(),
        )
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let mut tiled = x[Self::INPUT].clone();
        for (axis, size) in run.shape()?.into_iter().enumerate() {
            let mut sizes = tiled.shape().to_vec();
            let (outer, inner) = (sizes[..axis].iter().product(), sizes[axis..].iter().product());
            let repeated = [outer, size / sizes[axis], inner];
            sizes[axis] = size;
            tiled = tiled.reshape(&[outer, 1, inner])?.broadcast(&repeated)?.reshape(&sizes)?;
        }
        Ok(vec![tiled])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match x[Self::INPUT].dtype {
            I8 => (3, "2.8.0"),
            DType::String => (2, "2.2.0"),
            _ => (1, "1.10.1"),
        };
        Encoding::builtin(B::TILE, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::TILE).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.only(Bits::Eight, (3, "2.8.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let is_kept = |axis: usize| x[Self::INPUT].dims()[axis] == y[0].dims()[axis];
        vec![
            AxisMap::new(x, &y[0])
                .each(Self::INPUT, |axis| if is_kept(axis) { Reach::Same } else { Reach::All }),
        ]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// RANGE: the int32 or int64 numbers from a start up to a limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CountUp;

operands!(CountUp { START: Sizes, LIMIT: Sizes, STEP: Sizes });

impl Operator for CountUp {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [start, limit, step] = x.first().map(|bound| bound.single_element("a bound"));
        let length = match (start?, limit?, step?) {
            (_, _, Dim::Fixed(0)) => bail!(InvalidModel, "the step is 0"),
            (Dim::Fixed(start), Dim::Fixed(limit), Dim::Fixed(step)) => {
                let ordered = if step > 0 { start <= limit } else { start >= limit };
                ensure!(
                    ordered,
                    InvalidModel,
                    "steps of {step} lead from {start} away from {limit}"
                );
                let length = start.abs_diff(limit).div_ceil(step.unsigned_abs());
                Dim::Fixed(length.try_into().unwrap_or(i64::MAX))
            }
            (Dim::Fixed(0), limit, Dim::Fixed(1)) => limit,
            _ => Dim::Unknown,
        };
        Ok(vec![Fact::new(x[Self::START].dtype, [length])])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let (start, step) = (x[Self::START].ints()?[0], x[Self::STEP].ints()?[0]);
        run.ints((0..run.shape()?[0]).map(|taken| start.wrapping_add(taken.wrapping_mul(step))))
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = if x[Self::START].dtype == I64 { (2, "2.14.0") } else { (1, "1.13.0") };
        Encoding::builtin(B::RANGE, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::RANGE)?;
        from.x.get(Self::START)?.dtype.is_index().then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::global(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OneHot {
    pub axis: usize,
}

operands!(OneHot { INDICES: Index, DEPTH: Sizes, ON: Data, OFF: Data });

impl Operator for OneHot {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [indices, depth, on, off] = x.first();
        on.of_rank::<0>("the value that is on")?;
        off.of_rank::<0>("the value that is off")?;
        let mut shape = indices.dims().to_vec();
        shape.insert(
            resolve_axis(self.axis as i64, shape.len() + 1)?,
            depth.single_element("the depth")?,
        );
        Ok(vec![Fact::new(on.dtype, shape)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([indices, _, on, off], shape) = (x.first(), run.shape()?);
        let (depth, inner) = (shape[self.axis], volume(&shape[self.axis + 1..]));
        let mut is_off = vec![true; volume(&shape)];
        for (at, index) in
            indices.ints()?.into_iter().enumerate().filter(|(_, index)| (0..depth).contains(index))
        {
            is_off[(at / inner * depth as usize + index as usize) * inner + at % inner] = false;
        }
        run.taken(
            &Tensor::concat(&[on.clone(), off.clone()], 0, &[2])?,
            is_off.into_iter().map(usize::from),
        )
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options = options!(OneHotOptions OneHotOptionsArgs { axis: self.axis as i32 });
        Encoding::builtin(B::ONE_HOT, (1, "1.11.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::ONE_HOT)?;
        let rank = from.x.get(Self::INDICES)?.rank().map(|rank| rank + 1);
        Some(Self { axis: from_front(option!(from, OneHotOptions::VT_AXIS), rank)? })
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.only(Bits::Eight, (1, "2.3.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let rank = x[Self::INDICES].dims().len();
        vec![AxisMap::new(x, &y[0]).same(Self::INDICES, 0..self.axis, 0).same(
            Self::INDICES,
            self.axis..rank,
            self.axis + 1,
        )]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}
