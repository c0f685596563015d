//! `Resize`, one axis at a time. Where LiteRT's kernels read the same pixels, they do the work.

use super::attributes::Attributes;
use super::sample::{clamped, cubic, is_inside};
use super::sizes::Indices;
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Arithmetic, Casts, Fills, Formulas, Gathers, Joins, Reshapes, Sizes, Term};
use crate::ir::operators::{Binary, ResizeBilinear, ResizeNearest, Unary};
use crate::ir::{Builder, DType, Dim, Sampling, Value};
use crate::support::diagnostic::{Result, ensure, error};

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.Resize", resize)
        .note("Scales must be constants. With `align_corners`, they must give whole sizes."),
    op("onnx.Upsample", resize),
];

const COORDINATES: &[&str] = &[
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "asymmetric",
    "align_corners",
    "tf_crop_and_resize",
    "tf_half_pixel_for_nn",
];
const SAMPLINGS: [Sampling; 3] = [
    Sampling { align_corners: false, half_pixel_centers: false },
    Sampling { align_corners: false, half_pixel_centers: true },
    Sampling { align_corners: true, half_pixel_centers: false },
];

/// The most pixels that one result blends on an axis.
const MAX_TAPS: f64 = 256.0;

struct Method {
    mode: &'static str,
    coordinates: &'static str,
    rounding: &'static str,
    antialiases: bool,
}

#[derive(Clone, Copy)]
struct Change {
    axis: usize,
    /// The new size, as an int32 scalar.
    size: Value,
    /// If the ratio of the sizes is not what counts, or is known although they are not.
    scale: Option<f32>,
    /// The start and the end of a crop, from 0 to 1.
    region: Option<[Value; 2]>,
}

fn resize(b: &mut Builder, args: &Args) -> Result<Value> {
    let (x, is_old) = (args.operand(0)?, args.opset() < 11);
    let method = Method {
        mode: args
            .word("mode", &["nearest", "linear", "bilinear", "cubic"])?
            .trim_start_matches("bi"),
        coordinates: if is_old {
            "asymmetric"
        } else {
            args.word("coordinate_transformation_mode", COORDINATES)?
        },
        rounding: if is_old {
            "old"
        } else {
            args.word(
                "nearest_mode",
                &["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"],
            )?
        },
        antialiases: args.flag("antialias", false)?,
    };
    let mut changes = changes(b, args, x)?;
    changes.retain(|it| {
        it.region.is_some()
            || it.scale.is_some_and(|scale| scale != 1.0)
            || b.elements(it.size) != Some(vec![b.shape(x)[it.axis]])
    });
    if let Some(y) = by_kernel(b, x, &changes, &method)? {
        return Ok(y);
    }
    let y = if method.mode == "nearest" || b.dtype(x).is_float() {
        x
    } else {
        return Err(error!(UnsupportedUse, "it interpolates only reals"));
    };
    changes.iter().try_fold(y, |y, change| along(b, args, y, change, &method))
}

