//! Ops that cut a tensor, or add a border.

use super::attributes::Attributes;
use super::sizes::{Indices, on_sizes};
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::frontend::lower::stablehlo::computed_border;
use crate::frontend::lower::tensorflow::as_tensorflow;
use crate::ir::build::{Fills, Formulas, Gathers, Joins, Reshapes, Sizes, Slices};
use crate::ir::operators::{Bound, Cut, MirrorPad};
use crate::ir::source::Attr;
use crate::ir::{Builder, Dim, Tensor, Value};
use crate::support::diagnostic::{Result, ensure, error};
use crate::support::limits::MAX_RESULTS;

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.Slice", |b, args| on_sizes(b, args, slice)),
    multi("onnx.Split", split),
    op("onnx.Pad", pad),
    op("onnx.CenterCropPad", |b, args| {
        let [x, shape] = args.first()?;
        let (axes, sizes) = (listed_axes(b, args, usize::MAX, x)?, b.bound_list(shape)?);
        let mut amounts = vec![[b.int(0); 2]; b.rank(x)];
        for (axis, size) in axes.into_iter().zip(sizes) {
            let operands = [size, b.dim(x, axis)?];
            let before = b.formula(operands, |[size, own]| (size - own) / 2.0)?;
            amounts[axis] = [
                before,
                b.formula([size, operands[1], before], |[size, own, before]| size - own - before)?,
            ];
        }
        let zero = b.scalar_like(x, 0.0)?;
        computed_border(b, x, &amounts, zero)
    }),
    op("onnx.Trilu", |b, args| {
        let (x, is_upper) = (args.operand(0)?, args.flag("upper", true)?);
        ensure!(b.rank(x) >= 2, InvalidModel, "takes matrices, not {}", b.fact(x));
        let diagonal = args
            .given(1)
            .map(|it| b.bounds(it).and_then(|it| b.reshape_to(it, &[])))
            .transpose()?;
        let operands = [x, diagonals(b, x)?, diagonal.unwrap_or(b.int(0))];
        b.formula(operands, |[x, own, last]| {
            x.when(
                if is_upper { own + 1.0 } else { last + 1.0 }.gt(if is_upper { last } else { own }),
                0.0,
            )
        })
    }),
    op("onnx.ReverseSequence", |b, args| {
        let axes =
            [("batch_dim", args.int("batch_axis", 1)?), ("seq_dim", args.int("time_axis", 0)?)];
        as_tensorflow(
            b,
            "ReverseSequence",
            args.inputs,
            axes.map(|(name, axis)| (name, Attr::Int(axis))),
        )
    }),
];

/// For each place in the matrices on the last two axes, its column less its row.
pub fn diagonals(b: &mut Builder, x: Value) -> Result<Value> {
    let sizes = b.sizes(x, b.rank(x) - 2..b.rank(x))?;
    let operands = [b.positions_on(sizes[0], 0, 2)?, b.iota(sizes[1])?];
    b.formula(operands, |[row, column]| column - row)
}

fn listed_axes(b: &Builder, args: &Args, slot: usize, x: Value) -> Result<Vec<usize>> {
    Ok(args.axes(b, slot, b.rank(x))?.unwrap_or_else(|| (0..b.rank(x)).collect()))
}

fn slice(b: &mut Builder, args: &Args) -> Result<Value> {
    let x = args.operand(0)?;
    let mut list =
        |slot, name| args.vector(b, slot, name)?.map_or(Ok(Vec::new()), |it| b.bound_list(it));
    let (starts, ends, steps) = (list(1, "starts")?, list(2, "ends")?, list(4, "steps")?);
    let (axes, mut cuts) = (listed_axes(b, args, 3, x)?, vec![Cut::WHOLE; b.rank(x)]);
    ensure!(
        starts.len() == ends.len() && starts.len() <= axes.len(),
        InvalidModel,
        "each axis needs a start and an end"
    );
    for (at, (&start, &end)) in starts.iter().zip(&ends).enumerate() {
        let step = steps.get(at).map_or(Bound::Constant(1), |&step| b.bound(step));
        let start = match (b.bound(start), b.shape(x)[axes[at]]) {
            (Bound::Constant(start), Dim::Fixed(size)) => Bound::Constant(start.max(-size)),
            (start, _) => start,
        };
        // Kernels add the size to a negative bound, which would overflow.
        let is_open = matches!(
            (b.bound(end), step),
            (Bound::Constant(..=-0x7fff_ffff), Bound::Constant(..0))
        );
        cuts[axes[at]] =
            Cut::Span { start: Some(start), end: (!is_open).then(|| b.bound(end)), step };
    }
    b.cut(x, cuts)
}

