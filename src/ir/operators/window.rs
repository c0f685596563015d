//! The geometry that convolutions and pools share.

use std::array::from_fn;

use crate::ir::{AxisMap, Dim, Field, Reach, Shape, Sliding};
use crate::support::diagnostic::{Result, ensure};
use crate::support::schema;

/// The kernels keep strides, dilations and padding in int16.
pub const MAX_STEP: i64 = i16::MAX as i64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    Same,
    Valid,
}

impl Field for Padding {
    fn from_bytes(bytes: [u8; 8]) -> Option<Self> {
        let all = [Self::Same, Self::Valid];
        all.into_iter().find(|&own| schema::Padding::from(own).0 == bytes[0] as i8)
    }
}

impl From<Padding> for schema::Padding {
    fn from(padding: Padding) -> Self {
        match padding {
            Padding::Same => Self::SAME,
            Padding::Valid => Self::VALID,
        }
    }
}

/// How a filter moves over `N` spatial axes, outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window<const N: usize> {
    pub padding: Padding,
    pub strides: [i64; N],
    pub dilations: [i64; N],
}

impl<const N: usize> Window<N> {
    /// No padding, strides or dilations.
    pub const PLAIN: Self = Self { padding: Padding::Valid, strides: [1; N], dilations: [1; N] };

    /// The window with these options, if a kernel takes them.
    pub(super) fn checked(
        padding: Padding,
        strides: [i32; N],
        dilations: [i32; N],
    ) -> Option<Self> {
        let [strides, dilations] = [strides, dilations].map(|steps| steps.map(i64::from));
        let fits = strides.iter().chain(&dilations).all(|step| (1..=MAX_STEP).contains(step));
        fits.then_some(Self { padding, strides, dilations })
    }

    /// How many elements a filter of `size` spans on a spatial axis.
    pub fn extent(&self, axis: usize, size: i64) -> i64 {
        (size - 1) * self.dilations[axis] + 1
    }

    /// The result of moving a `filter` over an `input` that has its channels last.
    pub fn output_shape(&self, input: &[Dim], filter: &[Dim], channels: Dim) -> Result<Shape> {
        let sizes = (0..N).map(|axis| self.output_size(axis, input[axis + 1], filter[axis]));
        [Ok(input[0])].into_iter().chain(sizes).chain([Ok(channels)]).collect()
    }

    /// Links the spatial axes of the operand in `slot`, for a `filter` that slides over `images`.
    pub(super) fn link(
        &self,
        map: AxisMap,
        slot: usize,
        images: &[Dim],
        filter: &[Dim],
        reach: fn(Sliding) -> Reach,
    ) -> AxisMap {
        (0..N).fold(map, |map, axis| {
            let window =
                filter[axis].fixed().map(|size| self.sliding(axis, size, images[axis + 1]));
            map.link(slot, axis + 1, axis + 1, window.map_or(Reach::All, reach))
        })
    }

    /// How a filter of `size` moves over a spatial axis of this `length`.
    pub fn sliding(&self, axis: usize, size: i64, length: Dim) -> Sliding {
        let (stride, dilation) = (self.strides[axis], self.dilations[axis]);
        let same = Sliding { size, stride, dilation, padding: None };
        // With a stride of 1, the padding is the same at every length.
        let length = length.fixed().or((stride == 1).then_some(1));
        let padding = match self.padding {
            Padding::Same => length.map(|length| same.padding_at(length)),
            Padding::Valid => Some([0; 2]),
        };
        Sliding { padding, ..same }
    }

    fn output_size(&self, axis: usize, input: Dim, filter: Dim) -> Result<Dim> {
        let sound = filter.fixed().is_none_or(|size| (1..=i32::MAX.into()).contains(&size));
        ensure!(sound, InvalidModel, "a window cannot have size {filter}");
        let stride = self.strides[axis];
        let extent = match (self.padding, filter.fixed().map(|size| self.extent(axis, size))) {
            (Padding::Same, extent) => {
                let fits = extent.is_none_or(|extent| extent / 2 <= MAX_STEP);
                ensure!(fits, UnsupportedUse, "the window needs more than {MAX_STEP} of padding");
                1
            }
            (Padding::Valid, Some(extent)) => extent,
            (Padding::Valid, None) => return Ok(Dim::Unknown),
        };
        if extent == 1 && stride == 1 {
            return Ok(input);
        }
        let output = input.map(|size| (size - extent + stride) / stride);
        let fits = output.fixed().is_none_or(|size| size >= 0);
        ensure!(fits, InvalidModel, "a window of {extent} does not fit an input of {input}");
        Ok(output)
    }
}

/// A window on actual images, which have their channels last.
pub struct Slide<const N: usize> {
    window: Window<N>,
    input: [i64; N],
    filter: [i64; N],
    output: [i64; N],
    /// The padding before each axis.
    margins: [i64; N],
}

impl<const N: usize> Slide<N> {
    /// Takes the whole shapes of the input and the output, and the filter's spatial sizes.
    pub fn new(window: Window<N>, input: &[i64], filter: &[i64], output: &[i64]) -> Self {
        let (input, output) = (from_fn(|axis| input[axis + 1]), from_fn(|axis| output[axis + 1]));
        let margin = |axis: usize| {
            let length = input[axis];
            window.sliding(axis, filter[axis], Dim::Fixed(length)).padding_at(length)[0]
        };
        Self {
            window,
            input,
            filter: from_fn(|axis| filter[axis]),
            output,
            margins: from_fn(margin),
        }
    }

    pub fn taps(&self) -> usize {
        self.filter.iter().product::<i64>() as usize
    }

    /// Whether each output pixel reads just the input pixel in its place.
    pub fn is_pointwise(&self) -> bool {
        self.taps() == 1 && self.window.strides == [1; N]
    }

    /// Calls `visit` with each tap of the filter and the input pixel under it, unless that is padding.
    /// Pixels are counted across the batch.
    pub fn visit(&self, pixel: usize, mut visit: impl FnMut(usize, usize)) {
        let (mut image, mut corner) = (pixel as i64, [0; N]);
        for axis in (0..N).rev() {
            corner[axis] =
                image % self.output[axis] * self.window.strides[axis] - self.margins[axis];
            image /= self.output[axis];
        }
        let mut offsets = [0; N];
        for tap in 0..self.taps() {
            let source = (0..N).try_fold(image, |source, axis| {
                let at = corner[axis] + offsets[axis] * self.window.dilations[axis];
                (0..self.input[axis]).contains(&at).then(|| source * self.input[axis] + at)
            });
            source.into_iter().for_each(|source| visit(tap, source as usize));
            for axis in (0..N).rev() {
                offsets[axis] += 1;
                if offsets[axis] < self.filter[axis] {
                    break;
                }
                offsets[axis] = 0;
            }
        }
    }
}