fn changes(b: &mut Builder, args: &Args, x: Value) -> Result<Vec<Change>> {
    let axes = args.axes(b, usize::MAX, b.rank(x))?.unwrap_or_else(|| (0..b.rank(x)).collect());
    let given = |slot| args.given(slot).filter(|&it| b.shape(it) != [Dim::Fixed(0)]);
    let (scales, sizes) = (given(if args.opset() < 11 { 1 } else { 2 }), given(3));
    let crops = args.attrs.get_or("coordinate_transformation_mode", "")? == "tf_crop_and_resize";
    let region = given(1)
        .filter(|_| crops)
        .map(|region| {
            b.cast(region, DType::F32).and_then(|it| b.unpack(it, 0, 2 * axes.len() as i64))
        })
        .transpose()?;
    let scales: Option<Vec<f32>> = match scales.filter(|_| sizes.is_none()) {
        Some(scales) => Some(
            b.floats(scales)
                .ok_or_else(|| error!(UnsupportedUse, "the scales must be constants"))?
                .iter()
                .map(|&x| x as f32)
                .collect(),
        ),
        None => args.attrs.optional("scales")?,
    };
    let (sizes, mut changes) =
        (sizes.map(|sizes| b.bound_list(sizes)).transpose()?.unwrap_or_default(), Vec::new());
    ensure!(
        scales.as_ref().map_or(sizes.len(), Vec::len) == axes.len(),
        InvalidModel,
        "each axis needs a scale or a size"
    );
    let policy =
        args.word("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let mut common = None;
    for (&axis, &size) in axes.iter().zip(&sizes).filter(|_| policy != "stretch") {
        let own = b.shape(x)[axis]
            .fixed()
            .ok_or_else(|| error!(UnsupportedUse, "to keep the aspect ratio needs fixed sizes"))?;
        let scale = b.const_int(size, "a size")? as f32 / own as f32;
        common = Some(common.map_or(scale, |other: f32| {
            if policy == "not_larger" { other.min(scale) } else { other.max(scale) }
        }));
    }
    for (at, &axis) in axes.iter().enumerate() {
        let (own, scale) = (b.dim(x, axis)?, scales.as_ref().map(|all| all[at]).or(common));
        ensure!(
            scale.is_none_or(|scale| scale > 0.0 && scale < 1e9),
            InvalidModel,
            "a scale must be positive"
        );
        let size = match scale.map(f64::from) {
            Some(scale) if scale.fract() == 0.0 => b.with_scalar(Binary::Mul, own, scale)?,
            Some(scale) => b.formula([own], |[own]| {
                (own.cast(DType::F32) * scale + common.map_or(0.0, |_| 0.5)).cast(DType::I32)
            })?,
            None => sizes[at],
        };
        let region = region.as_ref().map(|all| [all[at], all[at + axes.len()]]);
        changes.push(Change {
            axis,
            size,
            scale,
            region: region
                .filter(|&[start, end]| !b.is_number(start, 0.0) || !b.is_number(end, 1.0)),
        });
    }
    Ok(changes)
}

/// Where on the axis each new pixel lies.
fn coordinates(b: &mut Builder, x: Value, change: &Change, method: &Method) -> Result<Value> {
    let own = b.dim(x, change.axis)?;
    if let (Some(scale), "align_corners") = (change.scale, method.coordinates) {
        let is_whole = scale.fract() == 0.0
            || b.uniform(own).is_some_and(|own| (own as f32 * scale).fract() == 0.0);
        ensure!(
            is_whole,
            UnsupportedUse,
            "with `align_corners` and a scale that gives no whole size, runtimes of ONNX differ"
        );
    }
    let [start, end] =
        change.region.unwrap_or([b.scalar(DType::F32, 0.0)?, b.scalar(DType::F32, 1.0)?]);
    b.formula([own, change.size, start, end], |[own, size, start, end]| {
        let [at, own, size] = [size.apply(Builder::iota), own, size].map(|it| it.cast(DType::F32));
        let scale = change.scale.map_or_else(
            || size / own,
            |scale| start.apply(|b, _| b.scalar(DType::F32, scale.into())),
        );
        let centred = (at + 0.5) / scale - 0.5;
        match method.coordinates {
            "half_pixel" => centred,
            "pytorch_half_pixel" => centred.when(size.gt(1.0), 0.0),
            "half_pixel_symmetric" => own / 2.0 * (1.0 - size / (scale * own)) + centred,
            "asymmetric" => at / scale,
            "tf_half_pixel_for_nn" => (at + 0.5) / scale,
            "align_corners" => at * (own - 1.0) / (size - 1.0).max(1.0),
            _ => (start * (own - 1.0) + at * (end - start) * (own - 1.0) / (size - 1.0).max(1.0))
                .when(size.gt(1.0), (start + end) * 0.5 * (own - 1.0)),
        }
    })
}

/// The coordinates, rounded if the mode is `nearest`, and moved inside the axis.
fn pixels(b: &mut Builder, x: Value, change: &Change, method: &Method) -> Result<Value> {
    let operands = [coordinates(b, x, change, method)?, b.dim(x, change.axis)?];
    b.formula(operands, |[at, size]| {
        let pixel = match method.rounding {
            _ if method.mode != "nearest" => at,
            "round_prefer_floor" => (at - 0.5).unary(Unary::Ceil),
            "round_prefer_ceil" => (at + 0.5).floor(),
            "ceil" => at.unary(Unary::Ceil),
            "old" if change.scale < Some(1.0) => at.unary(Unary::Ceil),
            _ => at.floor(),
        };
        clamped(pixel, size.cast(DType::F32))
    })
}

/// Whether the kernel reads the pixels that the source does.
fn agrees(
    b: &mut Builder,
    x: Value,
    change: &Change,
    method: &Method,
    sampling: Sampling,
) -> Result<bool> {
    let (is_nearest, wanted) = (method.mode == "nearest", pixels(b, x, change, method)?);
    if let (Some(wanted), Dim::Fixed(from @ 1..)) = (b.floats(wanted), b.shape(x)[change.axis]) {
        let to = wanted.len() as i64;
        let own = |at| match sampling.neighbours(at, from, to) {
            _ if is_nearest => sampling.nearest(at, from, to) as f64,
            ([low, high], share) => low as f64 + (high - low) as f64 * f64::from(share),
        };
        let is_close =
            |(at, wanted): (i64, f64)| (own(at) - wanted).abs() <= 1e-6 * (1.0 + wanted).min(1e5);
        return Ok((!method.antialiases || to >= from) && (0..).zip(wanted).all(is_close));
    }
    let is_whole = change.scale.is_some_and(|scale| scale.fract() == 0.0);
    let is_centred = matches!(method.coordinates, "half_pixel" | "half_pixel_symmetric")
        || is_whole && method.coordinates == "pytorch_half_pixel";
    let named = match (method.coordinates, method.rounding) {
        _ if !is_whole && (change.scale.is_some() || method.antialiases || is_nearest) => None,
        ("asymmetric", "floor" | "old") => Some(0),
        (_, "round_prefer_floor" | "round_prefer_ceil") if is_centred => Some(1),
        _ if is_nearest => None,
        ("asymmetric", _) => Some(0),
        ("align_corners", _) => Some(2),
        _ => is_centred.then_some(1),
    };
    Ok(named.is_some_and(|at| SAMPLINGS[at] == sampling))
}

/// For a sequence or an image, with its channels first or last.
fn by_kernel(
    b: &mut Builder,
    x: Value,
    changes: &[Change],
    method: &Method,
) -> Result<Option<Value>> {
    let rank = b.rank(x);
    let is_kept = |axis| changes.iter().all(|change| change.axis != axis);
    let channels = [1, rank.saturating_sub(1)]
        .into_iter()
        .find(|&axis| is_kept(axis) && is_kept(0) && (3..=4).contains(&rank));
    let fits = method.mode != "cubic"
        && b.dtype(x) == DType::F32
        && !changes.is_empty()
        && changes.iter().all(|it| it.region.is_none());
    let Some(channels) = channels.filter(|_| fits) else { return Ok(None) };
    for sampling in SAMPLINGS {
        if !changes.iter().try_fold(true, |all, change| {
            Result::Ok(all && agrees(b, x, change, method, sampling)?)
        })? {
            continue;
        }
        let mut sizes = b.sizes(x, 0..rank)?;
        changes.iter().for_each(|change| sizes[change.axis] = change.size);
        sizes.remove(channels);
        sizes[0] = b.int(1);
        let size = b.pack(&sizes[rank - 3..], 0)?;
        let resized = b.on_last_axis(x, channels, |b, x| {
            let operands = [if rank == 3 { b.expand_dims(x, 1)? } else { x }, size];
            let y = if method.mode == "nearest" {
                b.push(ResizeNearest(sampling), &operands)?
            } else {
                b.push(ResizeBilinear(sampling), &operands)?
            };
            b.squeeze(y, &[1][..4 - rank])
        });
        return resized.map(Some);
    }
    Ok(None)
}

fn along(
    b: &mut Builder,
    args: &Args,
    x: Value,
    change: &Change,
    method: &Method,
) -> Result<Value> {
    let (axis, rank) = (change.axis, b.rank(x));
    let (at, size) = (
        coordinates(b, x, change, method)?,
        b.dim(x, axis).and_then(|size| b.cast(size, DType::F32))?,
    );
    let y = match method.mode {
        "nearest" => pixels(b, x, change, method)
            .and_then(|it| b.cast(it, DType::I32))
            .and_then(|it| b.gather(x, it, axis, 0))?,
        _ => blended(b, args, [x, at, size], change, method)?,
    };
    if change.region.is_none() {
        return Ok(y);
    }
    let (at, outside) =
        (b.vector_on_axis(at, axis, rank)?, args.float("extrapolation_value", 0.0)?);
    b.formula([y, at, size], |[y, at, size]| y.when(clamped(at, size).eq(at), outside))
}

fn blended(
    b: &mut Builder,
    args: &Args,
    [x, at, size]: [Value; 3],
    change: &Change,
    method: &Method,
) -> Result<Value> {
    let ratio = || Some(b.uniform(change.size)? / b.uniform(size)?);
    let narrowing = if method.antialiases {
        change.scale.map(f64::from).or_else(ratio).map(|scale| scale.min(1.0))
    } else {
        Some(1.0)
    };
    let narrowing =
        narrowing.ok_or_else(|| error!(UnsupportedUse, "`antialias` needs fixed sizes"))?;
    let reach = (if method.mode == "cubic" { 2.0 } else { 1.0 } / narrowing).ceil();
    ensure!(
        reach * 2.0 <= MAX_TAPS,
        UnsupportedUse,
        "`antialias` blends at most {MAX_TAPS} pixels on an axis"
    );
    let (a, excludes) = (args.float("cubic_coeff_a", -0.75)?, args.flag("exclude_outside", false)?);
    let (mut taps, mut total) = (Vec::new(), b.scalar(DType::F32, 0.0)?);
    for step in 1 - reach as i64..=reach as i64 {
        let pixel = b.formula([at], |[at]| at.floor() + step as f64)?;
        let weight = b.formula([at, pixel, size], |[at, pixel, size]: [Term; 3]| {
            let distance = (at - pixel).abs() * narrowing;
            let weight =
                if method.mode == "cubic" { cubic(distance, a) } else { (1.0 - distance).max(0.0) };
            if excludes { weight * is_inside(pixel, size) } else { weight }
        })?;
        total = b.add(total, weight)?;
        taps.push([
            b.formula([pixel, size], |[pixel, size]| clamped(pixel, size).cast(DType::I32))?,
            weight,
        ]);
    }
    let mut sum = b.scalar_like(x, 0.0)?;
    for [pixels, weights] in taps {
        let weights =
            b.div(weights, total).and_then(|it| b.vector_on_axis(it, change.axis, b.rank(x)))?;
        let operands = [sum, b.gather(x, pixels, change.axis, 0)?, weights];
        sum =
            b.formula(operands, |[sum, read, weights]| sum + read * weights.cast(read.dtype()))?;
    }
    Ok(sum)
}
