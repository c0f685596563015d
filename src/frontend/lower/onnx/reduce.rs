//! Ops along axes: reductions, running totals, extremes and softmax.

use super::attributes::Attributes;
use super::sizes::{Indices, on_sizes};
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::frontend::lower::tensorflow::{all_as_tensorflow, as_tensorflow};
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Reductions, Reshapes, Sizes, Term, Transposes,
};
use crate::ir::operators::{ArgExtreme, Normalize, Reduction, Unary};
use crate::ir::source::Attr;
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::{Result, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.ReduceL1", |b, args| summed(b, args, |x| x.abs(), |sum| sum)),
    op("onnx.ReduceL2", |b, args| summed(b, args, |x| x.square(), |sum| sum.sqrt())),
    op("onnx.ReduceLogSum", |b, args| summed(b, args, |x| x, |sum| sum.log())),
    op("onnx.ReduceSum", |b, args| summed(b, args, |x| x, |sum| sum)),
    op("onnx.ReduceSumSquare", |b, args| summed(b, args, |x| x.square(), |sum| sum)),
    op("onnx.ReduceMax", |b, args| extreme(b, args, [Reduction::Max, Reduction::Any])),
    op("onnx.ReduceMin", |b, args| extreme(b, args, [Reduction::Min, Reduction::All])),
    op("onnx.ReduceMean", |b, args| reduce(b, args, Reduction::Mean, args.operand(0)?)),
    op("onnx.ReduceProd", |b, args| {
        on_sizes(b, args, |b, args| reduce(b, args, Reduction::Prod, args.operand(0)?))
    }),
    op("onnx.ReduceLogSumExp", |b, args| {
        let x = args.operand(0)?;
        let peak = b.reduce(Reduction::Max, x, &axes(b, args)?, true)?;
        let peak = b.formula([peak], |[peak]| peak.max(f64::from(f32::MIN)))?;
        let powers = b.formula([x, peak], |[x, peak]| (x - peak).exp())?;
        let sum = reduce(b, args, Reduction::Sum, powers)?;
        let peak = b.reshape_like(peak, sum)?;
        b.formula([sum, peak], |[sum, peak]| sum.log() + peak)
    }),
    op("onnx.ArgMax", |b, args| place_of_extreme(b, args, true)),
    op("onnx.ArgMin", |b, args| place_of_extreme(b, args, false)),
    op("onnx.CumProd", |b, args| running(b, args, "Cumprod")),
    op("onnx.CumSum", |b, args| running(b, args, "Cumsum")),
    multi("onnx.TopK", top_k),
    multi("onnx.Unique", unique).note("Without an axis, or of a vector."),
    op("onnx.Softmax", |b, args| over_classes(b, args, |b, x| b.push(Normalize::Softmax, &[x]))),
    op("onnx.LogSoftmax", |b, args| {
        over_classes(b, args, |b, x| b.push(Normalize::LogSoftmax, &[x]))
    }),
    op("onnx.Hardmax", |b, args| {
        over_classes(b, args, |b, x| {
            let last = b.rank(x) - 1;
            let (axis, count) = (b.int(last as i64), b.dim(x, last)?);
            let best = b.push(ArgExtreme { largest: true, dtype: DType::I32 }, &[x, axis])?;
            let operands = [x, b.expand_dims(best, last)?, b.iota(count)?];
            b.formula(operands, |[x, best, class]| best.eq(class).cast(x.dtype()))
        })
    }),
];

fn axes(b: &Builder, args: &Args) -> Result<Vec<usize>> {
    let (rank, keeps_all) = (b.rank(args.operand(0)?), args.flag("noop_with_empty_axes", false)?);
    let listed = args.axes(b, 1, rank)?.unwrap_or_default();
    Ok(if listed.is_empty() && !keeps_all { (0..rank).collect() } else { listed })
}

fn reduce(b: &mut Builder, args: &Args, kind: Reduction, x: Value) -> Result<Value> {
    b.reduce(kind, x, &axes(b, args)?, args.flag("keepdims", true)?)
}

fn summed(
    b: &mut Builder,
    args: &Args,
    before: fn(Term) -> Term,
    after: fn(Term) -> Term,
) -> Result<Value> {
    b.formula(args.first()?, |[x]| {
        after(before(x).apply(|b, x| reduce(b, args, Reduction::Sum, x)))
    })
}

