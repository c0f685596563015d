//! The custom operators whose kernels are in LiteRT's repository, but not in its packages.

use super::broadcast::volume;
use super::resize::blend;
use crate::ir::DType::{F32, I32};
use crate::ir::operators::Padding;
use crate::ir::{
    AxisMap, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Reach, Run,
    Tensor, Work, operands,
};
use crate::support::diagnostic::{Result, ensure};

pub const PERCEPTION_KERNELS: &str =
    "github.com/google-ai-edge/LiteRT, in tflite/kernels/perception";

/// Samples an image bilinearly at each position minus its flow, clamped to the edge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DenseImageWarp;

operands!(DenseImageWarp { IMAGE: Data, FLOW: Data });

impl Operator for DenseImageWarp {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [image, flow] = x.first();
        let [batch, height, width, _] = image.of_rank("the image")?;
        let fits = flow.may_equal(&Fact::new(F32, [batch, height, width, Dim::Fixed(2)]))
            && [height, width].iter().all(|side| side.fixed().is_none_or(|size| size >= 2));
        ensure!(fits, InvalidModel, "cannot warp {image} by {flow}");
        Ok(vec![image.without_value()])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let shape = run.shape()?;
        let [height, width, channels] = [1, 2, 3].map(|axis| shape[axis] as usize);
        let (image, flow) = (x[Self::IMAGE].f32s()?, x[Self::FLOW].f32s()?);
        run.produce(channels, |start, piece| {
            for (pixel, warped) in (start / channels..).zip(piece.chunks_mut(channels)) {
                let own = [(pixel / width % height, height), (pixel % width, width)];
                let [(top, down), (left, across)] = [0, 1].map(|axis| {
                    let exact = own[axis].0 as f32 - flow[2 * pixel + axis];
                    let below = (exact as usize).min(own[axis].1 - 2);
                    (below, (exact - below as f32).clamp(0.0, 1.0))
                });
                let first = pixel - pixel % (height * width);
                let corners = [top, top + 1].map(|y| {
                    [left, left + 1].map(|x| &image[(first + y * width + x) * channels..])
                });
                blend(corners, [down, across], warped);
            }
        })
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Ok(Encoding::Custom {
            name: "DenseImageWarp",
            options: Vec::new(),
            source: Some(PERCEPTION_KERNELS),
        })
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.custom_options("DenseImageWarp")?.is_empty().then_some(Self)
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let map = AxisMap::new(x, &y[0]).same(Self::IMAGE, 0..4, 0).same(Self::FLOW, 0..3, 0);
        vec![map.link(Self::IMAGE, 1, 1, Reach::All).link(Self::IMAGE, 2, 2, Reach::All)]
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::products(y[0].dims(), &[Dim::Fixed(3)])
    }
}

/// Zeros, with each value at its flat index within its image. Of two for one index, the last counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MaxUnpooling {
    pub padding: Padding,
    pub size: [i32; 2],
    pub strides: [i32; 2],
}

operands!(MaxUnpooling { VALUES: Data, INDICES: Index });

impl Operator for MaxUnpooling {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [values, indices] = x.first();
        let shape = values.of_rank("the values")?;
        let fits = values.dtype == F32 && indices.may_equal(&Fact::new(I32, shape));
        ensure!(fits, InvalidModel, "indices {indices} do not fit values {values}");
        Ok(vec![Fact::new(F32, self.result_shape(shape))])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([values, indices], shape) = (x.first(), run.shape()?);
        let (given, area) = (volume(&values.shape()[1..]), volume(&shape[1..]));
        let mut unpooled = vec![0.0; volume(&shape)];
        for (at, (&value, index)) in values.f32s()?.iter().zip(indices.ints()?).enumerate() {
            ensure!(
                (0..area as i64).contains(&index),
                InvalidModel,
                "index {index} is outside an image"
            );
            unpooled[at / given * area + index as usize] = value;
        }
        Ok(vec![Tensor::from_f32s(F32, &shape, unpooled)?])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let &Self { padding, size, strides } = self;
        // The kernel casts its options to a `TfLitePoolParams`, whose last five fields it ignores.
        let padding = if padding == Padding::Same { 1 } else { 2 };
        let fields = [padding, strides[1], strides[0], size[1], size[0], 0, 0, 0, 0, 0];
        Ok(Encoding::Custom {
            name: "MaxUnpooling2D",
            options: fields.map(i32::to_le_bytes).concat(),
            source: Some(PERCEPTION_KERNELS),
        })
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let fields = Vec::from_iter(
            from.custom_options("MaxUnpooling2D")?
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(i32::from_le_bytes),
        );
        let [
            padding @ (1 | 2),
            across @ (1..),
            down @ (1..),
            width @ (1..),
            height @ (1..),
            0,
            _,
            _,
            _,
            _,
        ] = fields[..]
        else {
            return None;
        };
        let padding = if padding == 1 { Padding::Same } else { Padding::Valid };
        // MediaPipe has a kernel of this name, whose indices are reals that mean something else.
        (from.x.get(Self::INDICES)?.dtype == I32).then_some(Self {
            padding,
            size: [height, width],
            strides: [down, across],
        })
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![AxisMap::new(x, &y[0]).same(Self::VALUES, [0], 0).same(Self::INDICES, [0], 0)]
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(x.iter().chain(y))
    }
}

impl MaxUnpooling {
    pub fn result_shape(self, [batch, height, width, channels]: [Dim; 4]) -> [Dim; 4] {
        let last_window = if self.padding == Padding::Same { self.strides } else { self.size };
        let side = |size: Dim, axis: usize| {
            size.map(|size| {
                (size - 1) * i64::from(self.strides[axis]) + i64::from(last_window[axis])
            })
        };
        [batch, side(height, 0), side(width, 1), channels]
    }
}
