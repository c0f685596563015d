//! Transposed convolutions.

use super::broadcast::volume;
use super::convolution::{check_images, decode_3d, filter_work, options_3d};
use super::gemm::{BLOCK_ROWS, Matrix};
use super::matmul::check_bias;
use super::window::Slide;
use crate::ir::DType::F32;
use crate::ir::operators::{Activation, Window};
use crate::ir::{
    AxisMap, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Reach, Run,
    Scaling, Tensor, Work, may_equal, no_effect, operands, option, options,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;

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

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![spread_axes(self.0, x, &y[0], [0, 1])]
    }

    fn work(&self, x: Operands<Fact>, _: &[Fact]) -> Work {
        filter_work(&x[Self::INPUT], &x[Self::FILTER], 3)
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

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![spread_axes(self.0, x, &y[0], [3, 0])]
    }

    fn work(&self, x: Operands<Fact>, _: &[Fact]) -> Work {
        filter_work(&x[Self::INPUT], &x[Self::FILTER], 4)
    }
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

/// The two axes are the filter's of output channels, and its first spatial one.
fn spread_axes<const N: usize>(
    window: Window<N>,
    x: Operands<Fact>,
    y: &Fact,
    [outputs, spatial]: [usize; 2],
) -> AxisMap {
    let (input, filter, last) = (TransposeConv2d::INPUT, TransposeConv2d::FILTER, N + 1);
    let map = AxisMap::along(x, y, input, last, Reach::All);
    let map = map.same(filter, [outputs], last).same(TransposeConv2d::BIAS, [0], last);
    window.link(map, input, y.dims(), &x[filter].dims()[spatial..], Reach::Spread)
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
