//! Convolutions of images that have their channels last.

use super::broadcast::volume;
use super::cast::has_channel_scales;
use super::gemm::{BLOCK_ROWS, Matrix};
use super::matmul::{check_bias, is_quantized};
use super::window::Slide;
use crate::ir::DType::F32;
use crate::ir::operators::{Activation, Window, check_type, fits_float32};
use crate::ir::{
    AxisMap, Dim, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers, Operands, Operator,
    Reach, Run, Scaling, Table, Tensor, Work, no_effect, operands, option, options,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;

/// The filter is `[out, height, width, in / groups]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conv2d(pub Window<2>, pub Activation);

operands!(Conv2d { INPUT: Data, FILTER: Weights(0), BIAS: Bias as Optional });

impl Operator for Conv2d {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [channels, height, width, depth] = x[Self::FILTER].of_rank("the filter")?;
        groups(&x[Self::INPUT], depth, channels)?;
        convolved(self.0, &x[Self::INPUT], [height, width], channels, x.get(Self::BIAS))
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        convolve(self.0, self.1, x, [0, 1, 2, 3], run)
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let (&Self(window, activation), [input, filter]) = (self, x.first());
        let version = match () {
            () if filter.tensor().is_some_and(Tensor::is_int4) => (7, "2.11.0"),
            () if input.dims().last() != filter.dims().last() => (6, "2.9.0"),
            () if has_channel_scales(filter) => (5, "2.4.0"),
            () if is_quantized(filter) => (2, "1.14.0"),
            () => FIRST_RELEASE,
        };
        let options = options!(Conv2DOptions Conv2DOptionsArgs {
            padding: window.padding.into(),
            stride_h: window.strides[0] as i32,
            stride_w: window.strides[1] as i32,
            dilation_h_factor: window.dilations[0] as i32,
            dilation_w_factor: window.dilations[1] as i32,
            fused_activation_function: activation.into(),
        });
        Encoding::builtin(B::CONV_2D, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::CONV_2D)?;
        no_effect!(from, Conv2DOptions: VT_QUANTIZED_BIAS_TYPE);
        let window = Window::checked(
            option!(from, Conv2DOptions::VT_PADDING),
            [option!(from, Conv2DOptions::VT_STRIDE_H), option!(from, Conv2DOptions::VT_STRIDE_W)],
            [
                option!(from, Conv2DOptions::VT_DILATION_H_FACTOR, 1),
                option!(from, Conv2DOptions::VT_DILATION_W_FACTOR, 1),
            ],
        )?;
        Some(Self(
            window,
            Activation::of_layer(option!(from, Conv2DOptions::VT_FUSED_ACTIVATION_FUNCTION))?,
        ))
    }

    fn integers(&self) -> Integers {
        Scaling::Layer.since((3, "1.14.0"), (4, "2.3.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![convolved_axes(self.0, x, &y[0], [0, 1], x[Self::FILTER].dims()[3])]
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        filter_work(&y[0], &x[Self::FILTER], 0)
    }
}

/// The filter is `[depth, height, width, in / groups, out]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conv3d(pub Window<3>, pub Activation);

operands!(Conv3d { INPUT: Data, FILTER: Weights(4), BIAS: Bias as Optional });

impl Operator for Conv3d {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [planes, height, width, depth, channels] = x[Self::FILTER].of_rank("the filter")?;
        groups(&x[Self::INPUT], depth, channels)?;
        convolved(self.0, &x[Self::INPUT], [planes, height, width], channels, x.get(Self::BIAS))
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        convolve(self.0, self.1, x, [4, 0, 1, 2, 3], run)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::CONV_3D, (1, "2.5.0"), options_3d(self.0, self.1))
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::CONV_3D)?;
        decode_3d(from).map(|(window, activation)| Self(window, activation))
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![convolved_axes(self.0, x, &y[0], [4, 0], x[Self::FILTER].dims()[3])]
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        filter_work(&y[0], &x[Self::FILTER], 4)
    }
}

/// The filter is `[1, height, width, out]`, and each input channel makes a run of output channels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DepthwiseConv2d(pub Window<2>, pub Activation);

operands!(DepthwiseConv2d { INPUT: Data, FILTER: Weights(3), BIAS: Bias as Optional });

