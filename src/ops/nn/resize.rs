//! Resizing that works at any image size: bilinear, nearest, and of cropped boxes.

use crate::diagnostic::{Result, bail, ensure};
use crate::ir::op::{Binary, Sampling, Unary};
use crate::ir::{Builder, DType, Dim, Fact, Op, Value};
use crate::ops::{Args, Entry, op};

pub const ENTRIES: &[Entry] = &[
    op("ResizeBilinear", |b, args| {
        let [images, size] = args.operands()?;
        let images = b.cast(images, DType::F32)?;
        resize(b, Op::ResizeBilinear(sampling(args)?), images, size)
    }),
    op("ResizeNearestNeighbor", nearest),
    op("CropAndResize", crop_and_resize),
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

/// The kernel lacks most types, and picks other pixels for 8-bit ones. So for those it resizes a
/// column of row numbers and a row of column numbers, which then pick the pixels.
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
        let numbers = b.along_axis(numbers, 1, 4)?;
        let sizes = [b.index_axis(size, 0, axis as i64 - 1)?, b.int(1)];
        let sizes = b.pack(&sizes, 0)?;
        let picked = resize(b, op.clone(), numbers, sizes)?;
        let picked = b.squeeze(picked, &[0, 2, 3])?;
        let picked = b.cast(picked, DType::I32)?;
        images = b.gather(images, picked, axis, 0)?;
    }
    Ok(images)
}

/// Where the crops sample one axis of the image. Each broadcasts to `[boxes, height, width]`.
struct Samples {
    /// Clamped to the image.
    position: Value,
    inside: Value,
}

fn crop_and_resize(b: &mut Builder, args: &Args) -> Result<Value> {
    let [images, boxes, image_indices, size] = args.operands()?;
    b.shape_of_rank::<4>(images, "the images")?;
    let [_, corners] = b.shape_of_rank(boxes, "the boxes")?;
    ensure!(corners.may_equal(Dim::Fixed(4)), InvalidModel, "a box must have 4 coordinates");
    b.shape_of_rank::<1>(image_indices, "the box indices")?;
    new_size(b, size)?;
    let (down, across) = (samples(b, images, boxes, size, 1)?, samples(b, images, boxes, size, 2)?);

    let pixels = b.merge_leading_axes(images, 3)?;
    let (height, width) = (b.dim(images, 1)?, b.dim(images, 2)?);
    let first_row = b.mul(image_indices, height)?;
    let first_row = b.along_axis(first_row, 0, 3)?;
    let pixel = |b: &mut Builder, row, column| {
        let (row, column) = (b.cast(row, DType::I32)?, b.cast(column, DType::I32)?);
        let row = b.add(first_row, row)?;
        let start = b.mul(row, width)?;
        let index = b.add(start, column)?;
        let picked = b.gather(pixels, index, 0, 0)?;
        b.cast(picked, DType::F32)
    };
    let crops = match args.attrs.get_or("method", "bilinear")? {
        "bilinear" => interpolate(b, down.position, |b, row| {
            interpolate(b, across.position, |b, column| pixel(b, row, column))
        })?,
        "nearest" => {
            let (row, column) = (round_up(b, down.position)?, round_up(b, across.position)?);
            pixel(b, row, column)?
        }
        other => bail!(InvalidModel, "there is no method `{other}`"),
    };
    let inside = b.binary(Binary::And, down.inside, across.inside)?;
    let inside = b.expand_dims(inside, 3)?;
    let outside = b.scalar(DType::F32, args.attrs.get_or("extrapolation_value", 0f32)?.into())?;
    b.select(inside, crops, outside)
}

/// Follows TensorFlow's order of operations, since rounding decides what lies inside the image.
fn samples(
    b: &mut Builder,
    images: Value,
    boxes: Value,
    size: Value,
    axis: usize,
) -> Result<Samples> {
    let edge = |b: &mut Builder, column: usize| {
        let edges = b.index_axis(boxes, 1, column as i64)?;
        b.along_axis(edges, 0, 3)
    };
    let (low, high) = (edge(b, axis - 1)?, edge(b, axis + 1)?);
    let (length, count) = (b.dim(images, axis)?, b.index_axis(size, 0, axis as i64 - 1)?);
    let Some(steps) = b.ints(count).map(|count| count[0] - 1) else {
        bail!(UnsupportedUse, "the crop size must be a constant");
    };
    let (zero, one) = (b.scalar(DType::F32, 0.0)?, b.scalar(DType::F32, 1.0)?);
    let length = b.cast(length, DType::F32)?;
    let last = b.sub(length, one)?;
    let exact = if steps == 0 {
        let (sum, half) = (b.add(low, high)?, b.scalar(DType::F32, 0.5)?);
        let centre = b.mul(sum, half)?;
        b.mul(centre, last)?
    } else {
        let (span, steps) = (b.sub(high, low)?, b.scalar(DType::F32, steps as f64)?);
        let span = b.mul(span, last)?;
        let (step, indices) = (b.div(span, steps)?, b.iota(count)?);
        let indices = b.cast(indices, DType::F32)?;
        let indices = b.along_axis(indices, axis, 3)?;
        let (start, offsets) = (b.mul(low, last)?, b.mul(indices, step)?);
        b.add(start, offsets)?
    };
    let position = b.binary(Binary::Maximum, exact, zero)?;
    let position = b.binary(Binary::Minimum, position, last)?;
    Ok(Samples { position, inside: b.binary(Binary::Equal, position, exact)? })
}

/// Blends what `sample` gives at the whole numbers on both sides of `position`.
fn interpolate(
    b: &mut Builder,
    position: Value,
    sample: impl Fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let (below, above) = (b.unary(Unary::Floor, position)?, b.unary(Unary::Ceil, position)?);
    let (low, high) = (sample(b, below)?, sample(b, above)?);
    let (rise, fraction) = (b.sub(high, low)?, b.sub(position, below)?);
    let fraction = b.expand_dims(fraction, 3)?;
    let step = b.mul(rise, fraction)?;
    b.add(low, step)
}

/// The nearest whole number, with halves going up.
fn round_up(b: &mut Builder, position: Value) -> Result<Value> {
    let half = b.scalar(DType::F32, 0.5)?;
    let raised = b.add(position, half)?;
    b.unary(Unary::Floor, raised)
}
