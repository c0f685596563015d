//! Transposed convolutions. TensorFlow's filters have the shape `[spatial..., out, in]`.

use super::conv::{AddLayer, conv_2d, conv_3d};
use super::track::Track;
use super::window::{Sliding, expect_rank};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Arithmetic, Casts, Joins, Reshapes, Sizes, Slices, Transposes};
use crate::ir::operators::{Activation, Padding, TransposeConv2d, TransposeConv3d, Window};
use crate::ir::{Builder, DType, Dim, Op, Value, fixed_dims, shape_of};
use crate::support::diagnostic::{Result, bail, ensure};

const NOTE: &str = "With groups, the filter and the number of channels must have fixed sizes.";

pub const ENTRIES: &[SourceOp] = &[
    op("Conv2DBackpropInput", |b, args| transposed(b, args, (in_2d, conv_2d))).note(NOTE),
    op("Conv3DBackpropInputV2", |b, args| transposed(b, args, (in_3d, conv_3d))).note(NOTE),
    op("DepthwiseConv2dNativeBackpropInput", depthwise).note("The filter must have fixed sizes."),
];

/// Gives the operator, and the filter as it wants it.
type Arrange<const N: usize> = fn(&mut Builder, Value, Window<N>) -> Result<(Op, Value)>;

fn transposed<const N: usize>(
    b: &mut Builder,
    args: &Args,
    (arrange, layer): (Arrange<N>, AddLayer<N>),
) -> Result<Value> {
    with_margins(b, args, |b, [sizes, filter, x], sliding| {
        let channels = b.vector_elements(sizes, "the output's sizes")?[N + 1];
        match (channels, b.shape(filter)[N]) {
            (Dim::Fixed(channels), Dim::Fixed(depth)) if channels != depth => {
                let fits = channels > 0 && channels % depth == 0;
                ensure!(fits, InvalidModel, "{channels} channels are no multiple of {depth}");
                in_groups(b, [sizes, filter, x], channels / depth, sliding, layer)
            }
            _ => {
                let (op, filter) = arrange(b, filter, sliding.window)?;
                b.push(op, &[sizes, filter, x])
            }
        }
    })
}

fn depthwise(b: &mut Builder, args: &Args) -> Result<Value> {
    with_margins(b, args, |b, [sizes, filter, x], sliding| {
        let [height, width, channels, multiplier] = b.shape_of_rank(filter, "the filter")?;
        let Some(groups) = channels.fixed() else {
            bail!(UnsupportedUse, "the filter must have a fixed number of channels");
        };
        let filter =
            b.reshape_to(filter, &[height, width, Dim::Fixed(1), channels * multiplier])?;
        in_groups(b, [sizes, filter, x], groups, sliding, conv_2d)
    })
}

/// Runs `layer` on the output's sizes, the filter and the input, with the channels last. Explicit
/// padding is part of what it computes, and is then cut off.
fn with_margins<const N: usize>(
    b: &mut Builder,
    args: &Args,
    layer: impl FnOnce(&mut Builder, [Value; 3], Sliding<N>) -> Result<Value>,
) -> Result<Value> {
    let [sizes, filter, x] = args.operands()?;
    let sliding = Sliding::<N>::of(args.attrs)?;
    expect_rank(b, x, N + 2, "the input")?;
    expect_rank(b, filter, N + 2, "the filter")?;
    ensure!(!b.shape(filter).contains(&Dim::Fixed(0)), UnsupportedUse, "the filter is empty");

    sliding.layout.apply(b, x, |b, x| {
        let sizes = padded_sizes(b, sizes, [x, filter], &sliding)?;
        let mut y = layer(b, [sizes, filter, x], Sliding { margins: [[0; 2]; N], ..sliding })?;
        for (axis, [before, after]) in (1..).zip(sliding.margins) {
            y = b.slice_axis(y, axis, before, (after > 0).then_some(-after))?;
        }
        Ok(y)
    })
}

/// The transposed kernels have no groups. So the mirrored filter moves over the spaced-out input.
fn in_groups<const N: usize>(
    b: &mut Builder,
    [sizes, filter, mut x]: [Value; 3],
    groups: i64,
    sliding: Sliding<N>,
    layer: AddLayer<N>,
) -> Result<Value> {
    let Some(taps) = fixed_dims(&b.shape(filter)) else {
        bail!(UnsupportedUse, "a filter with groups must have fixed sizes");
    };
    let (size, depth, inputs): ([i64; N], _, _) =
        (std::array::from_fn(|at| taps[at]), taps[N], taps[N + 1]);
    let mut shape = b.shape(x);
    let fits = inputs % groups == 0 && shape[N + 1].may_equal(Dim::Fixed(inputs));
    ensure!(fits, InvalidModel, "{} does not fit {groups} groups of {}", b.fact(x), b.fact(filter));
    shape[N + 1] = Dim::Fixed(inputs);
    x = b.reshape_to(x, &shape)?;
    for track in Track::all(b, &sliding, size, [sizes, x])? {
        x = track.spaced_out(b, x)?;
    }
    let split =
        b.reshape_to(filter, &shape_of(&[size.iter().product(), depth, groups, inputs / groups]))?;
    let mirrored = b.reverse(split, &[0])?;
    let swapped = b.transpose(mirrored, &[0, 3, 2, 1])?;
    let filter = b.reshape_to(
        swapped,
        &shape_of(&[&size[..], &[inputs / groups, groups * depth]].concat()),
    )?;
    let window = Window { padding: Padding::Valid, strides: [1; N], ..sliding.window };
    let y = layer(b, x, filter, window)?;
    b.reshape(y, sizes)
}

/// The sizes of the output before its margins are cut off, with the channels last.
fn padded_sizes<const N: usize>(
    b: &mut Builder,
    sizes: Value,
    [x, filter]: [Value; 2],
    sliding: &Sliding<N>,
) -> Result<Value> {
    let [length] = b.shape_of_rank(sizes, "the output's sizes")?;
    let mut sizes = b.cast(sizes, DType::I32)?;
    if length.is(N as i64) {
        let batch = b.dims_vector(&[b.shape(x)[0]])?;
        let channels = b.dims_vector(&[b.shape(filter)[N]])?;
        sizes = b.concat(&[batch, sizes, channels], 0)?;
    } else {
        sizes = sliding.layout.sizes_with_channels_last(b, sizes, N + 2)?;
    }
    if sliding.has_margins() {
        let margins: Vec<i64> = sliding.paddings().iter().map(|[a, b]| a + b).collect();
        let margins = b.int_vector(&margins);
        sizes = b.add(sizes, margins)?;
    }
    Ok(sizes)
}

fn in_2d(b: &mut Builder, filter: Value, window: Window<2>) -> Result<(Op, Value)> {
    Ok((TransposeConv2d(window, Activation::None).into(), b.transpose(filter, &[2, 0, 1, 3])?))
}

fn in_3d(_: &mut Builder, filter: Value, window: Window<3>) -> Result<(Op, Value)> {
    Ok((TransposeConv3d(window).into(), filter))
}
