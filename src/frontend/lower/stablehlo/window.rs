//! `reduce_window`: pools, running sums, and any other combination of the elements under a window.

use super::region::inputs_and_firsts;
use super::slices::{border, scalars, spaced};
use super::{Attributes, as_tensorflow, other_axes, region};
use crate::frontend::lower::source_op::{SourceOp, with_region};
use crate::ir::build::{
    Arithmetic, Fills, Joins, Pads, Reductions, Reshapes, Sizes, Slices, Transposes,
};
use crate::ir::operators::{
    Activation, Binary, Bound, Cut, MAX_STEP, Padding, Pool, Pooling, Unary, Window, inverse_order,
};
use crate::ir::source::Attr;
use crate::ir::{Builder, DType, Dim, Graph, Value};
use crate::support::diagnostic::{Result, bail, ensure, error};

/// The most copies of the region for one axis.
const MAX_TAPS: i64 = 256;

const NOTE: &str = "Maxima and minima may skip a NaN. Pools of float32 and running totals have no limit. Any other \
    window spans at most 256 elements of an axis, and a dynamic dimension only in a running sum or product.";

pub const ENTRIES: &[SourceOp] = &[
    with_region("custom_call @stablehlo.dynamic_reduce_window", |b, args, region| {
        match args.inputs.split_last_chunk() {
            Some((operands, &geometry)) => reduce_window(b, operands, geometry, region),
            None => bail!(InvalidModel, "takes at least 7 operands"),
        }
    })
    .note(NOTE),
    with_region("stablehlo.reduce_window", |b, args, region| {
        let rank = args.inputs.first().map_or(0, |&x| b.rank(x));
        let [sizes, strides, spacings, dilations] =
            ["window_dimensions", "window_strides", "base_dilations", "window_dilations"]
                .map(|name| args.per_axis(name, rank, 1));
        let geometry =
            [sizes?, strides?, spacings?, dilations?, args.per_axis("padding", 2 * rank, 0)?]
                .map(|numbers| b.int_vector(&numbers));
        reduce_window(b, args.inputs, geometry, region)
    })
    .note(NOTE),
];

#[derive(Clone, Copy, PartialEq)]
struct Axis {
    size: i64,
    stride: i64,
    spacing: i64,
    dilation: i64,
    padding: [i64; 2],
}

impl Axis {
    fn of(b: &Builder, numbers: [Value; 6]) -> Option<Self> {
        let [size, stride, spacing, dilation, low, high] = numbers.map(|x| Some(b.ints(x)?[0]));
        let [size, stride, spacing, dilation] =
            [size, stride, spacing, dilation].map(|n| n.filter(|&n| n > 0));
        Some(Self {
            size: size?,
            stride: stride?,
            spacing: spacing?,
            dilation: dilation?,
            padding: [low?, high?],
        })
    }
}

const UNTOUCHED: Axis = Axis { size: 1, stride: 1, spacing: 1, dilation: 1, padding: [0; 2] };

pub fn every(start: i64, end: i64, step: i64) -> Cut {
    Cut::Span {
        start: Some(Bound::Constant(start)),
        end: Some(Bound::Constant(end)),
        step: Bound::Constant(step),
    }
}

