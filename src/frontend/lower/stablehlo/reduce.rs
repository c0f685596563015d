//! Reductions, and `map`.

use super::compact::compact;
use super::region::inputs_and_firsts;
use super::{Attributes, region};
use crate::frontend::lower::source_op::{Args, SourceOp, with_region};
use crate::ir::build::{
    Arithmetic, Casts, Fills, Joins, Reductions, Reshapes, Sizes, Slices, Transposes,
};
use crate::ir::operators::{ArgExtreme, Binary, Cast, CountUp, Reduction, Reshape};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, DType, Dim, Graph, Value, element_count};
use crate::support::diagnostic::{Result, error};

pub const ENTRIES: &[SourceOp] = &[
    with_region("stablehlo.map", |b, args, region| {
        b.common_dtype(&args.inputs[..args.inputs.len().min(1)])?;
        region::apply(b, region, args.inputs)?.into_iter().map(|y| b.broadcast_like(y, args.inputs[0])).collect()
    }),
    with_region("stablehlo.reduce", reduce).note(
        "Maxima, minima and their indices may skip a NaN. Any region but a sum, a product, an extreme, `any`, \
         `all`, argmax and argmin needs fixed sizes on its axes.",
    ),
];

fn reduce(b: &mut Builder, args: &Args, region: &Graph) -> Result<Vec<Value>> {
    let (inputs, firsts) = inputs_and_firsts(b, args.inputs, region)?;
    let axes = args.axes("dimensions", b.rank(inputs[0]))?;
    if let Some((kind, reduction)) =
        region::operator(region).and_then(|kind| Some((kind, region::reduction(kind)?)))
    {
        let dtype = args.result_type()?;
        let (x, first) = (b.cast(inputs[0], dtype)?, b.cast(firsts[0], dtype)?);
        let y = keeping_axes(b, reduction, x, &axes)?;
        return Ok(vec![if region::is_neutral(b, kind, first) {
            y
        } else {
            b.binary(kind, y, first)?
        }]);
    }
    match arg_extreme(b, inputs, firsts, &axes, region)? {
        Some(results) => Ok(results),
        None => by_halves(b, inputs, firsts, &axes, region),
    }
}

/// Floats keep their axes, for the [arithmetic that follows](super::compact).
fn keeping_axes(b: &mut Builder, kind: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
    let keeps = b.dtype(x).is_float();
    let y = b.reduce(kind, x, axes, keeps)?;
    if keeps { b.squeeze(y, axes) } else { Ok(y) }
}

/// A reduction of values and their positions to the first largest or smallest.
fn arg_extreme(
    b: &mut Builder,
    inputs: &[Value],
    firsts: &[Value],
    axes: &[usize],
    region: &Graph,
) -> Result<Option<Vec<Value>>> {
    let (&[x, positions], &[axis]) = (inputs, axes) else { return Ok(None) };
    require!(
        counts_along(b, positions, axis)?
            && b.uniform(firsts[1]) == Some(0.0)
            && !b.shape(x)[axis].is(0)
    );
    let cases = region::pairs(b.dtype(x))
        .into_iter()
        .flat_map(|[x, y]| [vec![x, 1.0, y, 2.0], vec![x, 2.0, y, 1.0]]);
    let cases = Vec::from_iter(cases);
    let outcomes = need!(region::outcomes(region, &cases));
    let picks = |&(_, sign): &(Binary, f64)| {
        let key = |pair: &&[f64]| (sign * pair[0], -pair[1]);
        let best = |case: &[f64]| {
            case.chunks(2).reduce(|a, b| if key(&b) > key(&a) { b } else { a }).map(<[f64]>::to_vec)
        };
        cases.iter().zip(&outcomes).all(|(case, outcome)| best(case).as_ref() == Some(outcome))
    };
    let (kind, _) =
        need!([(Binary::Maximum, 1.0), (Binary::Minimum, -1.0)].into_iter().find(picks));
    require!(region::is_neutral(b, kind, firsts[0]));
    let (dtype, at) = (b.dtype(x), b.int(axis as i64));
    let numbers = if dtype == DType::Bool { b.cast(x, DType::I32)? } else { x };
    let extreme = keeping_axes(b, need!(region::reduction(kind)), numbers, axes)?;
    let index =
        b.push(ArgExtreme { largest: kind == Binary::Maximum, dtype: DType::I32 }, &[numbers, at])?;
    Ok(Some(vec![b.cast(extreme, dtype)?, b.cast(index, b.dtype(positions))?]))
}

/// Whether each element of `x` is its own index on the axis.
pub fn counts_along(b: &mut Builder, x: Value, axis: usize) -> Result<bool> {
    let mut source = compact(b, x)?;
    let (shape, size) = (b.shape(source), b.shape(x)[axis]);
    let own = (axis + shape.len()).checked_sub(b.rank(x)).map_or(Dim::Fixed(1), |axis| shape[axis]);
    if own != size || element_count(&shape) != size || !b.dtype(x).is_integer() {
        return Ok(false);
    }
    if let Some(tensor) = b.tensor(source) {
        return Ok(tensor.ints()?.into_iter().eq(0..tensor.len()));
    }
    while let Some(node) =
        b.producer(source).filter(|node| node.op == Reshape || node.op == (Cast { to: DType::I64 }))
    {
        source = node.inputs[0];
    }
    Ok(b.operands_of(source, CountUp).is_some_and(|[start, _, step]| {
        b.uniform(start) == Some(0.0) && b.uniform(step) == Some(1.0)
    }))
}

/// Combines neighbours until one element is left, which keeps their order.
fn by_halves(
    b: &mut Builder,
    inputs: &[Value],
    firsts: &[Value],
    axes: &[usize],
    region: &Graph,
) -> Result<Vec<Value>> {
    let (shape, kept) = (b.shape(inputs[0]), super::other_axes(b.rank(inputs[0]), axes));
    let count = element_count(&Vec::from_iter(axes.iter().map(|&axis| shape[axis]))).fixed();
    let mut count = count.ok_or_else(|| {
        error!(UnsupportedUse, "this region needs fixed sizes on the axes that it reduces")
    })? + 1;
    let row = b.dims_vector(&Vec::from_iter(
        [Dim::Fixed(1)].into_iter().chain(kept.iter().map(|&axis| shape[axis])),
    ))?;
    let with_first = |(&x, &first): (&Value, &Value)| {
        let rows =
            b.transpose(x, &[axes, &kept].concat()).and_then(|x| b.merge_leading(x, axes.len()))?;
        b.broadcast_to(first, row).and_then(|first| b.concat(&[first, rows], 0))
    };
    let mut rows = inputs.iter().zip(firsts).map(with_first).collect::<Result<Vec<_>>>()?;
    while count > 1 {
        let paired = count / 2 * 2;
        let halves = [0, 1].into_iter().flat_map(|start| rows.iter().map(move |&x| (x, start)));
        let halves = halves
            .map(|(x, start)| b.cut_axis(x, 0, super::window::every(start, paired, 2)))
            .collect::<Result<Vec<_>>>()?;
        for (x, combined) in rows.iter_mut().zip(region::apply(b, region, &halves)?) {
            let (combined, odd) =
                (b.broadcast_like(combined, halves[0])?, b.slice_axis(*x, 0, paired, None)?);
            *x = b.concat(&[combined, odd], 0)?;
        }
        count -= paired / 2;
    }
    rows.into_iter().map(|x| b.squeeze(x, &[0])).collect()
}
