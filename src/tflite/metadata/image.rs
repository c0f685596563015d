//! What an input must be to pass for an image, and what the Task Library and MediaPipe do with it.

use super::tensors::TensorInfo;
use crate::ir::operators::Quantize;
use crate::ir::{DType, Dim, Fact, Graph};
use crate::options::Normalization;
use crate::support::diagnostic::{Result, bail, ensure, error};

/// A uint8 image's values may be this far from the pixels that the Task Library feeds for them.
const MAX_PIXEL_ERROR: f32 = 2.0;

/// Samples that stay below this are normalized images, and not pixels.
const DARK: f32 = 16.0;

pub fn check(name: &str, fact: &Fact, Normalization { mean, std }: &Normalization) -> Result<()> {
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

/// For an input that takes pixels.
pub fn as_it_is() -> Normalization {
    Normalization { mean: vec![0.0], std: vec![1.0] }
}

/// What a uint8 input with the shape of an image takes. The readers feed it pixels as they are, but
/// only if the metadata calls it an image.
pub fn of_bytes(fact: &Fact) -> Option<Normalization> {
    let is_image = matches!(fact.dims(), [_, Dim::Fixed(_), Dim::Fixed(_), Dim::Fixed(1 | 3 | 4)]);
    (is_image && fact.stored_type() == DType::U8).then(|| match fact.quant {
        Some(quant) => {
            Normalization { mean: vec![quant.zero as f32], std: vec![quant.scale.recip()] }
        }
        None => as_it_is(),
    })
}

/// What keeps the readers from taking an input that is an image, or has the shape of one.
pub fn notes(input: &TensorInfo) -> Vec<String> {
    let (name, stored) = (input.name, input.fact.stored_type());
    let &[batch, _, _, Dim::Fixed(channels @ (1 | 3))] = input.fact.dims() else {
        return Vec::new();
    };
    let Some(Normalization { mean, std }) = &input.image else {
        return vec![format!(
            "If `{name}` is an image, pass --normalize {name}=MEAN,STD. The Task Library needs that."
        )];
    };
    let of_type = (!matches!(stored, DType::F32 | DType::U8)).then(|| {
        format!(
            "The Task Library takes an image as float32 or uint8, and `{name}` is {stored}. \
             For an integer model, pass --io-type uint8."
        )
    });
    let of_shape = (channels != 3 || batch.fixed().is_some_and(|size| size != 1)).then(|| {
        format!("The Task Library takes one image with 3 channels, and `{name}` is {}.", input.fact)
    });
    let varies = [mean, std].iter().any(|numbers| numbers.iter().any(|x| *x != numbers[0]));
    let of_numbers = (varies && stored == DType::F32).then(|| {
        format!(
            "MediaPipe's tasks take one mean and one deviation for all channels of `{name}`. \
             For them, pass --normalize-in-model."
        )
    });
    [of_type, of_shape, of_numbers].into_iter().flatten().collect()
}

/// Refuses an image that the readers would take and then feed wrongly.
pub fn check_feeding(input: &TensorInfo, image: &Normalization) -> Result<()> {
    let TensorInfo { name, fact, .. } = input;
    if fact.dims()[1..].iter().any(|dim| dim.fixed().is_none()) {
        let error = error!(
            InvalidOption,
            "`{name}` is {fact}, and apps would shrink each image to 1 pixel along a dynamic dimension"
        );
        return Err(error.with_help("pin its height and width with --input-shape"));
    }
    let integer = |pixel: i32| fact.quant.map_or(pixel as f32, |quant| quant.real(pixel));
    let is_off = |(mean, std): (&f32, &f32)| {
        let misses = |pixel| (integer(pixel) * std + mean - pixel as f32).abs() > MAX_PIXEL_ERROR;
        misses(0) || misses(255)
    };
    match of_bytes(fact).filter(|_| image.mean.iter().zip(&image.std).any(is_off)) {
        Some(Normalization { mean, std }) => Err(error!(
            InvalidOption,
            "apps feed pixels to a uint8 input as they are, and for `{name}` that stands for a mean \
             of {} and a deviation of {:.1}",
            mean[0],
            std[0]
        )
        .with_help(match fact.quant {
            Some(_) => "pass --normalize-in-model, and calibrate on pixels",
            None => "the model takes pixels already, so give a mean of 0 and a deviation of 1",
        })),
        None => Ok(()),
    }
}

/// Refuses an integer model that takes pixels, but has the range of a normalized image.
pub fn check_samples(graph: &Graph, input: &TensorInfo) -> Result<()> {
    let mut readers = graph.nodes.iter().filter(|node| node.inputs == [graph.inputs[input.index]]);
    let quant =
        input.fact.quant.or_else(|| readers.find_map(|node| Some(node.op.get::<Quantize>()?.0)));
    match quant.map(|quant| quant.real(quant.limits()[1])).filter(|&most| most < DARK) {
        Some(most) => Err(error!(
            InvalidOption,
            "`{}` takes pixels from 0 to 255, but its samples reach only {most:.1}", input.name
        )
        .with_help("with --normalize-in-model, calibrate on images that are not normalized")),
        None => Ok(()),
    }
}
