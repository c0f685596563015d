//! Max and average pooling.

use super::window::{Layout, Sliding};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Casts, Reductions, Reshapes};
use crate::ir::operators::{Activation, Pool, Pooling, Reduction, Window};
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::{Result, ensure};

const NOTE: &str = "Not for float64, or integers of more than 16 bits.";

pub const ENTRIES: &[SourceOp] = &[
    op("AvgPool", |b, args| from_attrs(b, args, Pooling::Average)),
    op("MaxPool", |b, args| from_attrs(b, args, Pooling::Max)).note(NOTE),
    op("MaxPoolV2", |b, args| {
        let [x, size, strides] = args.operands()?;
        let (size, strides) = (b.const_ints(size, "ksize")?, b.const_ints(strides, "strides")?);
        pool_2d(b, args, x, Pooling::Max, size, strides)
    })
    .note(NOTE),
    op("AvgPool3D", |b, args| pool_3d(b, args, Pooling::Average)),
    op("MaxPool3D", |b, args| pool_3d(b, args, Pooling::Max)),
];

pub fn from_attrs(b: &mut Builder, args: &Args, kind: Pooling) -> Result<Value> {
    let [x] = args.operands()?;
    pool_2d(b, args, x, kind, args.attrs.get("ksize")?, args.attrs.get("strides")?)
}

fn pool_2d(
    b: &mut Builder,
    args: &Args,
    x: Value,
    kind: Pooling,
    size: Vec<i64>,
    strides: Vec<i64>,
) -> Result<Value> {
    let layout = Layout::of(args.attrs)?;
    if let [1, 1, 1, run @ (2..)] = layout.arrange(size.clone())[..]
        && kind == Pooling::Max
        && size == strides
    {
        b.shape_of_rank::<4>(x, "the input")?;
        return layout.apply(b, x, |b, x| max_over_channels(b, x, run));
    }
    let (size, sliding) =
        (layout.spatial(size, 1, "ksize")?, Sliding::with_strides(args.attrs, strides)?);
    let dtype = b.dtype(x);
    let exact_as_float = dtype.is_integer() && dtype.size() <= Some(2);
    let x = if exact_as_float { b.cast(x, DType::F32)? } else { x };
    let lowest = (kind == Pooling::Max).then(|| b.scalar_like(x, f32::MIN.into())).transpose()?;
    let y = sliding.apply(b, x, lowest, |b, x| pool(b, x, kind, size, sliding.window))?;
    b.cast(y, dtype)
}

fn max_over_channels(b: &mut Builder, x: Value, run: i64) -> Result<Value> {
    let mut shape = b.shape(x);
    let divides = shape[3].fixed().is_none_or(|channels| channels % run == 0);
    ensure!(divides, InvalidModel, "a window of {run} does not divide {} channels", shape[3]);
    shape[3] = shape[3].map(|channels| channels / run);
    shape.push(Dim::Fixed(run));
    let runs = b.reshape_to(x, &shape)?;
    b.reduce(Reduction::Max, runs, &[4], false)
}

/// Pools each plane, then across the planes. A window is a box, so that holds for averages too.
fn pool_3d(b: &mut Builder, args: &Args, kind: Pooling) -> Result<Value> {
    let sliding = Sliding::<3>::of(args.attrs)?;
    let [deep, high, wide] = sliding.layout.spatial(args.attrs.get("ksize")?, 1, "ksize")?;
    let Window { padding, strides: [step, down, across], .. } = sliding.window;
    let window = |strides| Window { padding, strides, dilations: [1; 2] };
    b.in_float32(args.operands()?, |b, [x]| {
        sliding.apply(b, x, None, |b, x| {
            let [batch, depth, _, _, channels] = b.shape_of_rank(x, "the input")?;
            let x = b.merge_leading(x, 2)?;
            let x = pool(b, x, kind, [high, wide], window([down, across]))?;
            let [_, height, width, _] = b.shape_of_rank(x, "a plane")?;
            let x = b.reshape_to(x, &[batch, depth, height * width, channels])?;
            let x = pool(b, x, kind, [deep, 1], window([step, 1]))?;
            b.reshape_to(x, &[batch, b.shape(x)[1], height, width, channels])
        })
    })
}

pub fn pool(
    b: &mut Builder,
    x: Value,
    kind: Pooling,
    size: [i64; 2],
    window: Window<2>,
) -> Result<Value> {
    ensure!(window.dilations == [1; 2], InvalidModel, "a pool has no dilation");
    if size == [1; 2] && window.strides == [1; 2] {
        return Ok(x);
    }
    b.push(Pool { kind, size, window, activation: Activation::None }, &[x])
}
