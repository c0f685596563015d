//! Operators that pick elements by index. An index outside its axis is an error.

use super::broadcast::volume;
use super::cast::has_channel_scales;
use super::layout::rearranged;
use super::matmul::{BLOCKS_RELEASE, is_in_blocks};
use crate::ir::DType::{Bool, I8, I16};
use crate::ir::operators::Dequantize;
use crate::ir::{
    AxisMap, Constants, DType, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator,
    Run, Scaling, Tensor, Work, from_front, may_equal, operands, option, options,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::BuiltinOperator as B;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gather {
    pub axis: usize,
    pub batch_dims: usize,
}

operands!(Gather { INPUT: Data, INDICES: Index });

impl Operator for Gather {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let (&Self { axis, batch_dims }, [input, indices]) = (self, x.first());
        let (size, source, picks) = (input.axis(axis)?, input.dims(), indices.dims());
        let fits = batch_dims <= axis.min(picks.len())
            && may_equal(&source[..batch_dims], &picks[..batch_dims]);
        ensure!(
            fits,
            InvalidModel,
            "{input} and {indices} do not share {batch_dims} axes before axis {axis}"
        );
        check_indices(&indices.ints().unwrap_or_default(), size)?;
        rearranged(self, x, [&source[..axis], &picks[batch_dims..], &source[axis + 1..]].concat())
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input, indices] = x.first();
        Ok(vec![gathered(input, &indices.ints()?, self.axis, self.batch_dims, &run.shape()?)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match x[Self::INPUT].dtype {
            _ if self.batch_dims > 0 => (5, "2.5.0"),
            I16 => (4, "2.4.0"),
            Bool => (3, "1.15.0"),
            I8 => (2, "1.14.0"),
            _ => (1, "1.6.0"),
        };
        let (axis, batch_dims) = (self.axis as i32, self.batch_dims as i32);
        Encoding::builtin(
            B::GATHER,
            version,
            options!(GatherOptions GatherOptionsArgs { axis, batch_dims }),
        )
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::GATHER)?;
        let (input, indices) = (from.x.get(Self::INPUT)?, from.x.get(Self::INDICES)?);
        Some(Self {
            axis: from_front(option!(from, GatherOptions::VT_AXIS), input.rank())?,
            batch_dims: from_front(option!(from, GatherOptions::VT_BATCH_DIMS), indices.rank())?,
        })
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (4, "2.4.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let (&Self { axis, batch_dims }, [input, indices]) = (self, x.first());
        let (rank, picks) = (input.dims().len(), indices.dims().len());
        let map = AxisMap::new(x, &y[0]).same(Self::INDICES, 0..batch_dims, 0).same(
            Self::INDICES,
            batch_dims..picks,
            axis,
        );
        vec![map.same(Self::INPUT, 0..axis, 0).same(
            Self::INPUT,
            axis + 1..rank,
            axis + picks - batch_dims,
        )]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

impl Gather {
    /// Picks along the first axis.
    pub const ROWS: Self = Self { axis: 0, batch_dims: 0 };
}

/// The last axis of the indices holds coordinates on the first axes of the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GatherNd;

operands!(GatherNd { INPUT: Data, INDICES: Index });

impl Operator for GatherNd {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input, indices] = x.first();
        let (depth, picks) = (index_depth(indices, input.dims().len())?, indices.dims());
        ensure!(depth > 0, InvalidModel, "indices {indices} hold no coordinates");
        Ok(vec![Fact::new(
            input.dtype,
            [&picks[..picks.len() - 1], &input.dims()[depth..]].concat(),
        )])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input, indices] = x.first();
        let (starts, width) = block_starts(indices, input.shape())?;
        Ok(vec![input.take_rows(&run.shape()?, width, starts.into_iter())?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match x[Self::INPUT].dtype {
            Bool => (5, "2.16.0"),
            I16 => (3, "2.5.0"),
            DType::String => (2, "2.3.0"),
            _ => (1, "1.14.0"),
        };
        Encoding::builtin(B::GATHER_ND, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::GATHER_ND).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((1, "1.14.0"), (3, "2.5.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let [rank, picks] = x.first().map(|operand| operand.dims().len());
        let block = y[0].dims().len() + 1 - picks;
        vec![AxisMap::new(x, &y[0]).same(Self::INDICES, 0..picks - 1, 0).same(
            Self::INPUT,
            rank - block..rank,
            picks - 1,
        )]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EmbeddingLookup;

operands!(EmbeddingLookup { IDS: Index, TABLE: Weights(0) });

impl Operator for EmbeddingLookup {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [ids, table] = x.first();
        let ([count], _) = (ids.of_rank("the ids")?, table.axis(1)?);
        Ok(vec![Fact::new(table.computed_type(), [&[count], &table.dims()[1..]].concat())])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([ids, table], shape) = (x.first(), run.shape()?);
        let table = run.prepared(Self::TABLE, table, || match table.scales() {
            Some(_) => Constants::apply(Dequantize, &[table]),
            None => table.load(),
        })?;
        Ok(vec![gathered(&table, &ids.ints()?, 0, 0, &shape)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = match &x[Self::TABLE] {
            table if is_in_blocks(table) => (5, BLOCKS_RELEASE),
            table if has_channel_scales(table) => (4, "2.18.0"),
            _ => (1, "1.13.0"),
        };
        Encoding::builtin(B::EMBEDDING_LOOKUP, version, None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::EMBEDDING_LOOKUP).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![AxisMap::new(x, &y[0]).same(Self::IDS, [0], 0).same(
            Self::TABLE,
            1..y[0].dims().len(),
            1,
        )]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// How many axes of a tensor of this rank the last axis of `indices` addresses.
pub fn index_depth(indices: &Fact, rank: usize) -> Result<usize> {
    match indices.dims().last().map(|depth| depth.fixed()) {
        Some(Some(depth)) if depth as usize <= rank => Ok(depth as usize),
        Some(None) => bail!(UnsupportedUse, "the last axis of indices {indices} must be fixed"),
        _ => bail!(InvalidModel, "indices {indices} do not fit a tensor of rank {rank}"),
    }
}

/// Where each block starts that `indices` address in a tensor of this shape, and a block's length.
pub(super) fn block_starts(indices: &Tensor, shape: &[i64]) -> Result<(Vec<usize>, usize)> {
    let (outer, depth) = indices.shape().split_at(indices.shape().len() - 1);
    let (addressed, block) = shape.split_at(depth[0] as usize);
    let indices = indices.ints()?;
    let start = |number: usize| {
        let mut coordinates = indices[number * addressed.len()..].iter().zip(addressed);
        let row = coordinates.try_fold(0, |row, (&index, &size)| {
            check_indices(&[index], Dim::Fixed(size)).map(|()| row * size + index)
        });
        Ok(row? as usize * volume(block))
    };
    Ok(((0..volume(outer)).map(start).collect::<Result<_>>()?, volume(block)))
}

fn check_indices(indices: &[i64], size: Dim) -> Result<()> {
    for index in indices {
        let exists = (0..size.fixed().unwrap_or(i64::MAX)).contains(index);
        ensure!(exists, InvalidModel, "index {index} is outside an axis of size {size}");
    }
    Ok(())
}

pub(super) fn gathered(
    x: &Tensor,
    indices: &[i64],
    axis: usize,
    batch_dims: usize,
    shape: &[i64],
) -> Result<Tensor> {
    if volume(shape) == 0 {
        return Tensor::zeros(x.dtype(), shape);
    }
    let source = x.shape();
    check_indices(indices, Dim::Fixed(source[axis]))?;
    let (size, inner) = (source[axis] as usize, volume(&source[axis + 1..]));
    let (per_batch, rows) =
        (indices.len() / volume(&source[..batch_dims]), volume(&source[batch_dims..axis]));
    let starts = (0..volume(&source[..axis])).flat_map(|row| {
        let indices = &indices[row / rows * per_batch..][..per_batch];
        indices.iter().map(move |&index| (row * size + index as usize) * inner)
    });
    x.take_rows(shape, inner, starts)
}
