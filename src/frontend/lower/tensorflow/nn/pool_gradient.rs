//! The gradients of pools. A window is a box, so they are passed back one axis at a time.

use super::pool::pool;
use super::track::Track;
use super::window::{Sliding, expect_rank};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::frontend::lower::tensorflow::array::segment::Segments;
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Lookups, Pads, Reductions, Reshapes, Sizes,
};
use crate::ir::operators::{ArgExtreme, Pooling, Reduction, Window};
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::{Result, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("AvgPoolGrad", average::<2>),
    op("AvgPool3DGrad", average::<3>),
    op("MaxPoolGrad", |b, args| {
        let [x, _, gradient] = args.operands()?;
        first_maximum(b, [x, gradient], Sliding::of(args.attrs)?, args.attrs.get("ksize")?)
    }),
    op("MaxPoolGradV2", |b, args| {
        let [x, _, gradient, size, strides] = args.operands()?;
        let (size, strides) = (b.const_ints(size, "ksize")?, b.const_ints(strides, "strides")?);
        first_maximum(b, [x, gradient], Sliding::with_strides(args.attrs, strides)?, size)
    }),
    op("MaxPool3DGrad", all_maxima),
    op("MaxPoolGradWithArgmax", at_indices),
];

/// In three dimensions, TensorFlow counts each element that is this near to a maximum as one.
const NEAR_MAXIMUM: f64 = 1e-5;

fn window_size<const N: usize>(sliding: &Sliding<N>, size: Vec<i64>) -> Result<[i64; N]> {
    ensure!(sliding.window.dilations == [1; N], InvalidModel, "a pool has no dilation");
    sliding.layout.spatial(size, 1, "ksize")
}

fn average<const N: usize>(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([sizes, gradient], sliding) = (args.operands()?, Sliding::<N>::of(args.attrs)?);
    let size = window_size(&sliding, args.attrs.get("ksize")?)?;
    expect_rank(b, gradient, N + 2, "the gradient")?;
    let sizes = sliding.layout.sizes_with_channels_last(b, sizes, N + 2)?;
    sliding.layout.apply(b, gradient, |b, mut gradient| {
        let tracks = Track::all(b, &sliding, size, [sizes, gradient])?;
        for track in &tracks {
            let counts = track.sizes(b)?;
            let counts = b.flatten(counts)?;
            let counts = b.vector_on_axis(counts, track.axis, N + 2)?;
            let counts = b.cast(counts, b.dtype(gradient))?;
            gradient = b.div(gradient, counts)?;
        }
        for track in tracks {
            let windows = track.windows(b)?;
            gradient = b.sum_at(gradient, track.axis, windows)?;
        }
        b.reshape(gradient, sizes)
    })
}

/// The first maximum of a window is the first one in the first row that has one.
fn first_maximum(
    b: &mut Builder,
    operands: [Value; 2],
    sliding: Sliding<2>,
    size: Vec<i64>,
) -> Result<Value> {
    let size = window_size(&sliding, size)?;
    expect_rank(b, operands[0], 4, "the input")?;
    expect_rank(b, operands[1], 4, "the gradient")?;
    b.in_float32(operands, |b, [x, gradient]| {
        let gradient = sliding.layout.channels_last(b, gradient)?;
        sliding.layout.apply(b, x, |b, x| {
            let sizes = b.shape_tensor(x)?;
            let tracks = Track::all(b, &sliding, size, [sizes, gradient])?;
            let lowest = b.scalar(DType::F32, f32::MIN.into())?;
            let rows = b.pad(x, &[[0; 2], [0; 2], sliding.margins[1], [0; 2]], Some(lowest))?;
            let along_rows = Window { strides: [1, sliding.window.strides[1]], ..sliding.window };
            let maxima = pool(b, rows, Pooling::Max, [1, size[1]], along_rows)?;
            let gradient = to_first_maximum(b, maxima, gradient, tracks[0])?;
            to_first_maximum(b, x, gradient, tracks[1])
        })
    })
}

