//! Resizing that works at any image size: bilinear and nearest.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{
    Casts, Fills, Formulas, Lookups, Products, Reshapes, Sizes, Slices, Transposes,
};
use crate::ir::operators::{ResizeBilinear, ResizeNearest, Sampling, new_size};
use crate::ir::{Builder, DType, Dim, Operator, Value};
use crate::support::diagnostic::{Result, ensure};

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
    op("ResizeBilinearGrad", |b, args| {
        let [gradient, images] = args.operands()?;
        b.shape_of_rank::<4>(images, "the images")?;
        let size = [b.dim(images, 1)?, b.dim(images, 2)?];
        let spread = pass_back(b, ResizeBilinear(sampling(args)?), gradient, size)?;
        b.cast(spread, b.dtype(images))
    }),
    op("ResizeNearestNeighborGrad", |b, args| {
        let [gradient, size] = args.operands()?;
        new_size(b.fact(size))?;
        let size = [b.index_axis(size, 0, 0)?, b.index_axis(size, 0, 1)?];
        let op = ResizeNearest(sampling(args)?);
        b.in_float32([gradient], |b, [gradient]| pass_back(b, op, gradient, size))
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

/// The gradient by images of this height and width. Resizing an identity matrix shows what each of
/// their pixels adds to each of the result's.
fn pass_back(
    b: &mut Builder,
    op: impl Operator,
    mut gradient: Value,
    size: [Value; 2],
) -> Result<Value> {
    b.shape_of_rank::<4>(gradient, "the gradient")?;
    for (axis, length) in [(2, size[1]), (1, size[0])] {
        let numbers = [b.column_of_numbers(length)?, b.iota(length)?];
        let identity = b.formula(numbers, |[row, column]| row.eq(column).cast(DType::F32))?;
        let identity = b.with_leading_ones(identity, 4)?;
        let resized = b.dims_vector(&[Dim::Fixed(1), b.shape(gradient)[axis]])?;
        let shares = resize(b, op.clone(), identity, resized)?;
        let shares = b.squeeze(shares, &[0, 1])?;
        let mut swap = [0, 1, 2, 3];
        swap.swap(axis, 3);
        let lanes = b.transpose(gradient, &swap)?;
        let lanes = b.matmul(lanes, shares, false, false)?;
        gradient = b.transpose(lanes, &swap)?;
    }
    Ok(gradient)
}
