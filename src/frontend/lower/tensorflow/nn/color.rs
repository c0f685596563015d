//! Colour adjustments, on images that have their channels last.

use crate::frontend::lower::source_op::{SourceOp, op};
use crate::ir::build::{Casts, Formulas, Joins, Reductions, Slices, Term};
use crate::ir::operators::Reduction;
use crate::ir::{Builder, DType, Dim, Tensor, Value};
use crate::support::diagnostic::{Result, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("AdjustContrastv2", |b, args| {
        let [images, factor] = args.operands()?;
        let rank = b.rank(images);
        ensure!(rank >= 3, InvalidModel, "{} is not an image", b.fact(images));
        let factor = b.cast(factor, b.dtype(images))?;
        let mean = b.reduce(Reduction::Mean, images, &[rank - 3, rank - 2], true)?;
        b.formula([images, mean, factor], |[images, mean, factor]| (images - mean) * factor + mean)
    }),
    op("AdjustHue", |b, args| {
        let [rgb, delta] = args.operands()?;
        on_pixels(b, rgb, |b, rgb| {
            b.formula([rgb, delta], |[rgb, delta]| {
                let (hue, low, high) = analyse(rgb);
                low + (high - low) * pure_color(hue + delta - (hue + delta).floor())
            })
        })
    }),
    op("AdjustSaturation", |b, args| {
        let [rgb, scale] = args.operands()?;
        on_pixels(b, rgb, |b, rgb| {
            b.formula([rgb, scale], |[rgb, scale]| {
                let (hue, low, high) = analyse(rgb);
                mix(hue, (saturation(low, high) * scale).max(0.0).min(1.0), high)
            })
        })
    }),
    op("HSVToRGB", |b, args| {
        let [hsv] = args.operands()?;
        on_pixels(b, hsv, |b, hsv| {
            b.formula([hsv], |[hsv]| mix(channel(hsv, 0), channel(hsv, 1), channel(hsv, 2)))
        })
    }),
    op("RGBToHSV", |b, args| {
        let [rgb] = args.operands()?;
        on_pixels(b, rgb, |b, rgb| {
            b.formula([rgb], |[rgb]| {
                let (hue, low, high) = analyse(rgb);
                let parts = [hue, saturation(low, high), high].map(|part| part.value);
                rgb.apply(|b, rgb| b.concat(&parts, b.rank(rgb) - 1))
            })
        })
    }),
];

/// Runs `convert` in float32 on images that have three channels.
fn on_pixels(
    b: &mut Builder,
    images: Value,
    convert: impl FnOnce(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let fits = b.shape(images).last().is_some_and(|channels| channels.may_equal(Dim::Fixed(3)));
    ensure!(fits, InvalidModel, "{} does not have three channels", b.fact(images));
    b.in_float32([images], |b, [images]| convert(b, images))
}

fn channel(pixels: Term, index: i64) -> Term {
    pixels.apply(|b, pixels| b.slice_axis(pixels, b.rank(pixels) - 1, index, Some(index + 1)))
}

/// The hue from 0 to 1, and the weakest and the strongest channel.
fn analyse(rgb: Term) -> (Term, Term, Term) {
    let [red, green, blue] = [0, 1, 2].map(|index| channel(rgb, index));
    let (low, high) = (red.min(green).min(blue), red.max(green).max(blue));
    let range = (high - low).when(high.gt(low), 1.0);
    let cool = ((blue - red) / range + 2.0).when(green.eq(high), (red - green) / range + 4.0);
    let hue = ((green - blue) / range).when(red.eq(high), cool) / 6.0;
    ((hue + 1.0).when(hue.lt(0.0), hue), low, high)
}

fn saturation<'s>(low: Term<'s>, high: Term<'s>) -> Term<'s> {
    ((high - low) / high).when(high.gt(0.0), 0.0)
}

/// The red, green and blue of a hue at full saturation and value. Each is a clipped V.
fn pure_color(hue: Term) -> Term {
    let per_channel = |values: [f64; 3]| {
        hue.apply(|b, _| Ok(b.constant(Tensor::from_floats(DType::F32, &[3], values)?)))
    };
    let distance = (hue * 6.0 - per_channel([3.0, 2.0, 4.0])).abs();
    (distance * per_channel([1.0, -1.0, -1.0]) + per_channel([-1.0, 2.0, 2.0])).max(0.0).min(1.0)
}

fn mix<'s>(hue: Term<'s>, saturation: Term<'s>, value: Term<'s>) -> Term<'s> {
    (1.0 - saturation + saturation * pure_color(hue)) * value
}