/// The gradient of a max pool of `x` along one axis.
fn to_first_maximum(b: &mut Builder, x: Value, gradient: Value, track: Track) -> Result<Value> {
    let (lanes, gradient) =
        (b.collapse_around(x, track.axis)?, b.collapse_around(gradient, track.axis)?);
    let (elements, windows, tap_axis) = (track.elements(b)?, track.windows(b)?, b.int(2));
    let taps = b.gather(lanes, elements, 1, 0)?;
    let tap = b.push(ArgExtreme { largest: true, dtype: DType::I32 }, &[taps, tap_axis])?;
    let starts = track.starts(b)?;
    let winners = b.formula([tap, starts], |[tap, starts]| (tap + starts).max(0.0))?;

    let (winners, shares) =
        (b.gather_or_zero(winners, 1, windows)?, b.gather_or_zero(gradient, 1, windows)?);
    let own = b.iota(track.length)?;
    let own = b.vector_on_axis(own, 1, 4)?;
    let won =
        b.formula([shares, winners, own], |[share, winner, own]| share.when(winner.eq(own), 0.0))?;
    let sums = b.reduce(Reduction::Sum, won, &[2], false)?;
    b.reshape_like(sums, x)
}

/// Each element is repeated for each window that holds it, and compared with that window's maximum.
fn all_maxima(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x, maxima, gradient], sliding) = (args.operands()?, Sliding::<3>::of(args.attrs)?);
    let size = window_size(&sliding, args.attrs.get("ksize")?)?;
    [x, maxima, gradient].into_iter().try_for_each(|x| expect_rank(b, x, 5, "each operand"))?;
    let mut maxima = sliding.layout.channels_last(b, maxima)?;
    let mut gradient = sliding.layout.channels_last(b, gradient)?;
    sliding.layout.apply(b, x, |b, x| {
        let (sizes, mut repeated, mut copies) = (b.shape_tensor(x)?, x, Vec::new());
        for track in Track::all(b, &sliding, size, [sizes, gradient])? {
            let table = track.windows(b)?;
            let (windows, elements) = (b.flatten(table)?, b.column_of_numbers(track.length)?);
            let elements = b.broadcast_like(elements, table)?;
            let elements = b.reshape_like(elements, windows)?;
            repeated = b.gather_or_zero(repeated, track.axis, elements)?;
            maxima = b.gather_or_zero(maxima, track.axis, windows)?;
            gradient = b.gather_or_zero(gradient, track.axis, windows)?;
            copies.push((track.axis, b.positions(table)?));
        }
        let mut shares = b.formula([repeated, maxima, gradient], |[x, maximum, gradient]| {
            gradient.when((x - maximum).abs().lt(NEAR_MAXIMUM), 0.0)
        })?;
        for (axis, copies) in copies {
            shares = b.sum_at(shares, axis, copies)?;
        }
        b.reshape_like(shares, x)
    })
}

fn at_indices(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, gradient, indices] = args.operands()?;
    [x, gradient, indices].into_iter().try_for_each(|x| expect_rank(b, x, 4, "each operand"))?;
    let mut indices = b.index32(indices)?;
    if !args.attrs.get_or("include_batch_in_index", false)? {
        let (batch, image) = (b.dim(x, 0)?, b.size_of(x, 1..4)?);
        let images = b.iota(batch)?;
        let images =
            b.reshape_to(images, &[b.shape(x)[0], Dim::Fixed(1), Dim::Fixed(1), Dim::Fixed(1)])?;
        indices = b.formula([indices, images, image], |[at, images, size]| at + images * size)?;
    }
    let (gradient, indices, count) =
        (b.flatten(gradient)?, b.flatten(indices)?, b.size_of(x, 0..4)?);
    let sums = b.segment_reduce(Reduction::Sum, gradient, indices, count)?;
    b.reshape_like(sums, x)
}
