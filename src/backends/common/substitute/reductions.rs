//! Operators along axes, in simpler ones.

use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Pads, Reductions, Reshapes, Sizes, Slices, Term,
};
use crate::ir::operators::{
    ArgExtreme, Binary, Cumsum, Normalize, Reduce, Reduction, ScatterNd, Unary, UnsortedSegment,
    finite_range, index_depth, resolve_axes, single_axis,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Pending, Tensor, Value, element_count, fixed_dims};
use crate::support::diagnostic::Result;

/// The most elements of the table that pairs each row with each segment.
const MAX_PAIRS: i64 = 1 << 22;

/// LOG_SOFTMAX and L2_NORMALIZATION.
pub fn normalization(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let x = [*need!(node.inputs.first())];
    one(match need!(node.op.get()) {
        Normalize::LogSoftmax => b.formula(x, |[x]| {
            let shifted = x - of_rows(Reduction::Max, x);
            shifted - of_rows(Reduction::Sum, shifted.exp()).log()
        }),
        Normalize::L2 => b.formula(x, |[x]| {
            x / of_rows(Reduction::Sum, x.square()).sqrt().max(Normalize::LEAST_NORM)
        }),
        _ => return Ok(None),
    })
}

fn of_rows(kind: Reduction, x: Term) -> Term {
    x.apply(|b, x| b.reduce(kind, x, &[b.rank(x) - 1], true))
}

/// Combines the two halves of each axis until one element is left.
pub fn reduce_by_halves(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Reduce { kind, .. }, &[mut x, axes]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    let axes = resolve_axes(&need!(b.ints(axes)), b.rank(x))?;
    let combine = match kind {
        Reduction::Any => {
            let none = b.unary(Unary::Not, x).and_then(|x| {
                b.push(Reduce { kind: Reduction::All, keep_dims: true }, &[x, node.inputs[1]])
            })?;
            let any = b.unary(Unary::Not, none)?;
            return one(b.reshape_to(any, node.results[0].dims()));
        }
        Reduction::Mean => return Ok(None),
        Reduction::Sum => Binary::Add,
        Reduction::Prod => Binary::Mul,
        Reduction::Max => Binary::Maximum,
        Reduction::Min => Binary::Minimum,
        Reduction::All => Binary::And,
    };
    for axis in axes {
        let mut odd_ones = Vec::new();
        while let Dim::Fixed(size @ 2..) = b.shape(x)[axis] {
            let half = size / 2;
            if size % 2 == 1 {
                odd_ones.push(b.slice_axis(x, axis, -1, None)?);
            }
            let (front, back) = (
                b.slice_axis(x, axis, 0, Some(half))?,
                b.slice_axis(x, axis, half, Some(2 * half))?,
            );
            x = b.binary(combine, front, back)?;
        }
        x = odd_ones.into_iter().try_fold(x, |x, odd| b.binary(combine, x, odd))?;
    }

    one(b.reshape_to(x, node.results[0].dims()))
}

/// The least position of an element that equals the extreme one, counted in float32.
pub fn arg_extreme(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    arg_extreme_in(DType::F32, b, node)
}

/// Past this, float32 cannot number the elements.
const MAX_NUMBERED: i64 = 1 << 24;

pub fn arg_extreme_in(dtype: DType, b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&ArgExtreme { largest, dtype: DType::I32 }, &[x, axis]) =
        (need!(node.op.get()), node.inputs)
    else {
        return Ok(None);
    };
    let axis = need!(single_axis(b.fact(x), b.fact(axis))?);
    let size = need!(b.shape(x)[axis].fixed().filter(|&size| size <= MAX_NUMBERED));
    let x = b.collapse_around(x, axis)?;
    let extreme = b.reduce(if largest { Reduction::Max } else { Reduction::Min }, x, &[1], true)?;
    let numbers =
        b.constant(Tensor::from_floats(DType::F32, &[1, size, 1], (0..size).map(|at| at as f64))?);
    let numbers = b.cast(numbers, dtype)?;
    let places = b.formula([x, extreme, numbers], |[x, extreme, numbers]| {
        x.ne(extreme).cast(dtype) * size as f64 + numbers
    })?;
    let first = b.reduce(Reduction::Min, places, &[1], true)?;
    let first = b.cast(first, DType::I32)?;
    one(b.reshape_to(first, node.results[0].dims()))
}

/// Adds the axis to itself, shifted by 1, 2, 4 and so on.
pub fn cumsum_by_doubling(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Cumsum { exclusive, reverse }, &[mut x, axis]) = (need!(node.op.get()), node.inputs)
    else {
        return Ok(None);
    };
    let axis = need!(b.ints(axis))[0] as usize;
    let size = need!(b.shape(x)[axis].fixed());
    let shifted = |b: &mut Builder, x: Value, by: i64| {
        let mut border = vec![[0; 2]; b.rank(x)];
        border[axis][usize::from(reverse)] = by;
        let (longer, start) = (b.pad(x, &border, None)?, if reverse { by } else { 0 });
        b.slice_axis(longer, axis, start, Some(start + size))
    };
    if exclusive {
        x = shifted(b, x, 1)?;
    }
    for by in (0..).map(|bit| 1 << bit).take_while(|&by| by < size) {
        x = shifted(b, x, by).and_then(|earlier| b.add(x, earlier))?;
    }
    one(Ok(x))
}

/// Masks all rows for each segment, and reduces them.
pub fn segments(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&UnsortedSegment(kind), &[x, ids, count]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    let pairs = need!(element_count(&b.shape(x)).fixed()).saturating_mul(need!(b.ints(count))[0]);
    require!((1..=MAX_PAIRS).contains(&pairs));
    let (dtype, leading) = (b.dtype(x), b.rank(ids));
    let neutral = match kind {
        Reduction::Max => finite_range(dtype).0,
        Reduction::Min => finite_range(dtype).1,
        _ => f64::from(kind == Reduction::Prod),
    };
    let rows = b.merge_axes(x, &[0..0, 0..leading, leading..b.rank(x)])?;
    let ids = b.merge_axes(ids, &[0..0, 0..leading, leading..leading])?;
    let numbers = b.int32_scalar(count).and_then(|count| b.iota(count))?;
    let numbers = b.vector_on_axis(numbers, 0, 3)?;
    let masked = b.formula([rows, ids, numbers], |[rows, ids, numbers]| {
        rows.when(ids.eq(numbers), neutral)
    })?;
    let reduced = b.reduce(kind, masked, &[1], false)?;
    one(b.reshape_to(reduced, node.results[0].dims()))
}

/// SCATTER_ND sums the updates of each row.
pub fn scatter(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(ScatterNd), &[indices, updates, _]) = (node.op.get(), node.inputs) else {
        return Ok(None);
    };
    require!(matches!(b.dtype(updates), DType::F32 | DType::I32));
    let shape = need!(fixed_dims(node.results[0].dims()));
    let indexed = &shape[..index_depth(b.fact(indices), shape.len())?];
    let (sizes, count) =
        (Vec::from_iter(indexed.iter().map(|&size| b.int(size))), b.int(indexed.iter().product()));
    let ids = b.flat_indices(indices, &sizes)?;
    let sums = b.push(UnsortedSegment(Reduction::Sum), &[updates, ids, count])?;
    one(b.reshape_to(sums, node.results[0].dims()))
}
