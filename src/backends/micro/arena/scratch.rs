//! The scratch memory that the optimized kernels ask for. Where releases differ, it is the most that any does.

use super::build::Build;
use crate::backends::common::site::Site;
use crate::backends::micro::editor::declared;
use crate::backends::micro::faults::{Convolution, UNTILED_BYTES, gives};
use crate::ir::operators::{BatchMatMul, FullyConnected, Normalize};
use crate::ir::{Bits, DType};
use crate::support::schema::BuiltinOperator as B;

/// How many channels of four pixels Helium's depthwise routine holds at once.
const HELIUM_CHANNELS: i64 = 124;

/// The bytes that `build` needs while it runs a node, beside those of the reference kernel.
pub fn bytes(build: Build, site: &Site) -> i64 {
    let Some(bits) = site.op.quant(site.x).map(|quant| quant.bits()) else { return 0 };
    let width = site.y.and_then(|y| declared(y).pop()).unwrap_or(1);
    match (build, Convolution::of(site)) {
        (Build::Reference, _) => 0,
        (Build::Cmsis, Some(c)) => dsp_convolution(&c, bits),
        (Build::Helium, Some(c)) => helium_convolution(&c, bits),
        (Build::Cmsis, None) if site.code == B::AVERAGE_POOL_2D => 4 * width,
        (Build::Helium, None) if site.op.is::<FullyConnected>() || site.op.is::<BatchMatMul>() => {
            4 * width
        }
        (Build::Cmsis | Build::Helium, None) => 0,
        _ if !gives(site, DType::I8) => 0,
        (_, None) if *site.op == Normalize::Softmax => {
            4 * declared(&site.x[0]).get(1).unwrap_or(&0)
        }
        (Build::EspS3, Some(c)) if c.is_depthwise => s3_depthwise(&c),
        (Build::EspS3, Some(c)) => s3_convolution(&c),
        (Build::EspP4, Some(c)) if !c.is_depthwise => p4_convolution(&c),
        _ => 0,
    }
}

fn round_up(size: i64, unit: i64) -> i64 {
    (size + unit - 1) / unit * unit
}

fn is_pointwise(c: &Convolution) -> bool {
    c.taps() == 1 && c.window.strides == [1, 1]
}

/// The windows of two pixels in 16 bits, or of one for a depthwise filter.
fn dsp_convolution(c: &Convolution, bits: Bits) -> i64 {
    let window = c.taps() * c.input_channels;
    match bits {
        _ if !c.is_depthwise => 4 * round_up(window, 4),
        Bits::Eight if c.keeps_channels() && !c.is_dilated() && c.filter != [3, 3] => 2 * window,
        _ => 0,
    }
}

/// The windows of four pixels.
fn helium_convolution(c: &Convolution, bits: Bits) -> i64 {
    let windows = 4 * round_up((c.taps() * c.input_channels) << bits as u32, 16);
    match bits {
        Bits::Eight if !c.is_depthwise && c.taps() == 1 && !c.is_dilated() => 0,
        _ if !c.is_depthwise => windows,
        Bits::Eight if c.keeps_channels() && !c.is_dilated() => 4 * HELIUM_CHANNELS * c.taps(),
        // It runs as a plain convolution, on a copy of the filter.
        Bits::Eight if c.input_channels == 1 => windows + c.taps() * c.output_channels,
        _ => 0,
    }
}

/// A copy of the filter, and one of the input unless its channels are a multiple of 8.
fn esp_pointwise(c: &Convolution) -> i64 {
    let channels = round_up(c.input_channels, 8);
    let input = if channels == c.input_channels { 0 } else { c.pixels() };
    let transposed = if c.pixels() < 8 { 0 } else { 16 };
    channels * (c.output_channels + input + transposed) + 64
}

/// A copy of the filter in runs of 16 channels, and one of the input if that needs a border.
fn esp_copies(c: &Convolution) -> i64 {
    let [rows, columns] = c.padding().map(|[before, _]| 2 * before);
    let pixels = if rows + columns == 0 { 0 } else { (c.input[0] + rows) * (c.input[1] + columns) };
    let filter = c.taps() * round_up(c.input_channels, 16);
    pixels * c.input_channels + (filter + 4) * c.output_channels + 64
}

/// The rows and the columns that the ESP32-S3 adds after an input, to cover a whole last stride.
fn s3_margins(c: &Convolution) -> [i64; 2] {
    [0, 1].map(|axis| {
        (c.output[axis] * c.window.strides[axis] + c.filter[axis] - 1 - c.input[axis]).max(0)
    })
}

fn s3_convolution(c: &Convolution) -> i64 {
    if is_pointwise(c) {
        return esp_pointwise(c);
    }
    let (row, window) = (c.filter[1] * c.input_channels, c.taps() * c.input_channels);
    if row < 16 && window >= 16 {
        let unfolded = (c.output_channels + 1) * round_up(window, 16) + 4 * c.output_channels + 96;
        return esp_copies(c).max(unfolded);
    }
    let [below, right] = s3_margins(c);
    let pixels = if below + right == 0 { 0 } else { (c.input[0] + below) * (c.input[1] + right) };
    esp_copies(c) + round_up(row, 16) * c.filter[0] * c.output_channels + pixels * c.input_channels
}

fn p4_convolution(c: &Convolution) -> i64 {
    let [rows, columns] = c.padding().map(|[before, _]| 2 * before);
    match () {
        () if is_pointwise(c) => esp_pointwise(c).max(20 * c.output_channels + 64),
        // It widens each pixel to 16 channels.
        () if c.taps() * c.input_channels < 16 => {
            esp_copies(c) + 16 * (c.input[0] + 2 * rows) * (c.input[1] + columns)
        }
        () => esp_copies(c).max(c.taps() * c.input_channels + 4 * c.output_channels + 32),
    }
}

fn s3_depthwise(c: &Convolution) -> i64 {
    let (channels, filter) = (c.input_channels, c.taps() * c.output_channels);
    let ([below, right], [rows, columns]) =
        (s3_margins(c), c.padding().map(|[before, _]| 2 * before));
    let (in_16_bits, results) =
        (2 * (filter + c.pixels() * channels) + 32, c.output[0] * c.output[1]);
    let bordered = |rows: i64, columns: i64| (c.input[0] + rows) * (c.input[1] + columns);
    match c.filter {
        _ if !c.keeps_channels() && c.output_channels % (4 * channels) == 0 => in_16_bits,
        _ if !c.keeps_channels() => 32,
        [3, 3] if channels % 16 == 0 => match [rows + columns, below + right] {
            [0, 0] => filter + 16,
            [0, _] => filter + bordered(below, right) * channels + 16,
            _ => filter + bordered(rows, columns) * channels + 16,
        },
        [3, 3] if channels % 8 == 0 && channels > 8 => {
            let pixels = 9 + bordered(rows + below, columns + right) + results;
            in_16_bits.max(pixels * round_up(channels, 16) + 64)
        }
        [3, 3] if channels == 8 => in_16_bits,
        [height, _] if channels % 8 == 0 && in_16_bits > UNTILED_BYTES + 32 => {
            2 * (filter + height * c.input[1] * channels) + 32
        }
        _ if channels % 8 == 0 => in_16_bits,
        _ if channels > 3 => {
            (2 * (c.taps() + c.pixels()) + results + 12) * round_up(channels, 8) + 64
        }
        _ => 32,
    }
}
