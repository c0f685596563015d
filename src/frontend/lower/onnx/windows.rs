//! The geometry that convolutions and pools share.

use super::attributes::Attributes;
use super::sizes::Indices;
use crate::frontend::lower::source_op::Args;
use crate::frontend::lower::tensorflow::list;
use crate::ir::build::{Reshapes, Slices, is_same_padding};
use crate::ir::operators::{Bound, Cut, MAX_STEP};
use crate::ir::source::Attr;
use crate::ir::{Builder, Dim, Sliding, Value};
use crate::support::diagnostic::{Result, bail, ensure};

/// How a window moves along one spatial axis.
#[derive(Clone, Copy, PartialEq)]
pub struct Axis {
    pub taps: i64,
    pub stride: i64,
    pub dilation: i64,
    /// `None` is LiteRT's SAME on an axis of dynamic size.
    pub padding: Option<[i64; 2]>,
}

impl Axis {
    pub const UNIT: Self = Self { taps: 1, stride: 1, dilation: 1, padding: Some([0; 2]) };

    pub fn extent(self) -> i64 {
        (self.taps - 1) * self.dilation + 1
    }

    /// One for each of the `taps`, with the padding that is listed.
    pub fn listed(args: &Args, taps: &[i64]) -> Result<Vec<Self>> {
        let count = taps.len();
        ensure!((1..=3).contains(&count), UnsupportedUse, "it must have from 1 to 3 spatial axes");
        let (strides, dilations, pads) = (
            args.each("strides", count, 1)?,
            args.each("dilations", count, 1)?,
            args.each("pads", 2 * count, 0)?,
        );
        let in_range =
            [&strides, &dilations].into_iter().flatten().all(|step| (1..=MAX_STEP).contains(step))
                && pads.iter().all(|amount| (0..=MAX_STEP).contains(amount))
                && taps.iter().all(|taps| (1..=i32::MAX.into()).contains(taps));
        ensure!(
            in_range,
            UnsupportedUse,
            "sizes, strides and dilations must be positive, and steps and padding at most {MAX_STEP}"
        );
        let axis = |at: usize| Self {
            taps: taps[at],
            stride: strides[at],
            dilation: dilations[at],
            padding: Some([pads[at], pads[at + count]]),
        };
        Ok((0..count).map(axis).collect())
    }

    /// Likewise, with `auto_pad` applied for an input that has its channels first.
    pub fn of(b: &Builder, args: &Args, x: Value, taps: &[i64]) -> Result<Vec<Self>> {
        let (mut axes, mode) = (Self::listed(args, taps)?, auto_pad(args)?);
        ensure!(b.rank(x) == taps.len() + 2, InvalidModel, "the window does not fit {}", b.fact(x));
        for (axis, size) in axes.iter_mut().zip(&b.shape(x)[2..]) {
            let same = Sliding {
                size: axis.taps,
                stride: axis.stride,
                dilation: axis.dilation,
                padding: None,
            };
            let same =
                size.fixed().or((axis.stride == 1).then_some(1)).map(|size| same.padding_at(size));
            axis.padding = match (mode, same) {
                ("NOTSET", _) => axis.padding,
                ("VALID", _) => Some([0; 2]),
                ("SAME_UPPER", _) => same,
                (_, Some([less, more])) => Some([more, less]),
                _ => bail!(UnsupportedUse, "SAME_LOWER with a stride needs fixed sizes"),
            };
        }
        Ok(axes)
    }

    pub fn is_same(self, size: Dim) -> bool {
        self.padding
            .is_none_or(|padding| is_same_padding(size, self.extent(), self.stride, padding))
    }

    /// What each window has at this tap, of a tensor that has been padded.
    pub fn tap(self, b: &mut Builder, x: Value, axis: usize, tap: i64) -> Result<Value> {
        let (start, rest) = (tap * self.dilation, (self.taps - 1 - tap) * self.dilation);
        let [start, end] =
            [Some(start), (rest > 0).then_some(-rest)].map(|bound| bound.map(Bound::Constant));
        b.cut_axis(x, axis, Cut::Span { start, end, step: Bound::Constant(self.stride) })
    }
}

pub fn auto_pad(args: &Args) -> Result<&'static str> {
    let mode = args.word("auto_pad", &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""])?;
    Ok(if mode.is_empty() { "NOTSET" } else { mode })
}

/// One item for each axis of an image with its channels last.
pub fn on_image<T: Copy>(axes: &[Axis], spatial: impl Fn(&Axis) -> T, others: T) -> Vec<T> {
    [others].into_iter().chain(axes.iter().map(spatial)).chain([others]).collect()
}

pub fn steps(axes: &[Axis], step: fn(&Axis) -> i64) -> Attr {
    list(on_image(axes, step, 1))
}

pub fn border(axes: &[Axis]) -> Vec<[i64; 2]> {
    on_image(axes, |axis| axis.padding.unwrap_or_default(), [0; 2])
}

/// Runs a layer with the channels last. The kernels take at least two spatial axes, so a sequence is one row.
pub fn as_image(
    b: &mut Builder,
    x: Value,
    axes: &[Axis],
    layer: impl FnOnce(&mut Builder, Value, &[Axis]) -> Result<Value>,
) -> Result<Value> {
    b.on_last_axis(x, 1, |b, x| {
        let &[only] = axes else { return layer(b, x, axes) };
        let y = b.expand_dims(x, 1).and_then(|row| layer(b, row, &[Axis::UNIT, only]))?;
        b.squeeze(y, &[1])
    })
}

/// Whether LiteRT's SAME pads an image with its channels last as these axes do.
pub fn are_same(b: &Builder, x: Value, axes: &[Axis]) -> bool {
    axes.iter().zip(&b.shape(x)[1..]).all(|(axis, &size)| axis.is_same(size))
        && axes.iter().any(|axis| axis.padding != Some([0; 2]))
}
