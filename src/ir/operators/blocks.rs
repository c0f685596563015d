//! Operators that move blocks of an image into the batch or the channels, and back.

use super::update::overwritten;
use crate::ir::DType::{I8, I16};
use crate::ir::operators::borders;
use crate::ir::tensor::Stride;
use crate::ir::{
    AxisMap, Bits, Dim, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers, Operands,
    Operator, Reach, Run, Scaling, Sliding, Tensor, Version, Work, element_count, operands, option,
    options, shape_of,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::limits::MAX_DIM;
use crate::support::schema::BuiltinOperator as B;

/// Pads the axes after the batch, and makes an image of each position in a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpaceToBatch;

operands!(SpaceToBatch { INPUT: Data, BLOCK: Sizes, BORDER: Sizes });

impl Operator for SpaceToBatch {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let (block, borders) = block_and_borders(x)?;
        let mut shape = x[Self::INPUT].dims().to_vec();
        shape[0] = shape[0] * known_volume(&block)?.into();
        for ((size, [before, after]), block) in shape[1..].iter_mut().zip(borders).zip(block) {
            *size = block
                .fixed()
                .map_or(Ok(Dim::Unknown), |block| divided(before + *size + after, block))?;
        }
        Ok(vec![Fact::new(x[Self::INPUT].dtype, shape)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([input, block, border], shape) = (x.first(), run.shape()?);
        let layout = Blocked::new(&block.ints()?, &shape, &border.ints()?);
        let padded =
            overwritten(&Tensor::zeros(input.dtype(), &layout.spatial)?, input, &layout.corner)?;
        Ok(vec![padded.reshape(&layout.split)?.transpose(&layout.order)?.reshape(&shape)?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::SPACE_TO_BATCH_ND, batch_version(&x[Self::INPUT]), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::SPACE_TO_BATCH_ND).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (4, "2.12.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        batch_axes(x, y, Reach::Window)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// Undoes [`SpaceToBatch`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchToSpace;

operands!(BatchToSpace { INPUT: Data, BLOCK: Sizes, BORDER: Sizes });

impl Operator for BatchToSpace {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let (block, borders) = block_and_borders(x)?;
        let mut shape = x[Self::INPUT].dims().to_vec();
        shape[0] = known_volume(&block)?.map_or(Ok(Dim::Unknown), |all| divided(shape[0], all))?;
        for ((size, [before, after]), block) in shape[1..].iter_mut().zip(borders).zip(block) {
            *size = *size * block + (before + after).map(|cropped| -cropped);
        }
        Ok(vec![Fact::new(x[Self::INPUT].dtype, shape)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input, block, border] = x.first();
        let Blocked { spatial, corner, split, order } =
            Blocked::new(&block.ints()?, input.shape(), &border.ints()?);
        let moved = input.reshape(&Vec::from_iter(order.iter().map(|&axis| split[axis])))?;
        let padded = moved.transpose(&inverse_order(&order))?.reshape(&spatial)?;
        let ranges = corner.into_iter().zip(run.shape()?).map(|(start, count)| Stride {
            start,
            count,
            step: 1,
        });
        Ok(vec![padded.slice(&Vec::from_iter(ranges))?])
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::BATCH_TO_SPACE_ND, batch_version(&x[Self::INPUT]), None)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        (from.code == B::BATCH_TO_SPACE_ND).then_some(Self)
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (4, "2.12.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        batch_axes(x, y, Reach::Spread)
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

/// How a batch of blocks lies in the padded images.
struct Blocked {
    /// The shape of the padded images, and where the unpadded ones start in them.
    spatial: Vec<i64>,
    corner: Vec<i64>,
    /// The same with each blocked axis split in two, and the order of those axes in the batch.
    split: Vec<i64>,
    order: Vec<usize>,
}

impl Blocked {
    fn new(block: &[i64], batched: &[i64], border: &[i64]) -> Self {
        let (mut spatial, mut corner) = (batched.to_vec(), vec![0; batched.len()]);
        spatial[0] /= block.iter().product::<i64>();
        let mut split = vec![spatial[0]];
        for (axis, &size) in (1..).zip(block) {
            split.extend([batched[axis], size]);
            (spatial[axis], corner[axis]) = (batched[axis] * size, border[2 * axis - 2]);
        }
        split.extend(&batched[1 + block.len()..]);
        Self { order: blocks_first(block.len(), split.len()), spatial, corner, split }
    }
}

/// The order that puts the positions within blocks before the batch, once so many axes are split.
pub fn blocks_first(axes: usize, rank: usize) -> Vec<usize> {
    let (inner, outer) = ((1..=axes).map(|at| 2 * at), (0..axes).map(|at| 2 * at + 1));
    inner.chain([0]).chain(outer).chain(2 * axes + 1..rank).collect()
}

/// The permutation that undoes `order`.
pub fn inverse_order(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(axis, &from)| inverse[from] = axis);
    inverse
}

fn block_and_borders(x: Operands<Fact>) -> Result<(Vec<Dim>, Vec<[Dim; 2]>)> {
    let [input, block, border] = x.first();
    let block = block.vector_elements("the block shape")?;
    let fits =
        block.len() < input.dims().len() && border.dims() == shape_of(&[block.len() as i64, 2]);
    ensure!(fits, InvalidModel, "the block and its borders do not fit {input}");
    let borders = borders(block.len(), border)?;
    Ok((block, borders))
}

fn batch_version(x: &Fact) -> Version {
    match (x.dtype, x.dims().len()) {
        (I16, _) => (4, "2.12.0"),
        (_, ..=3 | 5..) => (3, "2.3.0"),
        (I8, _) => (2, "1.14.0"),
        _ => (1, "1.6.0"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SpaceToDepth {
    pub block: i64,
}

operands!(SpaceToDepth { INPUT: Data });

impl Operator for SpaceToDepth {
    const EFFECT: Effect = Effect::VIEW;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [batch, height, width, depth] = x[Self::INPUT].of_rank("the input")?;
        let depth = depth * Dim::Fixed(block_volume(&[self.block; 2])?);
        let shape = [batch, divided(height, self.block)?, divided(width, self.block)?, depth];
        Ok(vec![Fact::new(x[Self::INPUT].dtype, shape)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([input], shape) = (x.first(), run.shape()?);
        swap_middle(
            input,
            [shape[0] * shape[1], self.block, shape[2], shape[3] / self.block],
            &shape,
        )
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = if x[Self::INPUT].dtype == I8 { (2, "1.14.0") } else { FIRST_RELEASE };
        let options =
            options!(SpaceToDepthOptions SpaceToDepthOptionsArgs { block_size: self.block as i32 });
        Encoding::builtin(B::SPACE_TO_DEPTH, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::SPACE_TO_DEPTH)?;
        let block: i32 = option!(from, SpaceToDepthOptions::VT_BLOCK_SIZE);
        Some(Self { block: block.into() })
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.only(Bits::Eight, (2, "1.14.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        depth_axes(x, y, Reach::Blocks { result: 1, operand: self.block })
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DepthToSpace {
    pub block: i64,
}

operands!(DepthToSpace { INPUT: Data });

impl Operator for DepthToSpace {
    const EFFECT: Effect = Effect::VIEW;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [batch, height, width, depth] = x[Self::INPUT].of_rank("the input")?;
        let depth = divided(depth, block_volume(&[self.block; 2])?)?;
        let [height, width] = [height, width].map(|size| size * Dim::Fixed(self.block));
        Ok(vec![Fact::new(x[Self::INPUT].dtype, [batch, height, width, depth])])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let [input] = x.first();
        let sizes = input.shape();
        swap_middle(
            input,
            [sizes[0] * sizes[1], sizes[2], self.block, sizes[3] / self.block],
            &run.shape()?,
        )
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let version = if x[Self::INPUT].dtype == I8 { (2, "2.5.0") } else { (1, "2.1.0") };
        let options =
            options!(DepthToSpaceOptions DepthToSpaceOptionsArgs { block_size: self.block as i32 });
        Encoding::builtin(B::DEPTH_TO_SPACE, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::DEPTH_TO_SPACE)?;
        let block: i32 = option!(from, DepthToSpaceOptions::VT_BLOCK_SIZE);
        Some(Self { block: block.into() })
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.only(Bits::Eight, (2, "2.5.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        depth_axes(x, y, Reach::Blocks { result: self.block, operand: 1 })
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

fn swap_middle(x: &Tensor, split: [i64; 4], shape: &[i64]) -> Result<Vec<Tensor>> {
    Ok(vec![x.reshape(&split)?.transpose(&[0, 2, 1, 3])?.reshape(shape)?])
}

fn divided(size: Dim, divisor: i64) -> Result<Dim> {
    let exact = size.fixed().is_none_or(|size| size % divisor == 0);
    ensure!(exact, InvalidModel, "size {size} is not a multiple of {divisor}");
    Ok(if divisor == 1 { size } else { size.map(|size| size / divisor) })
}

/// [`block_volume`], unless a size is computed.
fn known_volume(block: &[Dim]) -> Result<Option<i64>> {
    let known = Vec::from_iter(block.iter().filter_map(|size| size.fixed()));
    block_volume(&known).map(|volume| (known.len() == block.len()).then_some(volume))
}

/// The number of elements in a block.
fn block_volume(block: &[i64]) -> Result<i64> {
    let volume = element_count(&shape_of(block)).fixed();
    match volume.filter(|&volume| volume <= MAX_DIM && block.iter().all(|&size| size > 0)) {
        Some(volume) => Ok(volume),
        None => bail!(InvalidModel, "a block size is below 1 or too large"),
    }
}

fn depth_axes(x: Operands<Fact>, y: &[Fact], spatial: Reach) -> Vec<AxisMap> {
    vec![AxisMap::new(x, &y[0]).each(0, |axis| [Reach::Same, spatial, spatial, Reach::All][axis])]
}

/// The blocks are windows that lie side by side on the padded images.
fn batch_axes(x: Operands<Fact>, y: &[Fact], reach: fn(Sliding) -> Reach) -> Vec<AxisMap> {
    let Ok((block, borders)) = block_and_borders(x) else { return AxisMap::global(x, y) };
    let window = |axis: usize| {
        let (size, [before, after]) = (block[axis].fixed()?, borders[axis].map(Dim::fixed));
        Some(Sliding { size, stride: size, dilation: 1, padding: Some([before?, after?]) })
    };
    vec![AxisMap::new(x, &y[0]).each(0, |axis| match axis {
        0 => Reach::All,
        _ if axis > block.len() => Reach::Same,
        _ => window(axis - 1).map_or(Reach::All, reach),
    })]
}
