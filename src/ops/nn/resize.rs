//! Resizing that works at any image size: bilinear and nearest.

use crate::diagnostic::{Result, ensure};
use crate::ir::op::Sampling;
use crate::ir::{Builder, DType, Dim, Fact, Op, Value};
use crate::ops::{Args, Entry, op};

pub const ENTRIES: &[Entry] = &[
    op("ResizeBilinear", |b, args| {
        let [images, size] = args.operands()?;
        let images = b.cast(images, DType::F32)?;
        resize(b, Op::ResizeBilinear(sampling(args)?), images, size)
    }),
    op("ResizeNearestNeighbor", nearest),
];

pub fn sampling(args: &Args) -> Result<Sampling> {
    let align_corners = args.attrs.get_or("align_corners", false)?;
    let half_pixel_centers = args.attrs.get_or("half_pixel_centers", false)?;
    let both = align_corners && half_pixel_centers;
    ensure!(!both, InvalidModel, "`align_corners` and `half_pixel_centers` are both set");
    Ok(Sampling { align_corners, half_pixel_centers })
}

/// What is known of the height and width that `size` asks for.
pub fn new_size(b: &Builder, size: Value) -> Result<[Dim; 2]> {
    let [length] = b.shape_of_rank(size, "the size")?;
    let sound = b.dtype(size) == DType::I32 && length.may_equal(Dim::Fixed(2));
    ensure!(sound, InvalidModel, "the size must be two int32 values, not {}", b.fact(size));
    let sizes = b.elements(size).and_then(|sizes| sizes.try_into().ok());
    let sizes = sizes.unwrap_or([Dim::Unknown; 2]);
    let positive = sizes.iter().filter_map(|size| size.fixed()).all(|size| size > 0);
    ensure!(positive, InvalidModel, "the size must be positive");
    Ok(sizes)
}

fn resize(b: &mut Builder, op: Op, images: Value, size: Value) -> Result<Value> {
    let input @ [batch, rows, columns, channels] = b.shape_of_rank(images, "the images")?;
    ensure!(!rows.is(0) && !columns.is(0), InvalidModel, "the images are empty");
    let [height, width] = new_size(b, size)?;
    let shape = [batch, height, width, channels];
    if shape == input {
        return Ok(images);
    }
    let size = b.reshape_to(size, &[Dim::Fixed(2)])?;
    b.push(op, &[images, size], Fact::new(b.dtype(images), shape))
}

/// The kernel lacks most types, and picks other pixels for 8-bit ones. So for those it resizes the
/// numbers of the rows and of the columns, which then pick the pixels.
fn nearest(b: &mut Builder, args: &Args) -> Result<Value> {
    let [mut images, size] = args.operands()?;
    let op = Op::ResizeNearest(sampling(args)?);
    if b.dtype(images) == DType::F32 {
        return resize(b, op, images, size);
    }
    b.shape_of_rank::<4>(images, "the images")?;
    new_size(b, size)?;
    for axis in [1, 2] {
        let length = b.dim(images, axis)?;
        let numbers = b.iota(length)?;
        let numbers = b.cast(numbers, DType::F32)?;
        let numbers =
            b.reshape_to(numbers, &[Dim::Fixed(1), Dim::Unknown, Dim::Fixed(1), Dim::Fixed(1)])?;
        let sizes = [b.index_axis(size, 0, axis as i64 - 1)?, b.int(1)];
        let sizes = b.pack(&sizes, 0)?;
        let picked = resize(b, op.clone(), numbers, sizes)?;
        let picked = b.squeeze(picked, &[0, 2, 3])?;
        let picked = b.cast(picked, DType::I32)?;
        images = b.gather(images, picked, axis, 0)?;
    }
    Ok(images)
}
