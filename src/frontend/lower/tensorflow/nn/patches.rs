//! Ops that need each element of each window. Windows are gathered, so the graph has the same
//! size for any window.

use super::pool;
use super::window::Sliding;
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::build::{
    Arithmetic, Casts, Fills, Gathers, Pads, Reductions, Reshapes, Sizes, Transposes,
};
use crate::ir::operators::{Binary, Padding, Pooling, Reduction, Window};
use crate::ir::{Builder, DType, Dim, Value, element_count, fixed_dims, shape_of};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("ExtractImagePatches", extract::<2>),
    op("ExtractVolumePatches", extract::<3>),
    op("Dilation2D", morphological_dilation),
    multi("MaxPoolWithArgmax", max_pool_with_argmax).outputs(&["output", "argmax"]),
];

fn extract<const N: usize>(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x] = args.operands()?;
    let sliding = Sliding::<N>::of(args.attrs)?;
    let size = sliding.layout.spatial(args.attrs.get("ksizes")?, 1, "ksizes")?;
    sliding.apply(b, x, None, |b, x| {
        let mut patches = windows(b, x, size, sliding.window, None)?;
        let taps = (1..=N).map(|axis| 2 * axis);
        let positions = (1..=N).map(|axis| 2 * axis - 1);
        let order = [0].into_iter().chain(positions).chain(taps).chain([2 * N + 1]);
        patches = b.transpose(patches, &Vec::from_iter(order))?;
        let shape = b.shape(patches);
        let (outer, patch) = shape.split_at(N + 1);
        b.reshape_to(patches, &[outer, &[element_count(patch)]].concat())
    })
}

fn morphological_dilation(b: &mut Builder, args: &Args) -> Result<Value> {
    let sliding = Sliding::<2>::of(args.attrs)?;
    b.in_float32(args.operands()?, |b, [x, filter]| {
        let [height, width, _] = b.shape_of_rank(filter, "the filter")?;
        let Some(&[height, width]) = fixed_dims(&[height, width]).as_deref() else {
            bail!(UnsupportedUse, "the filter must have a fixed size");
        };
        let lowest = b.scalar(DType::F32, f32::MIN.into())?;
        sliding.apply(b, x, Some(lowest), |b, x| {
            let patches = windows(b, x, [height, width], sliding.window, Some(lowest))?;
            let filter = b.expand_dims(filter, 1)?;
            let raised = b.add(patches, filter)?;
            b.reduce(Reduction::Max, raised, &[2, 4], false)
        })
    })
}

/// The index of a maximum is the lowest among the elements of its window that equal it.
fn max_pool_with_argmax(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [x] = args.operands()?;
    let sliding = Sliding::<2>::of(args.attrs)?;
    let plain = !sliding.layout.channels_first && !sliding.has_margins();
    ensure!(plain, InvalidModel, "it has neither a data format nor explicit padding");
    let size = sliding.layout.spatial(args.attrs.get("ksize")?, 1, "ksize")?;
    let maxima = pool::from_attrs(b, args, Pooling::Max)?;

    let mut shape = b.shape(x);
    if !args.attrs.get_or("include_batch_in_index", false)? {
        shape[0] = Dim::Fixed(1);
    }
    let sizes = b.dims_vector(&shape)?;
    let count = b.reduce(Reduction::Prod, sizes, &[0], false)?;
    let indices = b.iota(count)?;
    let indices = b.reshape_to(indices, &shape)?;
    let never = b.int(i32::MAX.into());
    let indices = windows(b, indices, size, sliding.window, Some(never))?;

    let (x, peaks) = (b.cast(x, DType::F32)?, b.cast(maxima, DType::F32)?);
    let patches = windows(b, x, size, sliding.window, None)?;
    let peaks = b.expand_dims(peaks, 2)?;
    let peaks = b.expand_dims(peaks, 4)?;
    let lower = b.binary(Binary::Less, patches, peaks)?;
    let candidates = b.select(lower, never, indices)?;
    let first = b.reduce(Reduction::Min, candidates, &[2, 4], false)?;
    Ok(vec![maxima, b.cast(first, args.attrs.get_or("Targmax", DType::I64)?)?])
}

/// Replaces each spatial axis of `x` by two: the window's position, and the tap within it.
fn windows<const N: usize>(
    b: &mut Builder,
    x: Value,
    size: [i64; N],
    window: Window<N>,
    fill: Option<Value>,
) -> Result<Value> {
    window.output_shape(&b.shape(x), &shape_of(&size), Dim::Unknown)?;
    let mut patches = x;
    if window.padding == Padding::Same {
        let mut margins = vec![[0; 2]; N + 2];
        for axis in 0..N {
            margins[axis + 1] = [window.extent(axis, size[axis]) / 2; 2];
        }
        patches = b.pad(x, &margins, fill)?;
    }
    for axis in (0..N).rev() {
        let length = b.dim(x, axis + 1)?;
        let starts = window_starts(b, length, window, axis, window.extent(axis, size[axis]))?;
        let starts = b.expand_dims(starts, 1)?;
        let [zero, end, step] =
            [0, size[axis] * window.dilations[axis], window.dilations[axis]].map(|n| b.int(n));
        let taps = b.range(zero, end, step)?;
        let positions = b.add(starts, taps)?;
        patches = b.gather(patches, positions, axis + 1, 0)?;
    }
    Ok(patches)
}

/// Where each window starts on an axis of `length`, which for `Same` has gained `extent / 2`
/// elements on each side.
fn window_starts<const N: usize>(
    b: &mut Builder,
    length: Value,
    window: Window<N>,
    axis: usize,
    extent: i64,
) -> Result<Value> {
    let [zero, one, two, stride, reach, margin] =
        [0, 1, 2, window.strides[axis], extent - 1, extent / 2].map(|n| b.int(n));
    if window.padding == Padding::Valid {
        let end = b.sub(length, reach)?;
        let end = b.binary(Binary::Maximum, end, zero)?;
        return b.range(zero, end, stride);
    }
    // The last window starts this far before the last element, and needs that much less padding.
    let last = b.sub(length, one)?;
    let slack = b.binary(Binary::FloorMod, last, stride)?;
    let padding = b.sub(reach, slack)?;
    let padding = b.binary(Binary::Maximum, padding, zero)?;
    let before = b.binary(Binary::FloorDiv, padding, two)?;
    let (starts, first) = (b.range(zero, length, stride)?, b.sub(margin, before)?);
    b.add(starts, first)
}
