//! Ops that read or write by index. Any index may count from the back.

use super::attributes::Attributes;
use super::sizes::{Indices, on_sizes};
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::frontend::lower::tensorflow::as_tensorflow;
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Joins, Reshapes, Sizes, Slices, Transposes,
};
use crate::ir::operators::{Binary, Where, index_depth};
use crate::ir::source::Attr;
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::{Result, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.Gather", |b, args| {
        on_sizes(b, args, |b, args| {
            let [x, indices] = args.operands()?;
            take(b, x, indices, args.axis(b.rank(x), 0)?)
        })
    }),
    op("onnx.GatherElements", |b, args| {
        let [x, indices] = args.operands()?;
        take_along(b, x, indices, args.axis(b.rank(x), 0)?)
    }),
    op("onnx.GatherND", gather_nd),
    op("onnx.Scatter", scatter_elements),
    op("onnx.ScatterElements", scatter_elements),
    op("onnx.ScatterND", |b, args| {
        let [x, indices, updates] = args.operands()?;
        let indices = coordinates(b, x, indices, 0)?;
        scatter(b, args, [x, indices, updates])
    }),
    op("onnx.TensorScatter", update_cache),
    op("onnx.OneHot", |b, args| {
        let [indices, depth, values] = args.operands()?;
        let (indices, depth) = (
            b.cast(indices, DType::I32)?,
            b.cast(depth, DType::I32).and_then(|it| b.reshape_to(it, &[]))?,
        );
        let axis = Attr::Int(args.axis(b.rank(indices) + 1, -1)? as i64);
        let indices =
            b.formula([indices, depth], |[at, depth]| (at + depth).when(at.lt(0.0), at))?;
        let operands = [indices, depth, b.index_axis(values, 0, 1)?, b.index_axis(values, 0, 0)?];
        as_tensorflow(b, "OneHot", &operands, [("axis", axis)])
    }),
    op("onnx.NonZero", |b, args| {
        let places = b.with_leading_ones(args.operand(0)?, 1).and_then(|x| nonzero(b, x))?;
        b.transpose(places, &[1, 0])
    }),
    op("onnx.Compress", |b, args| {
        let [x, condition] = args.operands()?;
        let x = if args.attrs.raw("axis").is_some() { x } else { b.flatten(x)? };
        let places = nonzero(b, condition).and_then(|places| b.flatten(places))?;
        b.gather(x, places, args.axis(b.rank(x), 0)?, 0)
    }),
];

fn nonzero(b: &mut Builder, x: Value) -> Result<Value> {
    let is_set = b.cast(x, DType::Bool)?;
    b.push(Where, &[is_set])
}

pub fn take(b: &mut Builder, x: Value, indices: Value, axis: usize) -> Result<Value> {
    match b.ints(indices).as_deref() {
        Some(&[index]) if b.rank(indices) == 0 => b.index_axis(x, axis, index),
        Some(&[index @ -0x7fff_ffff..0x7fff_ffff])
            if b.rank(indices) == 1 && b.shape(x)[axis].fixed().is_some() =>
        {
            let element = b.index_axis(x, axis, index)?;
            b.expand_dims(element, axis)
        }
        _ => {
            let indices = b.dim(x, axis).and_then(|size| b.counted_from_front(indices, size))?;
            b.gather(x, indices, axis, 0)
        }
    }
}

/// For each index, the position in `x` of the element that has it on `axis`, and the index's own place on the others.
fn positions(b: &mut Builder, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let rank = b.rank(x);
    ensure!(b.rank(indices) == rank, InvalidModel, "the indices must have rank {rank}");
    let mut others = b.int(0);
    for other in (0..rank).filter(|&other| other != axis) {
        let places = b.dim(indices, other).and_then(|size| b.positions_on(size, other, rank))?;
        let operands = [others, places, b.size_of(x, other + 1..rank)?];
        others = b.formula(operands, |[others, places, stride]| others + places * stride)?;
    }
    let places = b.dim(x, axis).and_then(|size| b.counted_from_front(indices, size))?;
    let operands = [others, places, b.size_of(x, axis + 1..rank)?];
    b.formula(operands, |[others, places, stride]| places * stride + others)
}

