//! Ops that move blocks of an image into the batch or the channels, and back.

use super::strided::{Bound, Cut};
use crate::diagnostic::{Printable, Result, bail, ensure};
use crate::ir::op::Binary;
use crate::ir::{Builder, DType, Dim, Fact, Op, Shape, Value, element_count, shape_of};
use crate::limits::MAX_DIM;
use crate::ops::{Args, Entry, op};

const NOT_EMPTY: &str = "For an empty input, XNNPACK gives an empty result of the wrong shape.";

pub const ENTRIES: &[Entry] = &[
    op("SpaceToBatchND", |b, args| {
        let [x, block, paddings] = args.operands()?;
        b.space_to_batch(x, &b.const_ints(block, "the block shape")?, paddings)
    }),
    op("BatchToSpaceND", |b, args| {
        let [x, block, crops] = args.operands()?;
        b.batch_to_space(x, &b.const_ints(block, "the block shape")?, crops)
    }),
    op("SpaceToBatch", |b, args| {
        let [x, paddings] = args.operands()?;
        b.space_to_batch(x, &[args.attrs.get("block_size")?; 2], paddings)
    }),
    op("BatchToSpace", |b, args| {
        let [x, crops] = args.operands()?;
        b.batch_to_space(x, &[args.attrs.get("block_size")?; 2], crops)
    }),
    op("SpaceToDepth", |b, args| {
        channels_last(b, args, |b, x, block| {
            let [batch, height, width, depth] = b.shape_of_rank(x, "the input")?;
            let depth = depth * Dim::Fixed(block * block);
            let shape = [batch, divided(height, block)?, divided(width, block)?, depth];
            b.push_moving(Op::SpaceToDepth { block }, &[x], Fact::new(b.dtype(x), shape))
        })
    })
    .note(NOT_EMPTY),
    op("DepthToSpace", |b, args| {
        channels_last(b, args, |b, x, block| {
            let [batch, height, width, depth] = b.shape_of_rank(x, "the input")?;
            let [height, width] = [height, width].map(|size| size * Dim::Fixed(block));
            let shape = [batch, height, width, divided(depth, block * block)?];
            b.push_moving(Op::DepthToSpace { block }, &[x], Fact::new(b.dtype(x), shape))
        })
    })
    .note(NOT_EMPTY),
];

fn divided(size: Dim, divisor: i64) -> Result<Dim> {
    let exact = size.fixed().is_none_or(|size| size % divisor == 0);
    ensure!(exact, InvalidModel, "size {size} is not a multiple of {divisor}");
    Ok(if divisor == 1 { size } else { size.map(|size| size / divisor) })
}

/// The number of elements in a block.
fn block_volume(block: &[i64]) -> Result<i64> {
    let volume = element_count(&shape_of(block)).fixed();
    match volume.filter(|&volume| volume <= MAX_DIM && block.iter().all(|&size| size > 0)) {
        Some(volume) => Ok(volume),
        None => bail!(InvalidModel, "a block size is below 1 or too large"),
    }
}

fn channels_last(
    b: &mut Builder,
    args: &Args,
    lower: fn(&mut Builder, Value, i64) -> Result<Value>,
) -> Result<Value> {
    let ([x], block) = (args.operands()?, args.attrs.get("block_size")?);
    block_volume(&[block; 2])?;
    match args.attrs.get_or("data_format", "NHWC")? {
        "NHWC" => lower(b, x, block),
        "NCHW" => {
            let x = b.transpose(x, &[0, 2, 3, 1])?;
            let moved = lower(b, x, block)?;
            b.transpose(moved, &[0, 3, 1, 2])
        }
        other => bail!(UnsupportedUse, "data format {} is not supported", Printable(other)),
    }
}

impl Builder {
    /// Checks the operands that both directions share. Gives the borders of the blocked axes.
    fn block_borders(&mut self, x: Value, block: &[i64], borders: Value) -> Result<Vec<[Dim; 2]>> {
        let fits =
            block.len() < self.rank(x) && self.shape(borders) == shape_of(&[block.len() as i64, 2]);
        ensure!(fits, InvalidModel, "the block and its borders do not fit {}", self.fact(x));
        self.borders(block.len(), borders)
    }

    fn push_blocked(
        &mut self,
        op: Op,
        [x, borders]: [Value; 2],
        block: &[i64],
        shape: Shape,
    ) -> Result<Value> {
        let inputs = [x, self.int_vector(block), self.cast(borders, DType::I32)?];
        self.push_moving(op, &inputs, Fact::new(self.dtype(x), shape))
    }

