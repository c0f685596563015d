//! The sizes by which the kernel libraries pick a routine for a convolution.

use crate::backends::common::site::Site;
use crate::backends::micro::editor::declared;
use crate::ir::operators::{Conv2d, DepthwiseConv2d, Padding, Window};

/// A CONV_2D or a DEPTHWISE_CONV_2D. Pairs are a height and a width.
pub struct Convolution {
    pub is_depthwise: bool,
    pub window: Window<2>,
    pub input: [i64; 2],
    pub filter: [i64; 2],
    pub output: [i64; 2],
    pub input_channels: i64,
    pub output_channels: i64,
}

impl Convolution {
    pub fn of(site: &Site) -> Option<Self> {
        let depthwise = site.op.get().map(|&DepthwiseConv2d(window, _)| window);
        let window = site.op.get().map(|&Conv2d(window, _)| window).or(depthwise)?;
        let [input, filter, output] = [&site.x[0], &site.x[1], site.y?].map(declared);
        Some(Self {
            is_depthwise: depthwise.is_some(),
            window,
            input: [input[1], input[2]],
            filter: [filter[1], filter[2]],
            output: [output[1], output[2]],
            input_channels: input[3],
            output_channels: output[3],
        })
    }

    /// By how much the windows reach past the input on an axis. It is negative if they leave some over.
    pub fn overhang(&self, axis: usize) -> i64 {
        let last = (self.output[axis] - 1) * self.window.strides[axis];
        last + self.window.extent(axis, self.filter[axis]) - self.input[axis]
    }

    /// The zeros before and after each axis.
    pub fn padding(&self) -> [[i64; 2]; 2] {
        [0, 1].map(|axis| match self.window.padding {
            Padding::Same => [0, 1].map(|after| (self.overhang(axis).max(0) + after) / 2),
            Padding::Valid => [0; 2],
        })
    }

    pub fn taps(&self) -> i64 {
        self.filter[0] * self.filter[1]
    }

    pub fn pixels(&self) -> i64 {
        self.input[0] * self.input[1]
    }

    pub fn is_dilated(&self) -> bool {
        self.window.dilations != [1, 1]
    }

    /// Whether each input channel makes one output channel.
    pub fn keeps_channels(&self) -> bool {
        self.is_depthwise && self.input_channels == self.output_channels
    }
}