pub fn take_along(b: &mut Builder, x: Value, indices: Value, axis: usize) -> Result<Value> {
    let positions = positions(b, x, indices, axis)?;
    let (elements, positions) = (b.flatten(x)?, b.flatten(positions)?);
    let taken = b.gather(elements, positions, 0, 0)?;
    b.reshape_like(taken, indices)
}

/// Rows of indices into the axes from `first` on.
fn coordinates(b: &mut Builder, x: Value, indices: Value, first: usize) -> Result<Value> {
    let depth = index_depth(b.fact(indices), b.rank(x) - first)?;
    let sizes = b.dims_vector(&b.shape(x)[first..first + depth])?;
    b.counted_from_front(indices, sizes)
}

fn gather_nd(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([x, indices], batch) = (args.operands()?, args.int("batch_dims", 0)? as usize);
    ensure!(batch < b.rank(x).min(b.rank(indices)), InvalidModel, "`batch_dims` leaves no axis");
    let indices = coordinates(b, x, indices, batch)?;
    if batch == 0 {
        return b.gather_nd(x, indices);
    }
    let end = batch + index_depth(b.fact(indices), b.rank(x) - batch)?;
    let single = |axis| axis..axis + 1;
    let groups = Vec::from_iter(
        (0..batch).map(single).chain(Some(batch..end)).chain((end..b.rank(x)).map(single)),
    );
    let places = b.sizes(x, batch..end).and_then(|sizes| b.flat_indices(indices, &sizes))?;
    let rows = b.merge_axes(x, &groups)?;
    b.gather(rows, places, batch, batch)
}

fn scatter_elements(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, indices, updates] = args.operands()?;
    let positions = positions(b, x, indices, args.axis(b.rank(x), 0)?)?;
    let operands = flat_operands(b, [x, positions, updates])?;
    let written = scatter(b, args, operands)?;
    b.reshape_like(written, x)
}

/// The operands of a scatter into the flattened tensor, given a position for each update.
pub fn flat_operands(b: &mut Builder, [x, positions, updates]: [Value; 3]) -> Result<[Value; 3]> {
    let positions = b.flatten(positions)?;
    Ok([b.flatten(x)?, b.expand_dims(positions, 1)?, b.flatten(updates)?])
}

fn scatter(
    b: &mut Builder,
    args: &Args,
    operands @ [x, indices, updates]: [Value; 3],
) -> Result<Value> {
    let op = match args.word("reduction", &["none", "add", "max", "min", "mul"])? {
        "none" => "TensorScatterUpdate",
        "add" => "TensorScatterAdd",
        "max" => "TensorScatterMax",
        "min" => "TensorScatterMin",
        _ => {
            let (rows, ids) = b.indexed_rows(x, indices)?;
            let count = b.dim(rows, 0)?;
            let factors = as_tensorflow(b, "UnsortedSegmentProd", &[updates, ids, count], [])?;
            return b.reshape_like(factors, x).and_then(|factors| b.mul(x, factors));
        }
    };
    as_tensorflow(b, op, &operands, [])
}

fn update_cache(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([cache, update], is_linear) =
        (args.first()?, args.word("mode", &["linear", "circular"])? == "linear");
    let (rank, axis, zero) = (b.rank(cache), args.axis(b.rank(cache), -2)?, b.int(0));
    ensure!(axis > 0 && b.rank(update) == rank, InvalidModel, "the update does not fit the cache");
    let starts = args.given(2).map(|starts| b.index32(starts)).transpose()?;
    if is_linear && (starts.is_none() || b.shape(cache)[0].is(1)) {
        let mut corner = vec![zero; rank];
        corner[axis] = starts.map_or(Ok(zero), |start| b.reshape_to(start, &[]))?;
        return b.pack(&corner, 0).and_then(|corner| b.dynamic_update_slice(cache, update, corner));
    }
    let starts = starts.map_or(Ok(zero), |starts| b.vector_on_axis(starts, 0, rank))?;
    let (steps, size) = (
        b.dim(update, axis).and_then(|count| b.positions_on(count, axis, rank))?,
        b.dim(cache, axis)?,
    );
    let places =
        b.add(starts, steps).and_then(|places| b.binary(Binary::FloorMod, places, size))?;
    let positions =
        b.broadcast_like(places, update).and_then(|places| positions(b, cache, places, axis))?;
    let operands = flat_operands(b, [cache, positions, update])?;
    let written = as_tensorflow(b, "TensorScatterUpdate", &operands, [])?;
    b.reshape_like(written, cache)
}