    /// Whether the builtins take this case, and it would not rather be folded.
    fn has_block_kernel(&self, x: Value, block: &[i64]) -> bool {
        matches!((self.rank(x), block.len()), (3, 1) | (4, 2)) && self.tensor(x).is_none()
    }

    fn space_to_batch(&mut self, x: Value, block: &[i64], paddings: Value) -> Result<Value> {
        let (borders, mut shape) = (self.block_borders(x, block, paddings)?, self.shape(x));
        let volume = block_volume(block)?;
        shape[0] = shape[0] * Dim::Fixed(volume);
        for ((size, [before, after]), &block) in shape[1..].iter_mut().zip(borders).zip(block) {
            *size = divided(before + *size + after, block)?;
        }
        if self.has_block_kernel(x, block) {
            return self.push_blocked(Op::SpaceToBatch, [x, paddings], block, shape);
        }
        let unblocked = (shape.len() - 1 - block.len()) as i64;
        let paddings = self.pad(paddings, &[[1, unblocked], [0, 0]], None)?;
        let padded = self.pad_by(x, paddings, None)?;
        let (mut sizes, axes) = (self.sizes(padded, 0..shape.len())?, block.len());
        for (at, &block) in block.iter().enumerate().rev() {
            let count = self.with_scalar(Binary::FloorDiv, sizes[at + 1], block as f64)?;
            sizes.splice(at + 1..at + 2, [count, self.int(block)]);
        }
        let blocks = self.reshape_to_sizes(padded, &sizes)?;
        let (inner, outer) = ((1..=axes).map(|at| 2 * at), (0..axes).map(|at| 2 * at + 1));
        let order: Vec<usize> =
            inner.chain([0]).chain(outer).chain(2 * axes + 1..sizes.len()).collect();
        let moved = self.transpose(blocks, &order)?;
        self.merge_leading(moved, axes + 1)
    }

    fn batch_to_space(&mut self, x: Value, block: &[i64], crops: Value) -> Result<Value> {
        let (borders, mut shape) = (self.block_borders(x, block, crops)?, self.shape(x));
        let volume = block_volume(block)?;
        shape[0] = divided(shape[0], volume)?;
        for ((size, [before, after]), &block) in shape[1..].iter_mut().zip(borders).zip(block) {
            *size = *size * Dim::Fixed(block) + (before + after).map(|cropped| -cropped);
        }
        if self.has_block_kernel(x, block) {
            return self.push_blocked(Op::BatchToSpace, [x, crops], block, shape);
        }
        let (mut sizes, axes) = (self.sizes(x, 0..shape.len())?, block.len());
        sizes[0] = self.with_scalar(Binary::FloorDiv, sizes[0], volume as f64)?;
        sizes.splice(0..0, block.iter().map(|&size| self.int(size)).collect::<Vec<_>>());
        let blocks = self.reshape_to_sizes(x, &sizes)?;
        let (pairs, rest) =
            ((0..axes).flat_map(|at| [axes + 1 + at, at]), 2 * axes + 1..sizes.len());
        let order: Vec<usize> = [axes].into_iter().chain(pairs).chain(rest.clone()).collect();
        let moved = self.transpose(blocks, &order)?;
        let pairs = (0..axes).map(|at| 2 * at + 1..2 * at + 3);
        let groups: Vec<_> =
            Some(0..1).into_iter().chain(pairs).chain(rest.map(|a| a..a + 1)).collect();
        let merged = self.merge_axes(moved, &groups)?;
        self.crop_borders(merged, crops)
    }

    /// Takes the borders `crops` off the axes that follow the batch.
    fn crop_borders(&mut self, x: Value, crops: Value) -> Result<Value> {
        let (crops, mut cuts) = (self.int32_vector(crops)?, vec![Cut::WHOLE; self.rank(x)]);
        for (at, &[before, after]) in self.size_list(crops)?.as_chunks().0.iter().enumerate() {
            let size = self.dim(x, at + 1)?;
            let end = self.sub(size, after)?;
            let [start, end] = [before, end].map(|bound| Some(self.bound(bound)));
            cuts[at + 1] = Cut::Span { start, end, step: Bound::Constant(1) };
        }
        self.cut(x, cuts)
    }
}
