//! Ops that read an image at computed places.
//!
//! Each is a few gathers of whole pixels, weighted and summed. The weights are plain arithmetic, which the GPU runs.

use super::attributes::Attributes;
use super::convolution::taps;
use super::sizes::Indices;
use super::windows::Axis;
use crate::frontend::lower::source_op::{Args, SourceOp, left_out, op};
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Joins, Products, Reductions, Reshapes, Sizes, Term,
};
use crate::ir::operators::{Binary, Reduction, Unary};
use crate::ir::{Builder, DType, Dim, Value, fixed_dims, shape_of};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.GridSample", grid_sample),
    op("onnx.AffineGrid", affine_grid),
    op("onnx.RoiAlign", roi_align).note("Only the mode `avg`."),
    op("onnx.DeformConv", deformable).note("Of images, at fixed sizes."),
    left_out("onnx.MaxRoiPool", "Use `RoiAlign`."),
];

/// A whole coordinate that lies inside its axis, as a real, and its weight.
pub type Tap = [Value; 2];

/// Keys's kernel, at a distance that is not negative.
pub fn cubic(distance: Term, a: f64) -> Term {
    let (near, far) = (distance.min(1.0), distance.max(1.0).min(2.0));
    near.polynomial(&[a + 2.0, -a - 3.0, 0.0, 1.0])
        + far.polynomial(&[a, -5.0 * a, 8.0 * a, -4.0 * a])
}

/// 1 for a whole coordinate inside the axis, and else 0.
pub fn is_inside<'s>(at: Term<'s>, size: Term<'s>) -> Term<'s> {
    (at + 1.0).min(size - at).max(0.0).min(1.0)
}

pub fn clamped<'s>(at: Term<'s>, size: Term<'s>) -> Term<'s> {
    at.min(size - 1.0).max(0.0)
}

fn real_size(b: &mut Builder, x: Value, axis: usize) -> Result<Value> {
    b.dim(x, axis).and_then(|size| b.cast(size, DType::F32))
}

/// The two pixels around `at`. Those outside the axis count as zeros.
fn linear_taps(b: &mut Builder, at: Value, size: Value) -> Result<Vec<Tap>> {
    let tap = |step: f64| {
        let pixel = b.formula([at], |[at]| at.floor() + step)?;
        let weight = b.formula([at, pixel, size], |[at, pixel, size]| {
            (1.0 - (at - pixel).abs()) * is_inside(pixel, size)
        })?;
        Ok([b.formula([pixel, size], |[pixel, size]| clamped(pixel, size))?, weight])
    };
    [0.0, 1.0].map(tap).into_iter().collect()
}

/// `images` has its channels last. The int32 `image` and the taps of each axis broadcast to the places that are read.
fn sampled(b: &mut Builder, images: Value, image: Value, axes: &[Vec<Tap>]) -> Result<Value> {
    let mut corners = vec![[image, b.scalar(DType::F32, 1.0)?]];
    for (axis, taps) in (1..).zip(axes) {
        let (size, outer) = (b.dim(images, axis)?, std::mem::take(&mut corners));
        for ([place, share], &[pixel, weight]) in
            outer.into_iter().flat_map(|corner| taps.iter().map(move |tap| (corner, tap)))
        {
            let place = b.formula([place, size, pixel], |[place, size, pixel]| {
                place * size + pixel.cast(DType::I32)
            })?;
            corners.push([place, b.mul(share, weight)?]);
        }
    }
    let (pixels, channels) =
        (b.merge_leading(images, axes.len() + 1)?, b.shape(images)[axes.len() + 1]);
    let (mut sum, shape) =
        (b.scalar(DType::F32, 0.0)?, [b.shape(corners[0][0]), vec![channels]].concat());
    for [places, weights] in corners {
        let weights = b
            .broadcast_like(weights, places)
            .and_then(|it| b.reshape_to(it, &[Dim::Unknown, Dim::Fixed(1)]))?;
        let read = b.flatten(places).and_then(|places| b.gather(pixels, places, 0, 0))?;
        sum = b.formula([sum, read, weights], |[sum, read, weights]| {
            sum + read.cast(DType::F32) * weights
        })?;
    }
    b.cast(sum, b.dtype(images)).and_then(|sum| b.reshape_to(sum, &shape))
}

/// Mirrors at the centres of the outer pixels if the corners are aligned, and else at their edges.
fn reflected<'s>(at: Term<'s>, size: Term<'s>, is_aligned: bool) -> Term<'s> {
    let (low, span) = if is_aligned { (0.0, (size - 1.0).max(1e-3)) } else { (-0.5, size) };
    let phase = (at - low) - ((at - low) / (span * 2.0)).floor() * (span * 2.0);
    span - (phase - span).abs() + low
}

