//! Shapes, and operators that keep all elements but change their places.

use super::broadcast::volume;
use crate::ir::DType::{Bool, I8, I16, I32, I64};
use crate::ir::operators::{broadcast_shape, single_axis};
use crate::ir::tensor::Stride;
use crate::ir::{
    AxisMap, Bits, Constants, Dim, Effect, Encoded, Encoding, Fact, Integers, Known, Operands,
    Operator, Reach, Role, Run, Scaling, Shape, Sliding, Tensor, Work, element_count, fixed_dims,
    from_front, operands, option, options, resolve_axis, tensor_type,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::limits::MAX_RANK;
use crate::support::schema::BuiltinOperator as B;

/// The one result of an operator that moves its data, with any sizes among its elements.
pub(super) fn rearranged<T: Operator>(
    op: &T,
    x: Operands<Fact>,
    shape: Shape,
) -> Result<Vec<Fact>> {
    let is_data = |slot: usize| T::OPERANDS[slot.min(T::OPERANDS.len() - 1)].role == Role::Data;
    let data = || (0..x.len()).filter(|&slot| is_data(slot)).map(|slot| &x[slot]);
    let Some(first) = data().next() else { bail!(InvalidModel, "there is nothing to join") };
    let mut result = Fact::new(first.dtype, shape);
    let small = element_count(result.dims()).fixed().is_some_and(|n| n <= 2 * MAX_RANK as i64);
    if !small || !first.dtype.is_index() || data().all(|fact| fact.tensor().is_some()) {
        return Ok(vec![result]);
    }
    // The operator itself says where each element goes, given their places in one pool.
    let mut pool = Vec::new();
    let stand_in = |slot: usize| {
        let (fact, start) = (&x[slot], pool.len() as i64);
        if !is_data(slot) {
            return fact.tensor().cloned();
        }
        pool.extend(fact.elements()?);
        Tensor::from_ints(I64, &fixed_dims(fact.dims())?, start..pool.len() as i64).ok()
    };
    if let Some(inputs) = (0..x.len()).map(stand_in).collect::<Option<Vec<_>>>() {
        let places = Constants::apply(op.clone(), &Vec::from_iter(&inputs))?.ints()?;
        result.known = Known::Dims(places.into_iter().map(|at| pool[at as usize]).collect());
    }
    Ok(vec![result])
}

/// The sizes of a tensor, as int32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShapeOf;

operands!(ShapeOf { INPUT: Data });

impl Operator for ShapeOf {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        Ok(vec![match &x[Self::INPUT].shape {
            Some(shape) => sizes_vector(shape),
            None => Fact::new(I32, [Dim::Unknown]),
        }])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        run.ints(x[Self::INPUT].shape().iter().copied())
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options = options!(ShapeOptions ShapeOptionsArgs { out_type: tensor_type(I32)? });
        Encoding::builtin(B::SHAPE, (1, "1.10.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::SHAPE)?;
        let dtype: crate::ir::DType = option!(from, ShapeOptions::VT_OUT_TYPE);
        (dtype == I32).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::CARRIED
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        AxisMap::global(x, y)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// An int32 vector that holds these sizes.
pub fn sizes_vector(sizes: &[Dim]) -> Fact {
    Fact { known: Known::Dims(sizes.to_vec()), ..Fact::new(I32, [Dim::Fixed(sizes.len() as i64)]) }
}

/// The shape that two shapes broadcast to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BroadcastArgs;

operands!(BroadcastArgs { FIRST: Index, SECOND: Index });

impl Operator for BroadcastArgs {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [first, second] = x.first().map(|shape| shape.vector_elements("each shape"));
        Ok(vec![sizes_vector(&broadcast_shape([&first?[..], &second?[..]])?)])
    }

    fn eval(&self, _: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        run.ints(run.results[0].elements().as_deref().and_then(fixed_dims).unwrap_or_default())
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::BROADCAST_ARGS, (1, "2.6.0"), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::BROADCAST_ARGS).then_some(Self)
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
pub struct Transpose;

operands!(Transpose { INPUT: Data, ORDER: Sizes });

impl Operator for Transpose {
    const EFFECT: Effect = Effect::VIEW;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, order] = x.first();
        let (source, rank) = (input.dims(), input.dims().len());
        let order = order.per_axis(input, "the permutation")?;
        let Some(order) = fixed_dims(&order) else {
            return rearranged(self, x, vec![Dim::Unknown; rank]);
        };
        let complete = (0..rank as i64).all(|axis| order.contains(&axis));
        ensure!(complete, InvalidModel, "the permutation does not fit {input}");
        rearranged(self, x, order.iter().map(|&axis| source[axis as usize]).collect())
    }

    fn eval(&self, x: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        let [input, order] = x.first();
        Ok(vec![
            input
                .transpose(&Vec::from_iter(order.ints()?.into_iter().map(|axis| axis as usize)))?,
        ])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let [input] = x.first();
        let version = match (input.dtype, input.dims().len()) {
            (_, 7..) => (8, "2.22.0"),
            (_, 6) => (6, "2.12.0"),
            (I16, _) => (5, "2.4.0"),
            (_, 5) => (4, "2.3.0"),
            (Bool, _) => (3, "1.15.0"),
            (I8, _) => (2, "1.14.0"),
            _ => (1, "1.6.0"),
        };
        Encoding::builtin(B::TRANSPOSE, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::TRANSPOSE).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (5, "2.4.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let order = x[Self::ORDER].ints().unwrap_or_default();
        vec![AxisMap::new(x, &y[0]).same(
            Self::INPUT,
            order.into_iter().map(|axis| axis as usize),
            0,
        )]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// Along one axis, which is all that older runtimes take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reverse;

operands!(Reverse { INPUT: Data, AXIS: Index });

impl Operator for Reverse {
    const EFFECT: Effect = Effect::VIEW;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, axis] = x.first();
        single_axis(input, axis)?;
        rearranged(self, x, input.dims().to_vec())
    }

    fn eval(&self, x: Operands<Tensor>, _: &mut Run) -> Result<Vec<Tensor>> {
        let [input, axis] = x.first();
        let (shape, axis) = (input.shape(), resolve_axis(axis.ints()?[0], input.shape().len())?);
        let backwards = Stride { start: shape[axis] - 1, count: shape[axis], step: -1 };
        Ok(vec![input.slice_axis(axis, backwards)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match x[Self::INPUT].dtype {
            I8 => (3, "2.5.0"),
            Bool => (2, "2.2.0"),
            _ => (1, "1.14.0"),
        };
        Encoding::builtin(B::REVERSE_V2, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::REVERSE_V2).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((3, "2.5.0"), (3, "2.5.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let Ok(Some(axis)) = single_axis(&x[Self::INPUT], &x[Self::AXIS]) else {
            return AxisMap::global(x, y);
        };
        let backwards = |size: i64| {
            Reach::Window(Sliding {
                size: 1,
                stride: -1,
                dilation: 1,
                padding: Some([1 - size, 0]),
            })
        };
        vec![AxisMap::along(
            x,
            &y[0],
            Self::INPUT,
            axis,
            y[0].dims()[axis].fixed().map_or(Reach::All, backwards),
        )]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// Reverses the first elements of each sequence of a batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReverseSequence {
    pub seq_dim: usize,
    pub batch_dim: usize,
}

operands!(ReverseSequence { INPUT: Data, LENGTHS: Index });

impl Operator for ReverseSequence {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, lengths] = x.first();
        let ([count], _) = (lengths.of_rank("the lengths")?, input.axis(self.seq_dim)?);
        let fits = self.seq_dim != self.batch_dim && count.may_equal(input.axis(self.batch_dim)?);
        ensure!(fits, InvalidModel, "the axes and the lengths do not fit {input}");
        Ok(vec![input.without_value()])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input, lengths] = x.first();
        let (shape, lengths) = (input.shape(), lengths.ints()?);
        let fit = lengths.iter().all(|length| (0..=shape[self.seq_dim]).contains(length));
        ensure!(fit, InvalidModel, "a length does not fit {input:?}");
        let step = |axis: usize| volume(&shape[axis + 1..]);
        let index = |at: usize, axis: usize| at / step(axis) % shape[axis] as usize;
        run.taken(
            input,
            (0..volume(shape)).map(|at| {
                let (time, length) =
                    (index(at, self.seq_dim), lengths[index(at, self.batch_dim)] as usize);
                if time < length {
                    at + (length - 1 - time) * step(self.seq_dim) - time * step(self.seq_dim)
                } else {
                    at
                }
            }),
        )
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let options = options!(ReverseSequenceOptions ReverseSequenceOptionsArgs {
            seq_dim: self.seq_dim as i32,
            batch_dim: self.batch_dim as i32,
        });
        Encoding::builtin(B::REVERSE_SEQUENCE, (1, "1.14.0"), options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::REVERSE_SEQUENCE)?;
        Some(Self {
            seq_dim: from_front(option!(from, ReverseSequenceOptions::VT_SEQ_DIM), None)?,
            batch_dim: from_front(option!(from, ReverseSequenceOptions::VT_BATCH_DIM), None)?,
        })
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.only(Bits::Sixteen, (1, "1.14.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![AxisMap::along(x, &y[0], Self::INPUT, self.seq_dim, Reach::All).same(
            Self::LENGTHS,
            [0],
            self.batch_dim,
        )]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}
