//! Convolutions. TensorFlow's filters have the shape `[spatial..., in / groups, out]`.

use super::window::{Sliding, expect_rank};
use crate::diagnostic::{Result, bail, ensure};
use crate::ir::op::{Activation, Window};
use crate::ir::{Builder, DType, Dim, Fact, Op, Value};
use crate::ops::{Args, Entry, op};

pub const ENTRIES: &[Entry] = &[
    op("Conv2D", |b, args| convolve(b, args.operands()?, Sliding::of(args.attrs)?, conv_2d)),
    op("Conv3D", |b, args| convolve(b, args.operands()?, Sliding::of(args.attrs)?, conv_3d)),
    op("DepthwiseConv2dNative", |b, args| {
        convolve(b, args.operands()?, Sliding::of(args.attrs)?, depthwise)
    }),
    op("Conv", any_rank),
];

/// CONV_3D has no groups, so each becomes an operator.
const MAX_3D_GROUPS: i64 = 1 << 12;

type Kernel<const N: usize> = fn(&mut Builder, Value, Value, Window<N>) -> Result<Value>;

fn convolve<const N: usize>(
    b: &mut Builder,
    operands: [Value; 2],
    sliding: Sliding<N>,
    kernel: Kernel<N>,
) -> Result<Value> {
    b.widened(operands, &[DType::F32], |b, [x, filter]| {
        expect_rank(b, filter, N + 2, "the filter")?;
        ensure!(!b.shape(filter).contains(&Dim::Fixed(0)), UnsupportedUse, "the filter is empty");
        sliding.apply(b, x, None, |b, x| kernel(b, x, filter, sliding.window))
    })
}

/// `Conv` has two or three spatial axes, and any number of batch axes.
fn any_rank(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, filter] = args.operands()?;
    let (shape, rank) = (b.shape(x), b.rank(filter));
    let batch_dims = args.attrs.get_or("batch_dims", 1)?;
    let fits = rank >= 2 && batch_dims >= 0 && shape.len() as i64 - batch_dims == rank as i64 - 1;
    ensure!(fits, InvalidModel, "{} does not fit the filter {}", b.fact(x), b.fact(filter));
    let batch = &shape[..batch_dims as usize];
    let x = b.merge_leading_axes(x, batch.len())?;
    let y = match rank {
        4 => convolve(b, [x, filter], Sliding::of(args.attrs)?, conv_2d)?,
        5 => convolve(b, [x, filter], Sliding::of(args.attrs)?, conv_3d)?,
        _ => bail!(UnsupportedUse, "the filter must have two or three spatial axes"),
    };
    b.reshape_to(y, &[batch, &b.shape(y)[1..]].concat())
}

/// The number of groups, or `None` if the channels are free.
fn groups(b: &Builder, x: Value, filter: Value) -> Result<Option<i64>> {
    let last = b.rank(x) - 1;
    let (channels, sizes) = (b.shape(x)[last], b.shape(filter));
    let (Some(channels), Some(depth)) = (channels.fixed(), sizes[last - 1].fixed()) else {
        return Ok(None);
    };
    let groups = channels / depth;
    let fits =
        groups > 0 && channels % depth == 0 && sizes[last].fixed().is_none_or(|n| n % groups == 0);
    ensure!(fits, InvalidModel, "{channels} channels do not fit the filter {}", b.fact(filter));
    Ok(Some(groups))
}

fn conv_2d(b: &mut Builder, x: Value, filter: Value, window: Window<2>) -> Result<Value> {
    let sizes = b.shape(filter);
    let (op, filter) = if groups(b, x, filter)?.is_some_and(|groups| groups > 1) && sizes[2].is(1) {
        (Op::DepthwiseConv2d(window, Activation::None), b.transpose(filter, &[2, 0, 1, 3])?)
    } else {
        (Op::Conv2d(window, Activation::None), b.transpose(filter, &[3, 0, 1, 2])?)
    };
    push_2d(b, op, [x, filter], window, sizes[3])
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
    let op = Op::DepthwiseConv2d(window, Activation::None);
    push_2d(b, op, [x, filter], window, depth * multiplier)
}

/// Adds a bias of zeros, without which CONV_2D fails and XNNPACK takes neither operator.
fn push_2d(
    b: &mut Builder,
    op: Op,
    [x, filter]: [Value; 2],
    window: Window<2>,
    channels: Dim,
) -> Result<Value> {
    let shape = window.output_shape(&b.shape(x), &b.shape(filter)[1..], channels)?;
    let bias = b.zeros(DType::F32, &[channels])?;
    b.push(op, &[x, filter, bias], Fact::new(DType::F32, shape))
}

fn conv_3d(b: &mut Builder, x: Value, filter: Value, window: Window<3>) -> Result<Value> {
    let sizes = b.shape(filter);
    let groups = groups(b, x, filter)?.unwrap_or(1);
    if groups == 1 {
        let shape = window.output_shape(&b.shape(x), &sizes, sizes[4])?;
        let op = Op::Conv3d(window, Activation::None);
        return b.push(op, &[x, filter], Fact::new(DType::F32, shape));
    }
    ensure!(groups <= MAX_3D_GROUPS, Limit, "there are more than {MAX_3D_GROUPS} groups");
    let (Some(depth), Some(channels)) = (sizes[3].fixed(), sizes[4].fixed()) else {
        bail!(UnsupportedUse, "a filter with groups must have a fixed number of channels");
    };
    let inputs = b.split(x, 4, &vec![depth; groups as usize])?;
    let filters = b.split(filter, 4, &vec![channels / groups; groups as usize])?;
    let parts = inputs.into_iter().zip(filters).map(|(x, filter)| conv_3d(b, x, filter, window));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    b.concat(&parts, 4)
}
