//! Resizing at any image size.

use super::gather::gathered;
use crate::ir::DType::F32;
pub use crate::ir::Sampling;
use crate::ir::{
    AxisMap, DType, Dim, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator, Reach, Run,
    Scaling, Tensor, Union, Work, operands, option, options,
};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema::{BuiltinOperator as B, BuiltinOptions};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResizeBilinear(pub Sampling);

operands!(ResizeBilinear { IMAGES: Data, SIZE: Sizes });

impl Operator for ResizeBilinear {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        ensure!(x[Self::IMAGES].dtype == F32, InvalidModel, "the images must be float32");
        resized(x)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let ([images], shape, Self(sampling)) = (x.first(), run.shape()?, self);
        let [rows, columns] = [1, 2].map(|axis| {
            let (from, to) = (images.shape()[axis], shape[axis]);
            let neighbours = |at: i64| {
                let (pixels, share) = sampling.neighbours(at, from, to);
                (pixels.map(|pixel| pixel as usize), share)
            };
            Vec::from_iter((0..to).map(neighbours))
        });
        let [height, width, channels] = [1, 2, 3].map(|axis| images.shape()[axis] as usize);
        let images = images.f32s()?;
        run.produce(channels, |start, piece| {
            for (pixel, blended) in (start / channels..).zip(piece.chunks_mut(channels)) {
                let line = pixel / columns.len();
                let ((ys, down), (xs, across)) =
                    (rows[line % rows.len()], columns[pixel % columns.len()]);
                let corners = ys.map(|y| {
                    xs.map(|x| &images[((line / rows.len() * height + y) * width + x) * channels..])
                });
                blend(corners, [down, across], blended);
            }
        })
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let Sampling { align_corners, half_pixel_centers } = self.0;
        let options = options!(ResizeBilinearOptions ResizeBilinearOptionsArgs { align_corners, half_pixel_centers });
        let version = if half_pixel_centers { (3, "2.2.0") } else { (1, "1.7.0") };
        Encoding::builtin(B::RESIZE_BILINEAR, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::RESIZE_BILINEAR)?;
        // The oldest files repeat the size in two fields that no kernel reads.
        from.skip(Union::First(BuiltinOptions::ResizeBilinearOptions), &[4, 6]);
        Some(Self(Sampling {
            align_corners: option!(from, ResizeBilinearOptions::VT_ALIGN_CORNERS),
            half_pixel_centers: option!(from, ResizeBilinearOptions::VT_HALF_PIXEL_CENTERS),
        }))
    }

    fn integers(&self) -> Integers {
        Scaling::Averages.since((2, "1.14.0"), (4, "2.5.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        resized_axes(x, y, Reach::Linear(self.0))
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::products(y[0].dims(), &[Dim::Fixed(3)])
    }
}

/// The channels of a point between two rows of two pixels.
pub(super) fn blend(corners: [[&[f32]; 2]; 2], [down, across]: [f32; 2], blended: &mut [f32]) {
    for (at, y) in blended.iter_mut().enumerate() {
        let [top, bottom] = corners.map(|[left, right]| left[at] + (right[at] - left[at]) * across);
        *y = top + (bottom - top) * down;
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ResizeNearest(pub Sampling);

operands!(ResizeNearest { IMAGES: Data, SIZE: Sizes });

impl Operator for ResizeNearest {
    const EFFECT: Effect = Effect::FOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        resized(x)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let (mut images, shape, Self(sampling)) = (x[Self::IMAGES].clone(), run.shape()?, self);
        for axis in [1, 2] {
            let mut sizes = images.shape().to_vec();
            let from = std::mem::replace(&mut sizes[axis], shape[axis]);
            let nearest = |at| sampling.nearest(at, from, shape[axis]);
            images =
                gathered(&images, &Vec::from_iter((0..shape[axis]).map(nearest)), axis, 0, &sizes)?;
        }
        Ok(vec![images])
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        let Sampling { align_corners, half_pixel_centers } = self.0;
        let options = options!(ResizeNearestNeighborOptions ResizeNearestNeighborOptionsArgs { align_corners, half_pixel_centers });
        let version =
            if align_corners || half_pixel_centers { (3, "2.3.0") } else { (1, "1.13.1") };
        Encoding::builtin(B::RESIZE_NEAREST_NEIGHBOR, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        from.is(B::RESIZE_NEAREST_NEIGHBOR)?;
        Some(Self(Sampling {
            align_corners: option!(from, ResizeNearestNeighborOptions::VT_ALIGN_CORNERS),
            half_pixel_centers: option!(from, ResizeNearestNeighborOptions::VT_HALF_PIXEL_CENTERS),
        }))
    }

    fn integers(&self) -> Integers {
        Scaling::Moves.since((2, "1.14.0"), (4, "2.4.0"))
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        resized_axes(x, y, Reach::Nearest(self.0))
    }

    fn work(&self, _: Operands<Fact>, y: &[Fact]) -> Work {
        Work::steps(y)
    }
}

fn resized(x: Operands<Fact>) -> Result<Vec<Fact>> {
    let [images, size] = x.first();
    let [batch, rows, columns, channels] = images.of_rank("the images")?;
    ensure!(!rows.is(0) && !columns.is(0), InvalidModel, "the images are empty");
    let [height, width] = new_size(size)?;
    Ok(vec![Fact::new(images.dtype, [batch, height, width, channels])])
}

/// What is known of the height and width that `size` asks for.
pub fn new_size(size: &Fact) -> Result<[Dim; 2]> {
    let [length] = size.of_rank("the size")?;
    let sound = size.dtype == DType::I32 && length.may_equal(Dim::Fixed(2));
    ensure!(sound, InvalidModel, "the size must be two int32 values, not {size}");
    let sizes = size.elements().and_then(|sizes| sizes.try_into().ok());
    let sizes = sizes.unwrap_or([Dim::Unknown; 2]);
    let positive = sizes.iter().filter_map(|size| size.fixed()).all(|size| size > 0);
    ensure!(positive, InvalidModel, "the size must be positive");
    Ok(sizes)
}

fn resized_axes(x: Operands<Fact>, y: &[Fact], spatial: Reach) -> Vec<AxisMap> {
    vec![AxisMap::new(x, &y[0]).each(0, |axis| [Reach::Same, spatial, spatial, Reach::Same][axis])]
}
