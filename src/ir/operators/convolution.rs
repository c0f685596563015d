//! Convolutions of images that have their channels last.

use super::broadcast::volume;
use super::cast::has_channel_scales;
use super::gemm::{BLOCK_ROWS, Matrix};
use super::matmul::{check_bias, is_quantized};
use super::window::Slide;
use crate::ir::DType::F32;
use crate::ir::operators::{Activation, Window, check_type, fits_float32};
use crate::ir::{
    Dim, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers, Operands, Operator, Run,
    Scaling, Table, Tensor, element_count, may_equal, no_effect, operands, option, options,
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

    fn steps_per_element(&self, x: Operands<Fact>) -> i64 {
        weights_per_channel(&x[Self::FILTER], 0)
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

    fn steps_per_element(&self, x: Operands<Fact>) -> i64 {
        weights_per_channel(&x[Self::FILTER], 4)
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

    fn steps_per_element(&self, x: Operands<Fact>) -> i64 {
        weights_per_channel(&x[Self::FILTER], 3)
    }
}

/// The filter is `[out, height, width, in]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TransposeConv2d(pub Window<2>, pub Activation);

operands!(TransposeConv2d {
    SHAPE: Sizes,
    FILTER: Weights(0),
    INPUT: Data,
    BIAS: Bias as Optional
});

impl Operator for TransposeConv2d {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [channels, height, width, depth] = x[Self::FILTER].of_rank("the filter")?;
        spread_shape(self.0, x, [height, width], [depth, channels])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        spread(self.0, self.1, x, [1, 2, 0, 3], run)
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let &Self(window, activation) = self;
        let version = match () {
            () if activation != Activation::None => (4, "2.13.0"),
            () if x.get(Self::BIAS).is_some() => (3, "2.3.0"),
            () => (1, "1.9.0"),
        };
        let options = options!(TransposeConvOptions TransposeConvOptionsArgs {
            padding: window.padding.into(),
            stride_h: window.strides[0] as i32,
            stride_w: window.strides[1] as i32,
            fused_activation_function: activation.into(),
        });
        Encoding::builtin(B::TRANSPOSE_CONV, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::TRANSPOSE_CONV)?;
        no_effect!(from, TransposeConvOptions: VT_QUANTIZED_BIAS_TYPE);
        let window = Window::checked(
            option!(from, TransposeConvOptions::VT_PADDING),
            [
                option!(from, TransposeConvOptions::VT_STRIDE_H),
                option!(from, TransposeConvOptions::VT_STRIDE_W),
            ],
            [1; 2],
        )?;
        Some(Self(
            window,
            Activation::of_layer(option!(
                from,
                TransposeConvOptions::VT_FUSED_ACTIVATION_FUNCTION
            ))?,
        ))
    }

    fn integers(&self) -> Integers {
        Scaling::Layer.since((3, "2.3.0"), (3, "2.4.0"))
    }

    fn steps_per_element(&self, x: Operands<Fact>) -> i64 {
        weights_per_channel(&x[Self::FILTER], 0)
    }
}

/// The filter is `[depth, height, width, out, in]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TransposeConv3d(pub Window<3>);

operands!(TransposeConv3d {
    SHAPE: Sizes,
    FILTER: Weights(3),
    INPUT: Data,
    BIAS: Bias as Optional
});

impl Operator for TransposeConv3d {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [planes, height, width, channels, depth] = x[Self::FILTER].of_rank("the filter")?;
        spread_shape(self.0, x, [planes, height, width], [depth, channels])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        spread(self.0, Activation::None, x, [0, 1, 2, 3, 4], run)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Encoding::builtin(B::CONV_3D_TRANSPOSE, (1, "2.6.0"), options_3d(self.0, Activation::None))
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::CONV_3D_TRANSPOSE)?;
        let (window, activation) = decode_3d(from)?;
        (activation == Activation::None).then_some(Self(window))
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn steps_per_element(&self, x: Operands<Fact>) -> i64 {
        weights_per_channel(&x[Self::FILTER], 3)
    }
}

fn decode_3d(from: &Encoded) -> Option<(Window<3>, Activation)> {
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

/// Into how many groups of `depth` the channels of `x` fall, unless one of the two is free.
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

fn spread_shape<const N: usize>(
    window: Window<N>,
    x: Operands<Fact>,
    filter: [Dim; N],
    [depth, channels]: [Dim; 2],
) -> Result<Vec<Fact>> {
    let ([sizes, _, input], bias) = (x.first(), x.get(TransposeConv2d::BIAS));
    check_images::<N>(input)?;
    check_bias(bias, channels)?;
    let mut shape = sizes.per_axis(input, "the output's sizes")?;
    ensure!(shape[N + 1].may_equal(channels), UnsupportedUse, "groups are not supported");
    let fits = may_equal(&window.output_shape(&shape, &filter, depth)?, input.dims());
    ensure!(fits, InvalidModel, "{input} does not fit the filter and output sizes");
    (shape[0], shape[N + 1]) = (input.dims()[0], channels);
    Ok(vec![Fact::new(input.dtype, shape)])
}

fn weights_per_channel(filter: &Fact, axis: usize) -> i64 {
    let (before, rest) = filter.dims().split_at(axis);
    (element_count(before) * element_count(&rest[1..])).fixed().unwrap_or(1)
}

fn options_3d<'a>(window: Window<3>, activation: Activation) -> Option<Table<'a>> {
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

/// Adds each input pixel's products to the output pixels under its window. `order` makes the
/// filter's axes `[spatial..., out, in]`.
fn spread<const N: usize, const R: usize>(
    window: Window<N>,
    activation: Activation,
    x: Operands<Tensor>,
    order: [usize; R],
    run: &mut Run,
) -> Result<Vec<Tensor>> {
    let ([_, filter, input], shape, fast) = (x.first(), run.shape()?, run.machine.is_fast());
    let sizes = order.map(|axis| filter.shape()[axis]);
    let slide = Slide::new(window, &shape, &sizes, input.shape());
    let matrix = run.prepared(TransposeConv2d::FILTER, filter, || {
        Matrix::new(
            &Tensor::from_f32s(F32, filter.shape(), filter.f32s()?.to_vec())?
                .transpose(&order)?
                .reshape(&[volume(&sizes[..=N]) as i64, sizes[N + 1]])?,
            fast,
        )
    })?;
    let (channels, mut sums) = (sizes[N] as usize, vec![0.0; volume(&shape)]);
    let blocks = input.f32s()?;
    for (number, block) in blocks.chunks(BLOCK_ROWS * matrix.depth.max(1)).enumerate() {
        let mut products = vec![0.0; block.len() / matrix.depth * matrix.outputs];
        matrix.multiply(block, &mut products);
        for (pixel, products) in (number * BLOCK_ROWS..).zip(products.chunks(matrix.outputs)) {
            slide.visit(pixel, |tap, target| {
                let pairs = sums[target * channels..][..channels]
                    .iter_mut()
                    .zip(&products[tap * channels..]);
                pairs.for_each(|(sum, product)| *sum += product);
            });
        }
    }
    let bias = x.get(TransposeConv2d::BIAS).map(Tensor::f32s).transpose()?;
    activation.after_bias(bias.as_deref(), &mut sums);
    Ok(vec![Tensor::from_f32s(run.dtype(), &shape, sums)?])
}
