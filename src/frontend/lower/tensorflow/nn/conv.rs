//! Convolutions. TensorFlow's filters have the shape `[spatial..., in / groups, out]`.

use super::window::{Sliding, expect_rank};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Reshapes, Transposes};
use crate::ir::operators::{Activation, Conv2d, Conv3d, DepthwiseConv2d, Window, groups};
use crate::ir::{Builder, Dim, Value};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("Conv2D", |b, args| convolve(b, args.operands()?, Sliding::of(args.attrs)?, conv_2d)),
    op("Conv3D", |b, args| convolve(b, args.operands()?, Sliding::of(args.attrs)?, conv_3d)),
    op("DepthwiseConv2dNative", |b, args| {
        convolve(b, args.operands()?, Sliding::of(args.attrs)?, depthwise)
    }),
    op("Conv", any_rank),
];

/// Adds the layer for an input that has its channels last, and a filter.
pub type AddLayer<const N: usize> = fn(&mut Builder, Value, Value, Window<N>) -> Result<Value>;

fn convolve<const N: usize>(
    b: &mut Builder,
    [x, filter]: [Value; 2],
    sliding: Sliding<N>,
    layer: AddLayer<N>,
) -> Result<Value> {
    expect_rank(b, filter, N + 2, "the filter")?;
    ensure!(!b.shape(filter).contains(&Dim::Fixed(0)), UnsupportedUse, "the filter is empty");
    sliding.apply(b, x, None, |b, x| layer(b, x, filter, sliding.window))
}

/// `Conv` has two or three spatial axes, and any number of batch axes.
fn any_rank(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, filter] = args.operands()?;
    let (shape, rank) = (b.shape(x), b.rank(filter));
    let batch_dims = args.attrs.get_or("batch_dims", 1)?;
    let fits = rank >= 2 && batch_dims >= 0 && shape.len() as i64 - batch_dims == rank as i64 - 1;
    ensure!(fits, InvalidModel, "{} does not fit the filter {}", b.fact(x), b.fact(filter));
    let batch = &shape[..batch_dims as usize];
    let x = b.merge_leading(x, batch.len())?;
    let y = match rank {
        4 => convolve(b, [x, filter], Sliding::of(args.attrs)?, conv_2d)?,
        5 => convolve(b, [x, filter], Sliding::of(args.attrs)?, conv_3d)?,
        _ => bail!(UnsupportedUse, "the filter must have two or three spatial axes"),
    };
    b.reshape_to(y, &[batch, &b.shape(y)[1..]].concat())
}

pub fn conv_2d(b: &mut Builder, x: Value, filter: Value, window: Window<2>) -> Result<Value> {
    let [_, _, depth, channels] = b.shape_of_rank(filter, "the filter")?;
    if groups(b.fact(x), depth, channels)?.is_some_and(|groups| groups > 1) && depth.is(1) {
        let filter = b.transpose(filter, &[2, 0, 1, 3])?;
        return b.push(DepthwiseConv2d(window, Activation::None), &[x, filter]);
    }
    let filter = b.transpose(filter, &[3, 0, 1, 2])?;
    b.push(Conv2d(window, Activation::None), &[x, filter])
}

fn depthwise(b: &mut Builder, x: Value, filter: Value, window: Window<2>) -> Result<Value> {
    let [height, width, depth, multiplier] = b.shape_of_rank(filter, "the filter")?;
    let mut shape = b.shape(x);
    // The operator states its multiplier, which the writer finds from the channel counts.
    let fixed = depth.fixed().and(multiplier.fixed()).is_some();
    ensure!(fixed, UnsupportedUse, "the filter must have a fixed number of channels");
    ensure!(shape[3].may_equal(depth), InvalidModel, "the input must have {depth} channels");
    shape[3] = depth;
    let x = b.reshape_to(x, &shape)?;
    let filter = b.reshape_to(filter, &[Dim::Fixed(1), height, width, depth * multiplier])?;
    b.push(DepthwiseConv2d(window, Activation::None), &[x, filter])
}

pub fn conv_3d(b: &mut Builder, x: Value, filter: Value, window: Window<3>) -> Result<Value> {
    b.push(Conv3d(window, Activation::None), &[x, filter])
}