fn reduce_window(
    b: &mut Builder,
    operands: &[Value],
    geometry: [Value; 5],
    region: &Graph,
) -> Result<Vec<Value>> {
    let (inputs, firsts) = inputs_and_firsts(b, operands, region)?;
    let (x, rank) = (inputs[0], b.rank(inputs[0]));
    let lists =
        geometry.into_iter().zip([1, 1, 1, 1, 2]).map(|(list, each)| scalars(b, list, each * rank));
    let lists = lists.collect::<Result<Vec<_>>>()?;
    let numbers = |at: usize| {
        [
            lists[0][at],
            lists[1][at],
            lists[2][at],
            lists[3][at],
            lists[4][2 * at],
            lists[4][2 * at + 1],
        ]
    };
    let axes = Vec::from_iter((0..rank).map(|at| Axis::of(b, numbers(at))));
    let touched = Vec::from_iter((0..rank).filter(|&axis| axes[axis] != Some(UNTOUCHED)));
    let kind = region::operator(region).filter(|&kind| {
        region::reduction(kind).is_some() && region::is_neutral(b, kind, firsts[0])
    });
    if let [axis] = touched[..]
        && let Some(reverse) = runs_backwards(b, b.shape(x)[axis], numbers(axis))
    {
        return running(b, kind, [inputs, firsts], axis, reverse, region);
    }
    // With a stride, SAME pads a dynamic dimension by amounts that are computed. A PAD applies those first.
    let (zero, mut borders, mut axes) = (b.int(0), Vec::new(), axes);
    for (at, axis) in axes.iter_mut().enumerate() {
        let [size, stride, spacing, dilation, low, high] = numbers(at);
        let is_computed = axis.is_none() && b.is_number(spacing, 1.0);
        if is_computed {
            *axis = Axis::of(b, [size, stride, spacing, dilation, zero, zero]);
        }
        borders.push(b.pack(&if is_computed { [low, high] } else { [zero; 2] }, 0)?);
    }
    let axes: Vec<Axis> = axes.into_iter().collect::<Option<_>>().ok_or_else(|| {
        error!(UnsupportedUse, "the window's sizes and strides must be constant and positive")
            .with_help("if they follow from a dynamic dimension, pin it with --input-shape")
    })?;
    let mut inputs = inputs.to_vec();
    if rank > 0 {
        let borders = b.pack(&borders, 0)?;
        for (input, &first) in inputs.iter_mut().zip(firsts) {
            *input = b.pad_by(*input, borders, Some(first))?;
        }
    }
    let x = inputs[0];
    let fits_pool = |axis: &Axis| {
        axis.spacing == 1
            && axis.dilation == 1
            && axis.stride <= MAX_STEP
            && axis.padding.iter().all(|&amount| amount >= 0)
    };
    if let Some(kind @ (Binary::Add | Binary::Maximum | Binary::Minimum)) =
        kind.filter(|_| b.dtype(x) == DType::F32 && axes.iter().all(fits_pool))
    {
        // A window is a box, so its axes can be pooled two at a time.
        return Ok(vec![touched.rchunks(2).try_fold(x, |x, pair| pool(b, kind, x, pair, &axes))?]);
    }
    let combined = touched
        .into_iter()
        .try_fold(inputs, |inputs, axis| by_taps(b, [&inputs, firsts], axis, axes[axis], region))?;
    if kind.is_some() { Ok(combined) } else { combine(b, region, firsts, &combined) }
}

fn combine(b: &mut Builder, region: &Graph, left: &[Value], right: &[Value]) -> Result<Vec<Value>> {
    region::apply(b, region, &[left, right].concat())?
        .into_iter()
        .map(|y| b.broadcast_like(y, right[0]))
        .collect()
}

/// Whether a window that makes a running total starts at the end.
fn runs_backwards(
    b: &Builder,
    length: Dim,
    [size, stride, spacing, dilation, low, high]: [Value; 6],
) -> Option<bool> {
    let is = |number, wanted: Dim| b.single_element(number, "").is_ok_and(|found| found == wanted);
    let is_one_less = |number| {
        let computed = |kind: Binary, by| {
            b.operands_of(number, kind.plain())
                .is_some_and(|[x, y]| is(x, length) && b.is_number(y, by))
        };
        is(number, length.map(|length| length - 1))
            || computed(Binary::Add, -1.0)
            || computed(Binary::Sub, 1.0)
    };
    let is_dense = is(size, length)
        && [stride, spacing, dilation].into_iter().all(|step| b.is_number(step, 1.0));
    [[low, high], [high, low]]
        .into_iter()
        .position(|[padded, bare]| is_dense && is_one_less(padded) && b.is_number(bare, 0.0))
        .map(|side| side == 1)
}

/// Each round combines with the elements twice as far away as the last did.
fn running(
    b: &mut Builder,
    kind: Option<Binary>,
    [inputs, firsts]: [&[Value]; 2],
    axis: usize,
    reverse: bool,
    region: &Graph,
) -> Result<Vec<Value>> {
    let (x, at) = (inputs[0], b.int(axis as i64));
    let length = match (kind, b.shape(x)[axis]) {
        (Some(Binary::Add), _) => return Ok(vec![b.cumsum(x, axis, false, reverse)?]),
        (Some(Binary::Mul), _) => {
            return Ok(vec![as_tensorflow(
                b,
                "Cumprod",
                &[x, at],
                [("reverse", Attr::Bool(reverse))],
            )?]);
        }
        (_, Dim::Fixed(length)) => length,
        _ => bail!(UnsupportedUse, "only a running sum or product can have a dynamic length"),
    };
    let (mut totals, mut amounts) = (inputs.to_vec(), vec![[0; 2]; b.rank(x)]);
    for distance in (0..31).map(|bit| 1 << bit).take_while(|&distance| distance < length) {
        amounts[axis] = if reverse { [-distance, distance] } else { [distance, -distance] };
        let moved = totals
            .iter()
            .zip(firsts)
            .map(|(&x, &first)| border(b, x, &amounts, first))
            .collect::<Result<Vec<_>>>()?;
        totals = if reverse {
            combine(b, region, &totals, &moved)?
        } else {
            combine(b, region, &moved, &totals)?
        };
    }
    Ok(totals)
}

