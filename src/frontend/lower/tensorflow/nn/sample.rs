//! Ops that read an image at computed positions. They follow TensorFlow's order of operations,
//! since rounding decides what lies inside the image.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Casts, Fills, Formulas, Gathers, Pads, Reshapes, Sizes, Slices, Term};
use crate::ir::operators::{Unary, check_type, new_size};
use crate::ir::{Builder, DType, Dim, Value, may_be_empty};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("CropAndResize", crop_and_resize).note("The crop size must be a constant."),
    op("ImageProjectiveTransformV2", |b, args| {
        let [images, transforms, size] = args.operands()?;
        let fill = b.scalar(DType::F32, 0.0)?;
        project(b, args, [images, transforms, size, fill])
    }),
    op("ImageProjectiveTransformV3", |b, args| project(b, args, args.operands()?)),
];

/// Moves a position into an axis of some length.
type Fold = for<'s> fn(Term<'s>, Term<'s>) -> Term<'s>;

fn crop_and_resize(b: &mut Builder, args: &Args) -> Result<Value> {
    let [images, boxes, indices, size] = args.operands()?;
    b.shape_of_rank::<4>(images, "the images")?;
    let [_, corners] = b.shape_of_rank(boxes, "the boxes")?;
    ensure!(corners.may_equal(Dim::Fixed(4)), InvalidModel, "a box must have 4 coordinates");
    let [Dim::Fixed(rows), Dim::Fixed(columns)] = new_size(b.fact(size))? else {
        bail!(UnsupportedUse, "the crop size must be a constant");
    };
    let blends = is_bilinear(args.attrs.get_or("method", "bilinear")?)?;
    let outside = f64::from(args.attrs.get_or("extrapolation_value", 0f32)?);
    let indices = b.vector_on_axis(indices, 0, 3)?;
    b.formula([images, boxes, indices, size], |[images, boxes, indices, size]| {
        let [(y, y_inside), (x, x_inside)] = [(1, rows), (2, columns)].map(|(axis, count)| {
            let (low, high) = (parameter(boxes, axis - 1), parameter(boxes, axis + 1));
            let last = length(images, axis) - 1.0;
            let exact = match count {
                1 => (low + high) * 0.5 * last,
                _ => low * last + grid(size, axis) * ((high - low) * last / (count - 1) as f64),
            };
            let position = exact.max(0.0).min(last);
            (position, position.eq(exact))
        });
        let crops = sample(y, x, blends, |y, x| pixels(images, indices, y, x));
        crops.when(per_pixel(y_inside.and(x_inside)), outside)
    })
}

fn project(b: &mut Builder, args: &Args, operands: [Value; 4]) -> Result<Value> {
    let [images, transforms, size, fill] = operands;
    b.shape_of_rank::<4>(images, "the images")?;
    let [_, parameters] = b.shape_of_rank(transforms, "the transforms")?;
    ensure!(parameters.may_equal(Dim::Fixed(8)), InvalidModel, "a transform must have 8 numbers");
    new_size(b.fact(size))?;
    let blends = is_bilinear(args.attrs.get("interpolation")?)?;
    let fold = fold(args.attrs.get_or("fill_mode", "CONSTANT")?)?;
    let dtype = b.dtype(images);
    check_type(dtype != DType::F64, dtype)?;
    let fill = b.cast(fill, dtype)?;
    let framed = b.pad(images, &[[0, 0], [1, 1], [1, 1], [0, 0]], Some(fill))?;
    let batch = b.dim(images, 0)?;
    let indices = b.iota(batch)?;
    let indices = b.vector_on_axis(indices, 0, 3)?;
    let operands = [images, framed, indices, transforms, size, fill];
    b.formula(operands, |[images, framed, indices, transforms, size, fill]| {
        let (row, column) = (grid(size, 1), grid(size, 2));
        let linear = |at| parameter(transforms, at) * column + parameter(transforms, at + 1) * row;
        let depth = linear(6) + 1.0;
        let visible = depth.ne(0.0);
        let [y, x] = [(1, 3), (2, 0)].map(|(axis, at)| {
            let position = (linear(at) + parameter(transforms, at + 2)) / depth.when(visible, 1.0);
            fold(position, length(images, axis))
        });
        let warped = sample(y, x, blends, |y, x| pixels(framed, indices, y + 1.0, x + 1.0));
        warped.when(per_pixel(visible), fill.cast(DType::F32)).cast(dtype)
    })
}