fn grid_sample(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x, grid], is_aligned) = (args.operands()?, args.flag("align_corners", false)?);
    let mode = args.word("mode", &["linear", "bilinear", "nearest", "cubic", "bicubic"])?;
    let (outside, rank) =
        (args.word("padding_mode", &["zeros", "border", "reflection"])?, b.rank(x));
    ensure!(
        (3..=5).contains(&rank) && b.rank(grid) == rank,
        UnsupportedUse,
        "it takes from 1 to 3 spatial axes"
    );
    let inward = |b: &mut Builder, operands| {
        b.formula(operands, |[at, size]| {
            clamped(
                if outside == "reflection" { reflected(at, size, is_aligned) } else { at },
                size,
            )
        })
    };
    // The grid has the coordinates in the opposite order of the axes.
    let (grid, mut axes) = (
        b.cast(grid, DType::F32).and_then(|it| b.unpack(it, rank - 1, rank as i64 - 2))?,
        Vec::new(),
    );
    for (axis, &at) in (2..).zip(grid.iter().rev()) {
        let size = real_size(b, x, axis)?;
        let at = b.formula([at, size], |[at, size]| {
            if is_aligned {
                (at + 1.0) / 2.0 * (size - 1.0)
            } else {
                ((at + 1.0) * size - 1.0) / 2.0
            }
        })?;
        let near = if outside == "zeros" { at } else { inward(b, [at, size])? };
        axes.push(match mode {
            "nearest" => {
                let pixel = b.unary(Unary::Round, near)?;
                let weight = b.formula([pixel, size], |[pixel, size]| is_inside(pixel, size))?;
                vec![[b.formula([pixel, size], |[pixel, size]| clamped(pixel, size))?, weight]]
            }
            "linear" | "bilinear" => linear_taps(b, near, size)?,
            _ => {
                let mut taps = Vec::new();
                for step in [-1.0, 0.0, 1.0, 2.0] {
                    let pixel = b.formula([at], |[at]| at.floor() + step)?;
                    let weight = b.formula([at, pixel, size], |[at, pixel, size]| {
                        let weight = cubic((at - pixel).abs(), -0.75);
                        if outside == "zeros" { weight * is_inside(pixel, size) } else { weight }
                    })?;
                    taps.push([
                        inward(b, [pixel, size]).and_then(|it| b.unary(Unary::Round, it))?,
                        weight,
                    ]);
                }
                taps
            }
        });
    }
    let image = b.dim(x, 0).and_then(|count| b.positions_on(count, 0, rank - 1))?;
    b.on_last_axis(x, 1, |b, images| sampled(b, images, image, &axes))
}

fn affine_grid(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([matrices, shape], is_aligned) = (args.operands()?, args.flag("align_corners", false)?);
    let (sizes, [batch, rows, _]) =
        (b.bound_list(shape)?, b.shape_of_rank(matrices, "the matrices")?);
    let count = sizes.len().saturating_sub(2);
    let columns = b.unpack(matrices, 2, count as i64 + 1)?;
    let spread = [vec![batch], vec![Dim::Fixed(1); count], vec![rows]].concat();
    let mut grid = b.reshape_to(columns[count], &spread)?;
    for (at, &size) in sizes.iter().skip(2).enumerate() {
        let operands = [
            grid,
            b.reshape_to(columns[count - 1 - at], &spread)?,
            b.positions_on(size, at + 1, count + 2)?,
            size,
        ];
        grid = b.formula(operands, |[grid, column, at, size]| {
            let [at, size] = [at, size].map(|it| it.cast(grid.dtype()));
            grid + column
                * (if is_aligned {
                    at * 2.0 / (size - 1.0).max(1.0)
                } else {
                    (at * 2.0 + 1.0) / size
                } - 1.0)
        })?;
    }
    Ok(grid)
}