/// Combines one strided slice for each place in the window.
fn by_taps(
    b: &mut Builder,
    [inputs, firsts]: [&[Value]; 2],
    at: usize,
    axis: Axis,
    region: &Graph,
) -> Result<Vec<Value>> {
    ensure!(
        axis.size <= MAX_TAPS,
        Limit,
        "a window of this kind spans more than {MAX_TAPS} elements"
    );
    let (mut gaps, mut amounts) = (vec![0; b.rank(inputs[0])], vec![[0; 2]; b.rank(inputs[0])]);
    (gaps[at], amounts[at]) = (axis.spacing - 1, axis.padding);
    let pad = |(&x, &first): (&Value, &Value)| {
        spaced(b, x, &gaps, first).and_then(|x| border(b, x, &amounts, first))
    };
    let padded = inputs.iter().zip(firsts).map(pad).collect::<Result<Vec<_>>>()?;
    let tap = |b: &mut Builder, tap: i64| {
        let end = (tap + 1 - axis.size) * axis.dilation;
        let cut =
            every(tap * axis.dilation, if end < 0 { end } else { i32::MAX.into() }, axis.stride);
        padded.iter().map(|&x| b.cut_axis(x, at, cut)).collect::<Result<Vec<_>>>()
    };
    (1..axis.size).try_fold(tap(b, 0)?, |totals, next| {
        tap(b, next).and_then(|next| combine(b, region, &totals, &next))
    })
}

/// Pools one or two axes, with the others as the batch and the channels of an image.
fn pool(b: &mut Builder, kind: Binary, x: Value, pooled: &[usize], axes: &[Axis]) -> Result<Value> {
    if kind == Binary::Minimum {
        let negated = b.unary(Unary::Neg, x)?;
        return pool(b, Binary::Maximum, negated, pooled, axes)
            .and_then(|y| b.unary(Unary::Neg, y));
    }
    let others = other_axes(axes.len(), pooled);
    // Channels that come first are moved last, as for the convolutions around the pool.
    let in_batch = others
        .iter()
        .filter(|&axis| *axis < pooled[0])
        .count()
        .min(if others.len() > 1 { others.len() - 1 } else { 1 });
    let order = [&others[..in_batch], pooled, &others[in_batch..]].concat();
    let moved = b.transpose(x, &order)?;
    let (last, mut shape) = (in_batch + pooled.len(), b.shape(moved));
    let image =
        b.merge_axes(moved, &[0..in_batch, in_batch..last - 1, last - 1..last, last..axes.len()])?;
    let pair = [
        if pooled.len() == 2 { axes[pooled[0]] } else { UNTOUCHED },
        axes[pooled[pooled.len() - 1]],
    ];
    let is_padded = pair.iter().any(|axis| axis.padding != [0; 2]);
    let is_same = is_padded
        && kind == Binary::Maximum
        && b.has_same_padding(
            image,
            pair.map(|axis| axis.size),
            pair.map(|axis| axis.stride),
            pair.map(|axis| axis.padding),
        );
    let fill = b.scalar_like(x, if kind == Binary::Add { 0.0 } else { f32::MIN.into() })?;
    let padded = if is_same {
        image
    } else {
        b.pad(image, &[[0; 2], pair[0].padding, pair[1].padding, [0; 2]], Some(fill))?
    };
    let window = Window {
        padding: if is_same { Padding::Same } else { Padding::Valid },
        strides: pair.map(|axis| axis.stride),
        dilations: [1; 2],
    };
    let (size, pooling) = (
        pair.map(|axis| axis.size),
        if kind == Binary::Add { Pooling::Average } else { Pooling::Max },
    );
    let mut y =
        b.push(Pool { kind: pooling, size, window, activation: Activation::None }, &[padded])?;
    if kind == Binary::Add {
        y = b.with_scalar(Binary::Mul, y, (size[0] * size[1]) as f64)?;
    }
    shape[in_batch..last].copy_from_slice(&b.shape(y)[3 - pooled.len()..3]);
    b.reshape_to(y, &shape).and_then(|y| b.transpose(y, &inverse_order(&order)))
}