fn is_bilinear(method: &str) -> Result<bool> {
    match method {
        "bilinear" | "BILINEAR" => Ok(true),
        "nearest" | "NEAREST" => Ok(false),
        _ => bail!(InvalidModel, "there is no interpolation `{method}`"),
    }
}

fn fold(mode: &str) -> Result<Fold> {
    Ok(match mode {
        // Up to one pixel past each edge, where the image has been given a frame.
        "CONSTANT" => |at, length| at.max(-1.0).min(length),
        "NEAREST" => |at, length| at.max(0.0).min(length - 1.0),
        "REFLECT" => |at, length| {
            let phase = at - (at / (length * 2.0)).floor() * (length * 2.0);
            phase.min(length * 2.0 - phase - 1.0).max(0.0).min(length - 1.0)
        },
        "WRAP" => |at, length| {
            let turns = (at.abs() / (length - 1.0).max(1.0)).floor();
            let above = (at - length * turns).when(at.gt(length - 1.0), at);
            (at + length * (turns + 1.0)).when(at.lt(0.0), above).max(0.0).min(length - 1.0)
        },
        _ => bail!(InvalidModel, "there is no fill mode `{mode}`"),
    })
}

/// Blends the four pixels around each position, or takes the nearest one.
fn sample<'s>(
    y: Term<'s>,
    x: Term<'s>,
    blends: bool,
    pixel: impl Fn(Term<'s>, Term<'s>) -> Term<'s>,
) -> Term<'s> {
    if blends {
        return blend(y, |y| blend(x, |x| pixel(y, x)));
    }
    let round = |at: Term<'s>| at.sign() * (at.abs() + 0.5).floor();
    pixel(round(y), round(x))
}

fn blend<'s>(at: Term<'s>, read: impl Fn(Term<'s>) -> Term<'s>) -> Term<'s> {
    let (low, high) = (read(at.floor()), read(at.unary(Unary::Ceil)));
    low + (high - low) * per_pixel(at - at.floor())
}

/// The float32 pixels at whole positions that lie inside the images.
fn pixels<'s>(images: Term<'s>, index: Term<'s>, y: Term<'s>, x: Term<'s>) -> Term<'s> {
    let [height, width] = [1, 2].map(|axis| images.apply(|b, images| b.dim(images, axis)));
    let flat = (index * height + y.cast(DType::I32)) * width + x.cast(DType::I32);
    let all = images.apply(|b, images| {
        let all = b.merge_leading(images, 3)?;
        // An empty image is all outside, but its positions are still read.
        let spare = i64::from(may_be_empty(&b.shape(images)[1..3]));
        b.pad(all, &[[0, spare], [0, 0]], None)
    });

    all.apply(|b, all| b.gather(all, flat.value, 0, 0)).cast(DType::F32)
}

fn length(images: Term, axis: usize) -> Term {
    images.apply(|b, images| b.dim(images, axis)).cast(DType::F32)
}

/// One column of a table that has a row for each output image.
fn parameter(table: Term, column: usize) -> Term {
    let values = table.apply(|b, table| b.index_axis(table, 1, column as i64));
    values.apply(|b, values| b.vector_on_axis(values, 0, 3))
}

/// The numbers of the output's rows or columns, along that axis of `[image, row, column]`.
fn grid(size: Term, axis: usize) -> Term {
    let count = size.apply(|b, size| b.index_axis(size, 0, axis as i64 - 1));
    count
        .apply(Builder::iota)
        .cast(DType::F32)
        .apply(|b, numbers| b.vector_on_axis(numbers, axis, 3))
}

/// Adds the axis of the channels.
fn per_pixel(x: Term) -> Term {
    x.apply(|b, x| b.expand_dims(x, b.rank(x)))
}
