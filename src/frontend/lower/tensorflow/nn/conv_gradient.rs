//! The gradients of convolutions by their filters.
//!
//! Each is a convolution itself: the result's gradient is its filter, the batch its channels, and the
//! strides and dilations change places.

use super::conv::{AddLayer, conv_2d, conv_3d};
use super::track::Track;
use super::window::{Sliding, expect_rank};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Reductions, Reshapes, Sizes, Transposes};
use crate::ir::operators::{Activation, DepthwiseConv2d, Padding, Reduction, Window};
use crate::ir::{Builder, Dim, Value, fixed_dims, shape_of};
use crate::support::diagnostic::{Result, bail, ensure};

const NOTE: &str = "The filter's sizes must be fixed.";

pub const ENTRIES: &[SourceOp] = &[
    op("Conv2DBackpropFilter", |b, args| by_filter(b, args, false, conv_2d)).note(NOTE),
    op("Conv3DBackpropFilterV2", |b, args| by_filter(b, args, false, conv_3d))
        .note("The filter's sizes must be fixed, and with groups so must the batch size."),
    op("DepthwiseConv2dNativeBackpropFilter", |b, args| by_filter(b, args, true, conv_2d))
        .note(NOTE),
];

fn by_filter<const N: usize>(
    b: &mut Builder,
    args: &Args,
    is_depthwise: bool,
    layer: AddLayer<N>,
) -> Result<Value> {
    let ([x, sizes, gradient], sliding) = (args.operands()?, Sliding::<N>::of(args.attrs)?);
    expect_rank(b, x, N + 2, "the input")?;
    expect_rank(b, gradient, N + 2, "the gradient")?;
    let Some(filter) = fixed_dims(&b.vector_elements(sizes, "the filter's sizes")?) else {
        bail!(UnsupportedUse, "the filter's sizes must be fixed");
    };
    let is_sound = filter.len() == N + 2 && filter.iter().all(|&size| size > 0);
    ensure!(is_sound, InvalidModel, "the filter must have {} sizes above 0", N + 2);
    let (mut x, gradient) =
        (sliding.layout.channels_last(b, x)?, sliding.layout.channels_last(b, gradient)?);
    let sizes = b.shape_tensor(x)?;
    for track in Track::all(b, &sliding, std::array::from_fn(|at| filter[at]), [sizes, gradient])? {
        x = track.under_windows(b, x)?;
    }

    let (shape, mut result) = (b.shape(x), b.shape(gradient));
    let channels = shape[N + 1].fixed().unwrap_or(filter[N]);
    let (depth, outputs) = match is_depthwise {
        true => (1, filter[N].saturating_mul(filter[N + 1])),
        false => (filter[N], filter[N + 1]),
    };
    let groups = channels / depth;
    let fits = channels % depth == 0
        && groups > 0
        && outputs % groups == 0
        && (!is_depthwise || channels == filter[N]);
    ensure!(
        fits,
        InvalidModel,
        "{channels} channels do not fit a filter from {depth} to {outputs}"
    );
    (result[0], result[N + 1]) = (shape[0], Dim::Fixed(outputs));
    let gradient = b.reshape_to(gradient, &result)?;

    let Window { strides, dilations, .. } = sliding.window;
    let window = Window { padding: Padding::Valid, strides: dilations, dilations: strides };
    let sums = if N == 2 && depth == 1 && groups > 1 {
        let plane = |steps: [i64; N]| [steps[0], steps[1]];
        let window = Window {
            padding: Padding::Valid,
            strides: plane(dilations),
            dilations: plane(strides),
        };
        channel_by_channel(b, [x, gradient], window, &filter)?
    } else {
        let known = N == 2 || groups == 1 || shape[0].fixed().is_some();
        ensure!(known, UnsupportedUse, "with groups, the batch size must be fixed");
        let x = batch_as_channels(b, x, groups, depth)?;
        let batch_inside = Vec::from_iter((1..=N).chain([0, N + 1]));
        let gradient = b.transpose(gradient, &batch_inside)?;
        let sums = layer(b, x, gradient, window)?;
        b.transpose(sums, &batch_inside)?
    };
    b.reshape_to(sums, &shape_of(&filter))
}

/// From `[batch, spatial..., groups * depth]` to `[depth, spatial..., groups * batch]`.
fn batch_as_channels(b: &mut Builder, x: Value, groups: i64, depth: i64) -> Result<Value> {
    let (shape, last) = (b.shape(x), b.rank(x) - 1);
    if groups == 1 {
        return b.transpose(x, &Vec::from_iter([last].into_iter().chain(1..last).chain([0])));
    }
    let sizes = [b.dim(x, 0)?, b.size_of(x, 1..last)?, b.int(groups), b.int(depth)];
    let split = b.reshape_to_sizes(x, &sizes)?;
    let moved = b.transpose(split, &[3, 1, 2, 0])?;
    b.reshape_to(
        moved,
        &[&[Dim::Fixed(depth)], &shape[1..last], &[shape[0] * Dim::Fixed(groups)]].concat(),
    )
}

/// CONV_2D is slow with groups. So each channel of each image is convolved alone, and the images added.
fn channel_by_channel(
    b: &mut Builder,
    operands: [Value; 2],
    window: Window<2>,
    filter: &[i64],
) -> Result<Value> {
    let [batch, _, _, outputs] = b.shape_of_rank(operands[1], "the gradient")?;
    let [x, gradient] = operands.map(|images| {
        let [batch, height, width, channels] = b.shape_of_rank(images, "the input")?;
        let moved = b.transpose(images, &[1, 2, 0, 3])?;
        b.reshape_to(moved, &[Dim::Fixed(1), height, width, batch * channels])
    });
    let each = b.push(DepthwiseConv2d(window, Activation::None), &[x?, gradient?])?;
    let each =
        b.reshape_to(each, &[Dim::Fixed(filter[0]), Dim::Fixed(filter[1]), batch, outputs])?;
    b.reduce(Reduction::Sum, each, &[2], false)
}