impl Operator for DepthwiseConv2d {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [_, height, width, channels] = x[Self::FILTER].of_rank("the filter")?;
        groups(&x[Self::INPUT], Dim::Fixed(1), channels)?;
        convolved(self.0, &x[Self::INPUT], [height, width], channels, x.get(Self::BIAS))
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([input, filter], shape) = (x.first(), run.shape()?);
        let slide = Slide::new(self.0, input.shape(), &filter.shape()[1..], &shape);
        let (depth, channels) = (input.shape()[3] as usize, shape[3] as usize);
        let filter = run.prepared(Self::FILTER, filter, || filter.f32s())?;
        let (input, bias) = (input.f32s()?, x.get(Self::BIAS).map(Tensor::f32s).transpose()?);
        run.produce(channels, |start, piece| {
            for (pixel, sums) in (start / channels..).zip(piece.chunks_mut(channels)) {
                slide.visit(pixel, |tap, source| {
                    let (weights, source) =
                        (sums.iter_mut().zip(&filter[tap * channels..]), &input[source * depth..]);
                    match channels / depth {
                        1 => weights.zip(source).for_each(|((sum, w), x)| *sum += w * x),
                        run => weights
                            .enumerate()
                            .for_each(|(at, (sum, w))| *sum += w * source[at / run]),
                    }
                });
            }
            self.1.after_bias(bias.as_deref(), piece);
        })
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let (&Self(window, activation), [input, filter]) = (self, x.first());
        let version = match () {
            () if has_channel_scales(filter) => (6, "2.3.0"),
            () if is_quantized(filter) => (4, "2.2.0"),
            () if window.dilations != [1, 1] => (2, "1.12.0"),
            () => FIRST_RELEASE,
        };
        let multiplier = || filter.dims()[3].fixed()?.checked_div(input.dims()[3].fixed()?);
        // The builtin kernel works it out for itself, and XNNPACK leaves a 0 to that kernel.
        let depth_multiplier = multiplier().unwrap_or(0) as i32;
        let options = options!(DepthwiseConv2DOptions DepthwiseConv2DOptionsArgs {
            padding: window.padding.into(),
            stride_h: window.strides[0] as i32,
            stride_w: window.strides[1] as i32,
            dilation_h_factor: window.dilations[0] as i32,
            dilation_w_factor: window.dilations[1] as i32,
            depth_multiplier,
            fused_activation_function: activation.into(),
        });
        Encoding::builtin(B::DEPTHWISE_CONV_2D, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::DEPTHWISE_CONV_2D)?;
        no_effect!(from, DepthwiseConv2DOptions: VT_DEPTH_MULTIPLIER);
        let window = Window::checked(
            option!(from, DepthwiseConv2DOptions::VT_PADDING),
            [
                option!(from, DepthwiseConv2DOptions::VT_STRIDE_H),
                option!(from, DepthwiseConv2DOptions::VT_STRIDE_W),
            ],
            [
                option!(from, DepthwiseConv2DOptions::VT_DILATION_H_FACTOR, 1),
                option!(from, DepthwiseConv2DOptions::VT_DILATION_W_FACTOR, 1),
            ],
        )?;
        Some(Self(
            window,
            Activation::of_layer(option!(
                from,
                DepthwiseConv2DOptions::VT_FUSED_ACTIVATION_FUNCTION
            ))?,
        ))
    }

    fn integers(&self) -> Integers {
        Scaling::Layer.since((3, "1.14.0"), (5, "2.3.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![convolved_axes(self.0, x, &y[0], [3, 1], Dim::Fixed(1))]
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        filter_work(&y[0], &x[Self::FILTER], 3)
    }
}

pub(super) fn decode_3d(from: &Encoded) -> Option<(Window<3>, Activation)> {
    let window = Window::checked(
        option!(from, Conv3DOptions::VT_PADDING),
        [
            option!(from, Conv3DOptions::VT_STRIDE_D),
            option!(from, Conv3DOptions::VT_STRIDE_H),
            option!(from, Conv3DOptions::VT_STRIDE_W),
        ],
        [
            option!(from, Conv3DOptions::VT_DILATION_D_FACTOR, 1),
            option!(from, Conv3DOptions::VT_DILATION_H_FACTOR, 1),
            option!(from, Conv3DOptions::VT_DILATION_W_FACTOR, 1),
        ],
    )?;
    Some((
        window,
        Activation::of_layer(option!(from, Conv3DOptions::VT_FUSED_ACTIVATION_FUNCTION))?,
    ))
}

/// Into how many groups of `depth` the channels of `x` fall, unless one of the two is dynamic.
pub fn groups(x: &Fact, depth: Dim, outputs: Dim) -> Result<Option<i64>> {
    let channels = x.dims().last().and_then(|size| size.fixed());
    let (Some(channels), Some(depth @ 1..)) = (channels, depth.fixed()) else { return Ok(None) };
    let groups = channels / depth;
    let fits =
        groups > 0 && channels % depth == 0 && outputs.fixed().is_none_or(|n| n % groups == 0);
    ensure!(
        fits,
        InvalidModel,
        "{channels} channels do not fit a filter from {depth} to {outputs}"
    );
    Ok(Some(groups))
}

/// Checks a tensor of images with `N` spatial axes.
pub(super) fn check_images<const N: usize>(x: &Fact) -> Result<()> {
    ensure!(x.rank() == Some(N + 2), InvalidModel, "the input must have rank {}, not {x}", N + 2);
    check_type(fits_float32(x.dtype), x.dtype)?;
    Ok(())
}

fn convolved<const N: usize>(
    window: Window<N>,
    x: &Fact,
    filter: [Dim; N],
    channels: Dim,
    bias: Option<&Fact>,
) -> Result<Vec<Fact>> {
    check_images::<N>(x)?;
    check_bias(bias, channels)?;
    Ok(vec![Fact::new(x.dtype, window.output_shape(x.dims(), &filter, channels)?)])
}

pub(super) fn options_3d<'a>(window: Window<3>, activation: Activation) -> Option<Table<'a>> {
    options!(Conv3DOptions Conv3DOptionsArgs {
        padding: window.padding.into(),
        stride_d: window.strides[0] as i32,
        stride_h: window.strides[1] as i32,
        stride_w: window.strides[2] as i32,
        dilation_d_factor: window.dilations[0] as i32,
        dilation_h_factor: window.dilations[1] as i32,
        dilation_w_factor: window.dilations[2] as i32,
        fused_activation_function: activation.into(),
    })
}

/// Copies the windows of a block of pixels side by side, and multiplies those by the filter, whose
/// axes `order` makes `[out, spatial..., in / groups]`.
fn convolve<const N: usize, const R: usize>(
    window: Window<N>,
    activation: Activation,
    x: Operands<Tensor>,
    order: [usize; R],
    run: &mut Run,
) -> Result<Vec<Tensor>> {
    let ([input, filter], shape, fast) = (x.first(), run.shape()?, run.machine.is_fast());
    let sizes = order.map(|axis| filter.shape()[axis]);
    let slide = Slide::new(window, input.shape(), &sizes[1..], &shape);
    let (width, depth, channels) =
        (input.shape()[N + 1] as usize, sizes[N + 1] as usize, sizes[0] as usize);
    let matrices = run.prepared(Conv2d::FILTER, filter, || {
        let rows = Tensor::from_f32s(F32, filter.shape(), filter.f32s()?.to_vec())?
            .transpose(&order)?
            .load()?;
        let groups = (width / depth.max(1)).max(1) as i64;
        let rows = rows.reshape(&[groups, sizes[0] / groups, volume(&sizes[1..]) as i64])?;
        (0..groups).map(|group| Matrix::new(&rows.row(group)?, fast)).collect::<Result<Vec<_>>>()
    })?;
    let (input, bias) = (input.f32s()?, x.get(Conv2d::BIAS).map(Tensor::f32s).transpose()?);
    run.produce(BLOCK_ROWS * channels, |start, piece| {
        let (first, count) = (start / channels, piece.len() / channels);
        let patches = |group: usize| {
            let mut patches = vec![0.0; count * slide.taps() * depth];
            for (pixel, patch) in (first..).zip(patches.chunks_mut((slide.taps() * depth).max(1))) {
                slide.visit(pixel, |tap, source| {
                    patch[tap * depth..][..depth]
                        .copy_from_slice(&input[source * width + group * depth..][..depth]);
                });
            }
            patches
        };
        match &matrices[..] {
            [all] if slide.is_pointwise() => all.multiply(&input[first * width..], piece),
            [all] => all.multiply(&patches(0), piece),
            groups => {
                for (group, own) in groups.iter().enumerate() {
                    let mut part = vec![0.0; count * own.outputs];
                    own.multiply(&patches(group), &mut part);
                    for (row, part) in piece.chunks_mut(channels).zip(part.chunks(own.outputs)) {
                        row[group * own.outputs..][..own.outputs].copy_from_slice(part);
                    }
                }
            }
        }
        activation.after_bias(bias.as_deref(), piece);
    })
}

/// `axes` are the filter's axis of output channels, and its first spatial one. Each group has `depth` channels.
fn convolved_axes<const N: usize>(
    window: Window<N>,
    x: Operands<Fact>,
    y: &Fact,
    [outputs, spatial]: [usize; 2],
    depth: Dim,
) -> AxisMap {
    let ([input, filter], last) = (x.first(), N + 1);
    let channels = match (groups(input, depth, y.dims()[last]), depth, y.dims()[last]) {
        (Ok(Some(groups @ 2..)), Dim::Fixed(1), Dim::Fixed(count)) if count == groups => {
            Reach::Same
        }
        (Ok(Some(groups @ 2..)), Dim::Fixed(operand), Dim::Fixed(count @ 1..)) => {
            Reach::Blocks { result: count / groups, operand }
        }
        _ => Reach::All,
    };
    let map = AxisMap::along(x, y, Conv2d::INPUT, last, channels);
    let map = map.same(Conv2d::FILTER, [outputs], last).same(Conv2d::BIAS, [0], last);
    window.link(map, Conv2d::INPUT, input.dims(), &filter.dims()[spatial..], Reach::Window)
}

/// Each element of `images` meets all weights of its channel, which the filter counts on `axis`.
pub(super) fn filter_work(images: &Fact, filter: &Fact, axis: usize) -> Work {
    Work::products(images.dims(), &[&filter.dims()[..axis], &filter.dims()[axis + 1..]].concat())
}
