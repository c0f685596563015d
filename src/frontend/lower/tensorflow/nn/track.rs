//! Where the windows of a convolution or a pool lie on one axis, at sizes that may be dynamic.

use super::window::Sliding;
use crate::ir::build::{Fills, Formulas, Lookups, Sizes, Slices};
use crate::ir::operators::Padding;
use crate::ir::{Builder, Dim, Value, may_equal, shape_of};
use crate::support::diagnostic::{Result, ensure};

/// Its values are int32 scalars.
#[derive(Clone, Copy)]
pub struct Track {
    /// Counted with the batch, and the channels last.
    pub axis: usize,
    stride: f64,
    /// How many elements a window spans.
    extent: i64,
    /// The number of elements, and of windows.
    pub length: Value,
    count: Value,
    /// The padding before the first element.
    margin: Value,
}

impl Track {
    /// One for each spatial axis, for windows of `size` that turn images of `sizes` into `result`. Both
    /// have their channels last.
    pub fn all<const N: usize>(
        b: &mut Builder,
        sliding: &Sliding<N>,
        size: [i64; N],
        [sizes, result]: [Value; 2],
    ) -> Result<Vec<Self>> {
        let Sliding { window, margins, .. } = *sliding;
        let (given, found) = (b.vector_elements(sizes, "the input's sizes")?, b.shape(result));
        let ranked = given.len() == N + 2 && found.len() == N + 2;
        ensure!(ranked, InvalidModel, "the input and the gradient must have rank {}", N + 2);
        let padded = given.iter().zip(sliding.paddings());
        let padded = Vec::from_iter(padded.map(|(&size, [p, q])| size + Dim::Fixed(p + q)));
        let fits =
            may_equal(&window.output_shape(&padded, &shape_of(&size), Dim::Unknown)?, &found);
        ensure!(
            fits,
            InvalidModel,
            "{} does not fit the window and the input's sizes",
            b.fact(result)
        );

        let lengths = b.size_list(sizes)?;
        let track = |at: usize| {
            let (stride, extent) = (window.strides[at] as f64, window.extent(at, size[at]));
            let (length, count) = (lengths[at + 1], b.dim(result, at + 1)?);
            let margin = match window.padding {
                Padding::Valid => b.int(margins[at][0]),
                Padding::Same if stride == 1.0 => b.int((extent - 1) / 2),
                Padding::Same => b.formula([length, count], |[length, count]| {
                    ((count - 1.0) * stride + extent as f64 - length).max(0.0).floor_div(2.0)
                })?,
            };
            Ok(Self { axis: at + 1, stride, extent, length, count, margin })
        };
        (0..N).map(track).collect()
    }

    /// `x`, padded or cut so that the windows cover it from end to end.
    pub fn under_windows(self, b: &mut Builder, x: Value) -> Result<Value> {
        let positions = b.formula([self.count, self.margin], |[count, margin]| {
            let covered = (count - 1.0) * self.stride + self.extent as f64;
            covered.max(0.0).apply(Builder::iota) - margin
        })?;
        b.gather_or_zero(x, self.axis, positions)
    }

    /// The results `y`, among zeros, so that a mirrored window at each element meets those that read it.
    pub fn spaced_out(self, b: &mut Builder, y: Value) -> Result<Value> {
        let reach = (self.extent - 1) as f64;
        let windows = b.formula([self.length, self.margin], |[length, margin]| {
            let starts = (length + reach).apply(Builder::iota) + (margin - reach);
            match self.stride {
                1.0 => starts,
                stride => starts.floor_div(stride).when(starts.floor_mod(stride).eq(0.0), -1.0),
            }
        })?;
        b.gather_or_zero(y, self.axis, windows)
    }

    /// For each window of a pool, a row with its elements. Padding stands for the nearest one.
    pub fn elements(self, b: &mut Builder) -> Result<Value> {
        let (starts, extent) = (self.starts(b)?, b.int(self.extent));
        b.formula([starts, extent, self.length], |[starts, extent, length]| {
            (starts + extent.apply(Builder::iota)).min(length - 1.0).max(0.0)
        })
    }

    /// For each window of a pool, a row with the number of its elements that are no padding.
    pub fn sizes(self, b: &mut Builder) -> Result<Value> {
        let starts = self.starts(b)?;
        b.formula([starts, self.length], |[starts, length]| {
            (starts + self.extent as f64).min(length) - starts.max(0.0)
        })
    }

    /// For each element, a row with the windows of a pool that hold it. Other entries name no window.
    pub fn windows(self, b: &mut Builder) -> Result<Value> {
        let most = b.int((self.extent as f64 / self.stride).ceil() as i64);
        let operands = [b.column_of_numbers(self.length)?, b.iota(most)?, self.margin];
        b.formula(operands, |[elements, back, margin]| {
            let padded = elements + margin;
            let window = padded.floor_div(self.stride) - back;
            window.when((padded - window * self.stride).lt(self.extent as f64), -1.0)
        })
    }

    /// For each window, a row with the position of its first element, which may be padding.
    pub fn starts(self, b: &mut Builder) -> Result<Value> {
        let windows = b.column_of_numbers(self.count)?;
        b.formula([windows, self.margin], |[windows, margin]| windows * self.stride - margin)
    }
}
