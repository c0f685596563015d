//! Resizing that works at any image size: bilinear and nearest.

use crate::compose::{Casts, Reshapes};
use crate::diagnostic::{Result, ensure};
use crate::ir::{Builder, DType, Dim, Operator, Value};
use crate::lower::tensorflow::{Args, SourceOp, op};
use crate::operators::{ResizeBilinear, ResizeNearest, Sampling};

pub const ENTRIES: &[SourceOp] = &[
    op("ResizeBilinear", |b, args| {
        let [images, size] = args.operands()?;
        let images = b.cast(images, DType::F32)?;
        resize(b, ResizeBilinear(sampling(args)?), images, size)
    }),
    op("ResizeNearestNeighbor", |b, args| {
        let [images, size] = args.operands()?;
        resize(b, ResizeNearest(sampling(args)?), images, size)
    }),
];

pub fn sampling(args: &Args) -> Result<Sampling> {
    let align_corners = args.attrs.get_or("align_corners", false)?;
    let half_pixel_centers = args.attrs.get_or("half_pixel_centers", false)?;
    let both = align_corners && half_pixel_centers;
    ensure!(!both, InvalidModel, "`align_corners` and `half_pixel_centers` are both set");
    Ok(Sampling { align_corners, half_pixel_centers })
}

fn resize(b: &mut Builder, op: impl Operator, images: Value, size: Value) -> Result<Value> {
    if op.infer(b.facts(&[images, size]))?[0].dims() == b.shape(images) {
        return Ok(images);
    }
    let size = b.reshape_to(size, &[Dim::Fixed(2)])?;
    b.push(op, &[images, size])
}