/// Every bin gets as many samples as that of the largest box needs, and the spare ones weigh nothing.
fn roi_align(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x, boxes, image], scale, ratio) =
        (args.operands()?, args.float("spatial_scale", 1.0)?, args.int("sampling_ratio", 0)?);
    args.word("mode", &["avg"])?;
    let is_centred = args.opset() >= 16
        && args.word("coordinate_transformation_mode", &["half_pixel", "output_half_pixel"])?
            == "half_pixel";
    let ([count, _], [_, channels, _, _]) =
        (b.shape_of_rank(boxes, "the boxes")?, b.shape_of_rank(x, "the images")?);
    let corners = b.formula([boxes], |[boxes]| {
        boxes.cast(DType::F32) * scale - if is_centred { 0.5 } else { 0.0 }
    })?;
    let (corners, mut axes, mut sizes) =
        (b.split(corners, 1, &[1; 4])?, Vec::new(), vec![b.dim(boxes, 0)?]);
    for (axis, name, [low, high]) in [(1, "output_height", [1, 3]), (2, "output_width", [0, 2])] {
        let (bins, size) = (args.int(name, 1)?, real_size(b, x, axis + 1)?);
        let bin = b.formula([corners[low], corners[high]], |[low, high]| {
            (if is_centred { high - low } else { (high - low).max(1.0) }) / bins as f64
        })?;
        let own = if ratio > 0 {
            b.scalar(DType::F32, ratio as f64)?
        } else {
            b.unary(Unary::Ceil, bin)?
        };
        let most = b.reduce(Reduction::Max, own, &Vec::from_iter(0..b.rank(own)), false)?;
        let most = b.formula([most], |[most]| most.max(1.0).cast(DType::I32))?;
        sizes.extend([b.int(bins), most]);
        let numbers = b.mul(sizes[2 * axis - 1], most).and_then(|all| b.iota(all))?;
        let sample =
            b.formula([numbers, most], |[numbers, most]| numbers.floor_mod(most).cast(DType::F32))?;
        let at = b.formula(
            [corners[low], bin, own, numbers, most, sample],
            |[low, bin, own, numbers, most, sample]| {
                low + numbers.floor_div(most).cast(DType::F32) * bin
                    + (sample + 0.5) * bin / own.max(1.0)
            },
        )?;
        let share = b.formula([at, size, own, sample], |[at, size, own, sample]| {
            let counts = at
                .binary(Binary::GreaterEqual, -1.0)
                .and(at.binary(Binary::LessEqual, size))
                .and(sample.lt(own));
            (1.0 / own.max(1.0)).when(counts, 0.0)
        })?;
        let near = b.formula([at, size], |[at, size]| clamped(at, size))?;
        let taps = linear_taps(b, near, size)?.into_iter().map(|[pixel, weight]| {
            let weight = b.mul(weight, share)?;
            Ok([b.expand_dims(pixel, 3 - axis)?, b.expand_dims(weight, 3 - axis)?])
        });
        axes.push(taps.collect::<Result<_>>()?);
    }
    let image =
        b.index32(image).and_then(|it| b.reshape_to(it, &[count, Dim::Fixed(1), Dim::Fixed(1)]))?;
    b.on_last_axis(x, 1, |b, images| {
        let (read, channels) = (sampled(b, images, image, &axes)?, b.dim_scalar(channels)?);
        let rows = b.mul(sizes[0], sizes[1])?;
        let read = b.reshape_to_sizes(read, &[rows, sizes[2], sizes[3], sizes[4], channels])?;
        let sums = b.reduce(Reduction::Sum, read, &[1, 3], false)?;
        b.reshape_to_sizes(sums, &[sizes[0], sizes[1], sizes[3], channels])
    })
}

/// Each group of offsets reads its channels as an image of its own. What they read is then one product with the filter.
fn deformable(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x, filter, offsets], [groups, sets]) =
        (args.first()?, [args.int("group", 1)?, args.int("offset_group", 1)?]);
    let axes = Axis::of(b, args, x, &taps(b, filter)?)?;
    let shapes = [x, filter, offsets].map(|it| fixed_dims(&b.shape(it)).unwrap_or_default());
    let [&[batch, channels, height, width], &[units, _, high, wide], &[_, _, rows, columns]] =
        shapes.each_ref().map(|it| &it[..])
    else {
        bail!(UnsupportedUse, "it takes images, at fixed sizes");
    };
    ensure!(groups > 0 && sets > 0, InvalidModel, "the numbers of groups must be positive");
    let (taps, places) = (high * wide, rows * columns);
    let offsets = b
        .reshape_to(offsets, &shape_of(&[batch * sets, taps, 2, places]))
        .and_then(|it| b.unpack(it, 2, 2))?;
    let (counts, mut read) = ([taps, places].map(|count| b.int(count)), Vec::new());
    let numbers = [b.positions_on(counts[0], 0, 2)?, b.iota(counts[1])?];
    for (at, axis) in axes.iter().enumerate() {
        let kind = [Binary::FloorDiv, Binary::FloorMod][at];
        let place = b.formula([offsets[at], numbers[0], numbers[1]], |[offset, tap, place]| {
            let plain = tap.binary(kind, wide as f64) * axis.dilation as f64
                + place.binary(kind, columns as f64) * axis.stride as f64;
            (plain - axis.padding.unwrap_or_default()[0] as f64).cast(DType::F32)
                + offset.cast(DType::F32)
        })?;
        read.push(real_size(b, x, at + 2).and_then(|size| linear_taps(b, place, size))?);
    }
    let images = b
        .reshape_to(x, &shape_of(&[batch * sets, channels / sets, height, width]))
        .and_then(|it| b.move_axis(it, 1, 3))?;
    let count = b.int(batch * sets);
    let mut patches =
        b.positions_on(count, 0, 3).and_then(|image| sampled(b, images, image, &read))?;
    if let Some(mask) = args.given(4) {
        patches = b
            .reshape_to(mask, &shape_of(&[batch * sets, taps, places, 1]))
            .and_then(|mask| b.mul(patches, mask))?;
    }
    let depth = channels / groups * taps;
    let patches = b
        .move_axis(patches, 3, 1)
        .and_then(|it| b.reshape_to(it, &shape_of(&[batch, groups, depth, places])))?;
    let y = b
        .reshape_to(filter, &shape_of(&[groups, units / groups, depth]))
        .and_then(|it| b.matmul(it, patches, false, false))?;
    let y = b.reshape_to(y, &shape_of(&[batch, units, rows, columns]))?;
    args.given(3).map_or(Ok(y), |bias| b.vector_on_axis(bias, 1, 4).and_then(|bias| b.add(y, bias)))
}
