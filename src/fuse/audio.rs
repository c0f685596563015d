//! AudioSpectrogram and Mfcc nodes, for which stock LiteRT has custom kernels of the same names.

use super::custom::CustomOp;
use super::signature::{named, positive, require};
use super::{Checked, Shipped};
use crate::ir::source::Attrs;
use crate::ir::{DType, Dim, Fact};
use crate::support::flexbuffer::{Flex, Map, encode};

pub fn spectrogram(operands: &[Fact], attrs: &Attrs) -> Checked<CustomOp> {
    let [audio] = named("operand", ["input"], operands)?;
    let [samples, channels] = audio.sizes(DType::F32)?;
    let window = i64::from(positive("window_size", attrs.get("window_size")?)?);
    let stride = i64::from(positive("stride", attrs.get("stride")?)?);
    require!(window > 1, "attribute `window_size` must be at least 2");
    let options = Map::from([
        ("window_size", Flex::Int(window)),
        ("stride", Flex::Int(stride)),
        ("magnitude_squared", Flex::Bool(attrs.get_or("magnitude_squared", false)?)),
    ]);
    let frames = samples.fixed().map(|n| if n < window { 0 } else { 1 + (n - window) / stride });
    let bins = (window as u64).next_power_of_two() as i64 / 2 + 1;
    Ok(stock("AudioSpectrogram", &options, [channels, frames.into(), Dim::Fixed(bins)]))
}

pub fn mfcc(operands: &[Fact], attrs: &Attrs) -> Checked<CustomOp> {
    let [spectrogram, rate] = named("operand", ["spectrogram", "sample_rate"], operands)?;
    let [channels, frames, _] = spectrogram.sizes(DType::F32)?;
    rate.is(DType::I32, &[])?;
    let mut options = Map::new();
    for (name, default) in [("lower_frequency_limit", 20.0), ("upper_frequency_limit", 4000.0)] {
        let hertz: f32 = attrs.get_or(name, default)?;
        require!(hertz.fract() == 0.0, "the kernel would round `{name}` down from {hertz}");
        options.insert(name, Flex::Int(hertz as i64));
    }
    let mut count = |name, default| -> Checked<i64> {
        let count = positive(name, attrs.get_or(name, default)?)?.into();
        options.insert(name, Flex::Int(count));
        Ok(count)
    };
    let bands = count("filterbank_channel_count", 40)?;
    let coefficients = count("dct_coefficient_count", 13)?;
    require!(coefficients <= bands, "{bands} channels cannot give {coefficients} coefficients");
    Ok(stock("Mfcc", &options, [channels, frames, Dim::Fixed(coefficients)]))
}

fn stock(name: &str, options: &Map, shape: [Dim; 3]) -> CustomOp {
    CustomOp::new(name, Shipped::Stock, encode(options), vec![Fact::new(DType::F32, shape)])
}