fn split(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let x = args.operand(0)?;
    let (axis, count) = (args.axis(b.rank(x), 0)?, args.result_count());
    if let Some(sizes) = args.vector(b, 1, "split")? {
        return match b.ints(sizes) {
            Some(sizes) => b.split(x, axis, &sizes),
            None => b.bounds(sizes).and_then(|sizes| b.split_at_run_time(x, axis, sizes, count)),
        };
    }
    if args.opset() < 18 {
        return b.split_evenly(x, axis, count);
    }
    let size = b.dim(x, axis)?;
    let part = b.formula([size], |[size]| (size + (count - 1) as f64).floor_div(count as f64))?;
    in_parts(b, x, axis, part, count)
}

/// The last of them may be shorter than `part`.
pub fn in_parts(
    b: &mut Builder,
    x: Value,
    axis: usize,
    part: Value,
    count: i64,
) -> Result<Vec<Value>> {
    ensure!(
        (1..=MAX_RESULTS as i64).contains(&count),
        UnsupportedUse,
        "it must have from 1 to {MAX_RESULTS} parts"
    );
    let mut sizes = vec![part; count as usize - 1];
    sizes.push(b.int(-1));
    let sizes = b.pack(&sizes, 0)?;
    match b.ints(sizes) {
        Some(sizes) => b.split(x, axis, &sizes),
        None => b.split_at_run_time(x, axis, sizes, count),
    }
}

fn pad(b: &mut Builder, args: &Args) -> Result<Value> {
    let (x, mode) =
        (args.operand(0)?, args.word("mode", &["constant", "reflect", "edge", "wrap"])?);
    let listed = args
        .vector(b, 1, "pads")?
        .ok_or_else(|| error!(InvalidModel, "the amounts are missing"))?;
    let (axes, listed, mut amounts) =
        (listed_axes(b, args, 3, x)?, b.bound_list(listed)?, vec![[b.int(0); 2]; b.rank(x)]);
    ensure!(listed.len() == 2 * axes.len(), InvalidModel, "each axis needs two amounts");
    axes.iter()
        .enumerate()
        .for_each(|(at, &axis)| amounts[axis] = [listed[at], listed[at + axes.len()]]);
    if mode == "constant" {
        let fill = args.given(2).filter(|&fill| !b.shape(fill).contains(&Dim::Fixed(0)));
        let fill = fill.map_or_else(|| b.scalar_like(x, args.float("value", 0.0)?), Ok)?;
        return computed_border(b, x, &amounts, fill);
    }
    let known: Option<Vec<i64>> =
        amounts.as_flattened().iter().map(|&amount| Some(b.ints(amount)?[0])).collect();
    // To repeat the edge once is to mirror it.
    let mirrors = |(at, &amount): (usize, &i64)| match mode {
        "reflect" => amount >= 0 && b.shape(x)[at / 2].fixed().is_none_or(|size| amount < size),
        _ => amount == 0 || amount == 1 && mode == "edge",
    };
    if let Some(known) = known
        .filter(|known| known.iter().enumerate().all(mirrors) && known.iter().any(|&it| it > 0))
    {
        let border = b.constant(Tensor::from_i32s(&[b.rank(x) as i64, 2], &known));
        return b.push(MirrorPad { symmetric: mode == "edge" }, &[x, border]);
    }
    let mut y = x;
    for (axis, [before, after]) in amounts.into_iter().enumerate() {
        if !b.is_number(before, 0.0) || !b.is_number(after, 0.0) {
            let operands = [b.dim(x, axis)?, before, after];
            let sources = b.formula(operands, |[size, before, after]| {
                let (at, last) =
                    ((size + before + after).apply(Builder::iota) - before, size - 1.0);
                match mode {
                    "edge" => at.min(last).max(0.0),
                    "wrap" => at.floor_mod(size),
                    _ => last - (at.floor_mod((last * 2.0).max(1.0)) - last).abs(),
                }
            })?;
            y = b.gather(y, sources, axis, 0)?;
        }
    }
    Ok(y)
}
