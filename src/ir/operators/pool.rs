//! Max and average pooling. Padding counts for neither.

use super::convolution::check_images;
use super::window::Slide;
use crate::ir::operators::{Activation, Window};
use crate::ir::{
    AxisMap, Effect, Encoded, Encoding, FIRST_RELEASE, Fact, Integers, Operands, Operator, Reach,
    Run, Scaling, Tensor, Work, operands, option, options, shape_of,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::BuiltinOperator as B;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    Average,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pool {
    pub kind: Pooling,
    pub size: [i64; 2],
    pub window: Window<2>,
    pub activation: Activation,
}

operands!(Pool { INPUT: Data });

impl Operator for Pool {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [input] = x.first();
        check_images::<2>(input)?;
        ensure!(self.window.dilations == [1; 2], InvalidModel, "a pool has no dilation");
        let shape =
            self.window.output_shape(input.dims(), &shape_of(&self.size), input.dims()[3])?;
        Ok(vec![Fact::new(input.dtype, shape)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([input], shape) = (x.first(), run.shape()?);
        let slide = Slide::new(self.window, input.shape(), &self.size, &shape);
        let (input, channels) = (input.f32s()?, shape[3] as usize);
        run.produce(channels, |start, piece| {
            for (pixel, pooled) in (start / channels..).zip(piece.chunks_mut(channels)) {
                let mut count = 0.0;
                pooled.fill(if self.kind == Pooling::Max { f32::MIN } else { 0.0 });
                slide.visit(pixel, |_, source| {
                    let pairs = pooled.iter_mut().zip(&input[source * channels..]);
                    match self.kind {
                        Pooling::Max => pairs.for_each(|(y, &x)| *y = if x > *y { x } else { *y }),
                        Pooling::Average => pairs.for_each(|(y, x)| *y += x),
                    }
                    count += 1.0;
                });
                if self.kind == Pooling::Average {
                    pooled.iter_mut().for_each(|sum| *sum /= count);
                }
            }
            self.activation.apply(piece);
        })
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let &Self { kind, size, window, activation } = self;
        let options = options!(Pool2DOptions Pool2DOptionsArgs {
            padding: window.padding.into(),
            stride_h: window.strides[0] as i32,
            stride_w: window.strides[1] as i32,
            filter_height: size[0] as i32,
            filter_width: size[1] as i32,
            fused_activation_function: activation.into(),
        });
        let code = if kind == Pooling::Max { B::MAX_POOL_2D } else { B::AVERAGE_POOL_2D };
        Encoding::builtin(code, FIRST_RELEASE, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        match from.code {
            B::MAX_POOL_2D => Self::decode_as(Pooling::Max, from),
            B::AVERAGE_POOL_2D => Self::decode_as(Pooling::Average, from),
            _ => None,
        }
    }

    fn integers(&self) -> Integers {
        let scaling = if self.kind == Pooling::Max { Scaling::Moves } else { Scaling::Averages };
        scaling.since((2, "1.14.0"), (3, "2.3.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let map = AxisMap::new(x, &y[0]).same(Self::INPUT, 0..4, 0);
        vec![self.window.link(
            map,
            Self::INPUT,
            x[Self::INPUT].dims(),
            &shape_of(&self.size),
            Reach::Window,
        )]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y).times(self.size[0]).times(self.size[1])
    }
}

impl Pool {
    pub(super) fn decode_as(kind: Pooling, from: &Encoded) -> Option<Self> {
        let window = Window::checked(
            option!(from, Pool2DOptions::VT_PADDING),
            [option!(from, Pool2DOptions::VT_STRIDE_H), option!(from, Pool2DOptions::VT_STRIDE_W)],
            [1; 2],
        )?;
        let size: [i32; 2] = [
            option!(from, Pool2DOptions::VT_FILTER_HEIGHT),
            option!(from, Pool2DOptions::VT_FILTER_WIDTH),
        ];
        Some(Self {
            kind,
            size: size.map(i64::from),
            window,
            activation: Activation::of_layer(option!(
                from,
                Pool2DOptions::VT_FUSED_ACTIVATION_FUNCTION
            ))?,
        })
    }
}
