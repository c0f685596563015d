//! What an input must be to pass for an image, and what the Task Library does with it.

use super::ends::End;
use crate::diagnostic::{Result, bail, ensure};
use crate::ir::{DType, Dim};
use crate::options::Normalization;

/// A uint8 image's levels may be this far from the pixels that the Task Library feeds for them.
const MAX_PIXEL_ERROR: f32 = 2.0;

pub fn check(input: &End, Normalization { mean, std }: &Normalization) -> Result<()> {
    let End { name, fact, .. } = input;
    let (&[_, _, _, Dim::Fixed(channels @ (1 | 3))], true) = (fact.dims(), fact.dtype.is_number())
    else {
        bail!(
            InvalidOption,
            "`{name}` is {fact}, and an image is [batch, height, width, channels] with 1 or 3 channels"
        );
    };
    ensure!(
        mean.len() == std.len() && [1, channels as usize].contains(&mean.len()),
        InvalidOption,
        "`{name}` takes one mean and one deviation, or one of each for its {channels} channels"
    );
    ensure!(
        mean.iter().chain(std).all(|x| x.is_finite()) && std.iter().all(|&x| x > 0.0),
        InvalidOption,
        "the numbers for `{name}` must be finite, and each deviation above 0"
    );
    Ok(())
}

/// What keeps the Task Library from taking an input that is an image, or has the shape of one.
pub fn notes(input: &End) -> Vec<String> {
    let (name, stored) = (input.name, input.fact.stored_type());
    let &[batch, _, _, Dim::Fixed(channels @ (1 | 3))] = input.fact.dims() else {
        return Vec::new();
    };
    if input.image.is_none() {
        return vec![format!(
            "If `{name}` is an image, pass --normalize {name}=MEAN,STD. The Task Library needs that."
        )];
    }
    let of_type = (!matches!(stored, DType::F32 | DType::U8)).then(|| {
        format!(
            "The Task Library takes an image as float32 or uint8, and `{name}` is {stored}. \
             For an integer model, pass --io-type uint8."
        )
    });
    let of_shape = (channels != 3 || batch.fixed().is_some_and(|size| size != 1)).then(|| {
        format!("The Task Library takes one image with 3 channels, and `{name}` is {}.", input.fact)
    });
    of_type.into_iter().chain(of_shape).collect()
}

pub fn warning(input: &End) -> Option<String> {
    let (name, fact, image) = (input.name, input.fact, input.image.as_ref()?);
    if fact.dims()[1..].iter().any(|dim| dim.fixed().is_none()) {
        return Some(format!(
            "The Task Library resizes images to the size in the file, where a free size of \
             `{name}` is 1. Pin it with --input-shape."
        ));
    }
    let grid = fact.grid.filter(|grid| grid.dtype == DType::U8)?;
    let is_off = |(mean, std): (&f32, &f32)| {
        [0, 255]
            .into_iter()
            .any(|pixel| (grid.real(pixel) * std + mean - pixel as f32).abs() > MAX_PIXEL_ERROR)
    };
    image.mean.iter().zip(&image.std).any(is_off).then(|| {
        format!(
            "The Task Library feeds pixels to a uint8 input as they are, but the scale and zero \
             point of `{name}` stand for a mean of {} and a deviation of {:.1}. Calibrate on \
             normalized images that reach both black and white, or leave out --io-type.",
            grid.zero,
            1.0 / grid.scale
        )
    })
}