fn extreme(b: &mut Builder, args: &Args, kinds: [Reduction; 2]) -> Result<Value> {
    on_sizes(b, args, |b, args| {
        let x = args.operand(0)?;
        reduce(b, args, kinds[usize::from(b.dtype(x) == DType::Bool)], x)
    })
}

fn place_of_extreme(b: &mut Builder, args: &Args, largest: bool) -> Result<Value> {
    let x = args.operand(0)?;
    let (axis, takes_last) = (args.axis(b.rank(x), 0)?, args.flag("select_last_index", false)?);
    let operands = [if takes_last { b.reverse_axis(x, axis)? } else { x }, b.int(axis as i64)];
    let mut place = b.push(ArgExtreme { largest, dtype: DType::I32 }, &operands)?;
    if takes_last {
        let size = b.dim(x, axis)?;
        place = b.formula([place, size], |[place, size]| size - 1.0 - place)?;
    }
    let place = if args.flag("keepdims", true)? { b.expand_dims(place, axis)? } else { place };
    b.cast(place, DType::I64)
}

fn running(b: &mut Builder, args: &Args, op: &str) -> Result<Value> {
    let [exclusive, reverse] =
        [args.flag("exclusive", false)?, args.flag("reverse", false)?].map(Attr::Bool);
    as_tensorflow(b, op, args.inputs, [("exclusive", exclusive), ("reverse", reverse)])
}

/// Turns the order around, and undoes itself. No integer overflows.
fn mirrored(b: &mut Builder, x: Value) -> Result<Value> {
    if b.dtype(x).is_float() { b.unary(Unary::Neg, x) } else { b.formula([x], |[x]| -1.0 - x) }
}

fn top_k(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let x = args.operand(0)?;
    let (axis, is_largest) = (args.axis(b.rank(x), -1)?, args.flag("largest", true)?);
    let count = match args.given(1) {
        Some(count) => b.bounds(count)?,
        None => b.int(args.positive("k")?),
    };
    let last = b.rank(x) - 1;
    let rows = b.move_axis(x, axis, last)?;
    let rows = if is_largest { rows } else { mirrored(b, rows)? };
    let [values, places] = b.top_k(rows, count)?;
    let values = if is_largest { values } else { mirrored(b, values)? };
    let places = b.move_axis(places, last, axis)?;
    Ok(vec![b.move_axis(values, last, axis)?, b.cast(places, DType::I64)?])
}

fn unique(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let x = args.operand(0)?;
    ensure!(
        args.attrs.raw("axis").is_none() || b.rank(x) == 1,
        UnsupportedUse,
        "LiteRT compares only single elements"
    );
    let x = b.flatten(x)?;
    let found = all_as_tensorflow(b, "UniqueWithCounts", &[x], [])?;
    let (mut inverse, operands) = (found[1], [b.positions(x)?, found[1], b.dim(found[0], 0)?]);
    let mut each = [found[0], as_tensorflow(b, "UnsortedSegmentMin", &operands, [])?, found[2]];
    if args.flag("sorted", true)? {
        let [_, order] = mirrored(b, found[0]).and_then(|keys| b.top_k(keys, operands[2]))?;
        for list in &mut each {
            *list = b.gather(*list, order, 0, 0)?;
        }
        inverse = as_tensorflow(b, "InvertPermutation", &[order], [])
            .and_then(|ranks| b.gather(ranks, inverse, 0, 0))?;
    }
    let indices = [each[1], inverse, each[2]].map(|list| b.cast(list, DType::I64));
    [Ok(each[0])].into_iter().chain(indices).collect()
}

/// Before opset 13, all axes from `axis` on count as one.
fn over_classes(
    b: &mut Builder,
    args: &Args,
    step: fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Value> {
    let (x, is_old) = (args.operand(0)?, args.opset() < 13);
    let (rank, axis) = (b.rank(x), args.axis(b.rank(x), if is_old { 1 } else { -1 })?);
    if !is_old || axis + 1 == rank {
        return b.on_last_axis(x, axis, step);
    }
    let y = b.merge_axes(x, &[0..axis, axis..rank]).and_then(|rows| step(b, rows))?;
    b.reshape_like(y, x)
}
