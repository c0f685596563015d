//! Shapes, and operators that keep all elements but change their places.

use super::broadcast::volume;
use crate::ir::DType::{Bool, I8, I16, I32, I64};
use crate::ir::operators::{broadcast_shape, single_axis};
use crate::ir::tensor::Stride;
use crate::ir::{
    Bits, Constants, Dim, Dims, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers, Known,
    Operands, Operator, Role, Run, Scaling, Shape, Tensor, element_count, fixed_dims, from_front,
    operands, option, options, resolve_axis, tensor_type, vector,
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
}

/// One size may be -1, for what the others leave.
/// Without a shape, the result is a scalar.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reshape;

operands!(Reshape { INPUT: Data, SHAPE: Sizes as Optional });

impl Operator for Reshape {
    const EFFECT: Effect = Effect::VIEW;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input] = x.first();
        let Some(mut target) = x.get(Self::SHAPE).map_or(Some(Vec::new()), Fact::elements) else {
            return Ok(vec![Fact::unranked(input.dtype)]);
        };
        open_stretched_size(&mut target)?;
        if input.shape.is_some() {
            fill_open_size(input, &mut target)?;
        }
        rearranged(self, x, target)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input] = x.first();
        let mut shape = x.get(Self::SHAPE).map_or(Ok(Vec::new()), Tensor::ints)?;
        if !shape.contains(&0) {
            return Ok(vec![input.reshape(&run.shape()?)?]);
        }
        // Beside a size of 0, the open size is what the other sizes leave.
        let count = |sizes: &[i64]| {
            sizes.iter().filter(|&&n| n > 0).fold(1, |all: i64, &n| all.saturating_mul(n))
        };
        let open = count(input.shape()) / count(&shape);
        shape.iter_mut().filter(|size| **size == -1).for_each(|size| *size = open);
        Ok(vec![input.reshape(&shape)?])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::RESHAPE, FIRST_RELEASE, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::RESHAPE)?;
        // The kernel reads the option only if the operand is no int32 vector.
        let listed = vector!(from, ReshapeOptions::VT_NEW_SHAPE, 4);
        let fits = from.x.get(Self::SHAPE).map_or(listed.is_empty(), |shape| {
            shape.dtype == I32 && shape.rank().is_none_or(|rank| rank == 1)
        });
        fits.then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since(FIRST_RELEASE, FIRST_RELEASE)
    }
}

/// Makes a size of -1 unknown.
pub fn open_stretched_size(target: &mut [Dim]) -> Result<()> {
    let stretched = target.iter().filter(|dim| dim.is(-1)).count();
    ensure!(stretched <= 1, InvalidModel, "shape {} has several sizes of -1", Dims(target));
    target.iter_mut().filter(|dim| dim.is(-1)).for_each(|dim| *dim = Dim::Unknown);
    Ok(())
}

/// Fills in the one size of `target` that is least known, and checks the number of elements.
pub fn fill_open_size(x: &Fact, target: &mut [Dim]) -> Result<()> {
    let source = x.dims();
    let free: Vec<usize> = (0..target.len()).filter(|&a| target[a].fixed().is_none()).collect();
    let open = free.iter().find(|&&axis| !source.contains(&target[axis]));
    if let Some(&open) = open {
        let size = remaining_size(source, target, open);
        target[open] = size.meet(target[open]).unwrap_or(size);
    }
    let fits = match (element_count(source), element_count(target)) {
        (Dim::Fixed(before), Dim::Fixed(after)) => before == after,
        // A single free size would be fixed by now, if any fitted.
        (Dim::Fixed(1..), _) => free.len() > 1,
        _ => true,
    };
    if !fits || target.iter().any(|dim| dim.fixed().is_some_and(|size| size < 0)) {
        bail!(InvalidModel, "cannot reshape {x} to {}", Dims(target));
    }
    Ok(())
}

/// The size that axis `open` of `target` must have to hold the elements of `source`.
fn remaining_size(source: &[Dim], target: &[Dim], open: usize) -> Dim {
    let (mut symbols, sizes): (Vec<Dim>, Vec<Dim>) =
        source.iter().partition(|dim| dim.fixed().is_none());
    let mut divisor = 1i64;
    for (_, dim) in target.iter().enumerate().filter(|&(axis, _)| axis != open) {
        match (dim.fixed(), symbols.iter().position(|symbol| symbol == dim)) {
            (Some(size @ 1..), _) => divisor = divisor.saturating_mul(size),
            (None, Some(at)) => drop(symbols.swap_remove(at)),
            _ => return Dim::Unknown,
        }
    }
    match element_count(&sizes) {
        Dim::Fixed(count) if count % divisor == 0 => {
            element_count(&symbols) * Dim::Fixed(count / divisor)
        }
        _ => Dim::Unknown,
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
        let mut ranges =
            Vec::from_iter(shape.iter().map(|&count| Stride { start: 0, count, step: 1 }));
        ranges[axis] = Stride { start: shape[axis] - 1, count: shape[axis], step: -1 };
        Ok(vec![input.slice(&ranges)?])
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
}
