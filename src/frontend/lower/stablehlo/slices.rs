//! Slices and borders, with constant or computed bounds.

use super::Attributes;
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{
    Arithmetic, Casts, Fills, Formulas, Gathers, Joins, Pads, Reshapes, Sizes, Slices,
};
use crate::ir::operators::{Activation, Binary, Bound, Cast, Concat, Cut, Pack, Pairwise, Reshape};
use crate::ir::{Builder, DType, Dim, Value, element_count};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("stablehlo.dynamic_pad", dynamic_pad).note("The interior padding must be constant."),
    op("stablehlo.dynamic_slice", |b, args| {
        let &[x, ref starts @ ..] = args.inputs else { bail!(InvalidModel, "takes an operand") };
        let (starts, sizes) = (corner(b, x, starts)?, args.per_axis("slice_sizes", b.rank(x), 0)?);
        (0..sizes.len()).try_fold(x, |x, axis| {
            let size = b.int(sizes[axis]);
            let start = clamped_start(b, x, axis, starts[axis], size)?;
            run(b, x, axis, start, sizes[axis])
        })
    }),
    op("stablehlo.dynamic_update_slice", |b, args| {
        let &[x, update, ref starts @ ..] = args.inputs else {
            bail!(InvalidModel, "takes at least 2 operands")
        };
        match corner(b, x, starts)? {
            starts if starts.is_empty() => Ok(update),
            starts => {
                b.pack(&starts, 0).and_then(|starts| b.dynamic_update_slice(x, update, starts))
            }
        }
    }),
    op("stablehlo.pad", |b, args| {
        let [x, fill] = args.operands()?;
        let [low, high, gaps] = ["edge_padding_low", "edge_padding_high", "interior_padding"]
            .map(|name| args.per_axis(name, b.rank(x), 0));
        let spaced = spaced(b, x, &gaps?, fill)?;
        border(b, spaced, &Vec::from_iter(low?.into_iter().zip(high?).map(Into::into)), fill)
    }),
    op("stablehlo.real_dynamic_slice", real_dynamic_slice),
    op("stablehlo.slice", |b, args| {
        let [x] = args.operands()?;
        let [starts, ends, steps] = [("start_indices", 0), ("limit_indices", 0), ("strides", 1)]
            .map(|(name, default)| args.per_axis(name, b.rank(x), default));
        let cut = |((start, end), step): ((i64, i64), i64)| {
            ensure!(
                0 <= start && start <= end && step > 0,
                InvalidModel,
                "{start}:{end}:{step} is no slice"
            );
            Ok(Cut::Span {
                start: Some(Bound::Constant(start)),
                end: Some(Bound::Constant(end)),
                step: Bound::Constant(step),
            })
        };
        b.cut(x, starts?.into_iter().zip(ends?).zip(steps?).map(cut).collect::<Result<_>>()?)
    }),
];

/// Indices of any integer type as int32. Larger ones saturate.
pub fn index(b: &mut Builder, x: Value) -> Result<Value> {
    let wide =
        if matches!(b.dtype(x), DType::U32 | DType::U64) { b.cast(x, DType::I64)? } else { x };
    b.int32(wide)
}

fn corner(b: &mut Builder, x: Value, starts: &[Value]) -> Result<Vec<Value>> {
    ensure!(
        starts.len() == b.rank(x),
        InvalidModel,
        "it needs a start for each axis of {}",
        b.fact(x)
    );
    starts.iter().map(|&start| b.reshape_to(start, &[]).and_then(|start| index(b, start))).collect()
}

/// The `count` elements of a small integer tensor, as int32 scalars.
pub fn scalars(b: &mut Builder, x: Value, count: usize) -> Result<Vec<Value>> {
    let fits = b.dtype(x).is_integer() && element_count(&b.shape(x)).is(count as i64);
    ensure!(fits, InvalidModel, "{} must hold {count} integers", b.fact(x));
    (0..count as i64).map(|at| element(b, x, at, 8).and_then(|scalar| index(b, scalar))).collect()
}

/// One element by its row-major position. JAX computes with vectors of sizes, which hides what is known of
/// each, so this follows the element back through `depth` operators.
fn element(b: &mut Builder, x: Value, mut at: i64, depth: u32) -> Result<Value> {
    let count = |b: &Builder, part: Value| element_count(&b.shape(part)).fixed().unwrap_or(0);
    if let Some(node) = b.producer(x).filter(|_| depth > 0 && b.rank(x) > 0).cloned() {
        if node.op == Reshape {
            return element(b, node.inputs[0], at, depth - 1);
        } else if let Some(&Cast { to }) = node.op.get() {
            return element(b, node.inputs[0], at, depth - 1).and_then(|scalar| b.cast(scalar, to));
        } else if node.op == (Pack { axis: 0 }) || node.op == (Concat { axis: 0 }) {
            for part in node.inputs {
                match count(b, part) {
                    count if at < count => return element(b, part, at, depth - 1),
                    count => at -= count,
                }
            }
        } else if let Some(&Pairwise(kind, Activation::None)) = node.op.get()
            && node.inputs.iter().all(|&side| [1, count(b, x)].contains(&count(b, side)))
        {
            let [left, right] = [0, 1].map(|side| {
                element(b, node.inputs[side], at % count(b, node.inputs[side]), depth - 1)
            });
            return b.binary(kind, left?, right?);
        }
    }
    let flat = b.flatten(x)?;
    b.index_axis(flat, 0, at)
}

/// Moves each start as far as is needed for `size` elements to fit.
pub fn clamped_start(
    b: &mut Builder,
    x: Value,
    axis: usize,
    start: Value,
    size: Value,
) -> Result<Value> {
    let whole = b.dim(x, axis)?;
    let last = b.sub(whole, size)?;
    match b.uniform(last) {
        Some(..0.0) => bail!(InvalidModel, "the slice is larger than axis {axis} of {}", b.fact(x)),
        Some(0.0) if b.rank(start) == 0 => Ok(last),
        _ => b.formula([start, last], |[start, last]| start.max(0.0).min(last)),
    }
}

/// `size` elements along an axis. With a computed `start` it is a GATHER, whose result keeps its shape.
fn run(b: &mut Builder, x: Value, axis: usize, start: Value, size: i64) -> Result<Value> {
    match (b.ints(start), b.shape(x)[axis]) {
        (Some(start), Dim::Fixed(_)) => b.slice_axis(x, axis, start[0], Some(start[0] + size)),
        _ if size == 1 => {
            let start = b.reshape_to(start, &[])?;
            b.gather(x, start, axis, 0).and_then(|row| b.expand_dims(row, axis))
        }
        _ => {
            let size = b.int(size);
            let positions = b.iota(size).and_then(|offsets| b.add(offsets, start))?;
            b.gather(x, positions, axis, 0)
        }
    }
}

fn real_dynamic_slice(b: &mut Builder, args: &Args) -> Result<Value> {
    let ([mut x, starts, ends, steps], declared) = (args.operands()?, args.result_shape()?);
    let rank = b.rank(x);
    ensure!(declared.len() == rank, InvalidModel, "its result must have rank {rank}");
    let (starts, ends, steps) =
        (scalars(b, starts, rank)?, scalars(b, ends, rank)?, scalars(b, steps, rank)?);
    let mut cuts = vec![Cut::WHOLE; rank];
    for axis in 0..rank {
        let is_dense = b.uniform(steps[axis]) == Some(1.0);
        let keeps_free_size =
            |b: &Builder| b.ints(starts[axis]).is_none() || b.shape(x)[axis].fixed().is_none();
        match declared[axis] {
            size if size == b.shape(x)[axis] => {}
            Dim::Fixed(size) if is_dense && keeps_free_size(b) => {
                x = run(b, x, axis, starts[axis], size)?
            }
            _ => {
                cuts[axis] = Cut::Span {
                    start: Some(b.bound(starts[axis])),
                    end: Some(b.bound(ends[axis])),
                    step: b.bound(steps[axis]),
                }
            }
        }
    }
    b.cut(x, cuts)
}

/// Puts `gaps` elements of `fill` between each two of `x`, for each axis.
pub fn spaced(b: &mut Builder, mut x: Value, gaps: &[i64], fill: Value) -> Result<Value> {
    for (axis, &gap) in gaps.iter().enumerate() {
        ensure!(gap >= 0, InvalidModel, "the interior padding is negative");
        if gap == 0 || b.shape(x)[axis].fixed().is_some_and(|size| size <= 1) {
            continue;
        }
        let mut sizes = b.sizes(x, 0..b.rank(x))?;
        sizes[axis] = b.with_scalar(Binary::Mul, sizes[axis], (gap + 1) as f64)?;
        let columns = b.collapse_around(x, axis).and_then(|x| b.expand_dims(x, 2))?;
        let padded = b.pad(columns, &[[0, 0], [0, 0], [0, gap], [0, 0]], Some(fill))?;
        let joined = b.reshape_to_sizes(padded, &sizes)?;
        x = b.slice_axis(joined, axis, 0, Some(-gap))?;
    }
    Ok(x)
}

/// Pads each axis before and after. A negative amount cuts.
pub fn border(b: &mut Builder, x: Value, amounts: &[[i64; 2]], fill: Value) -> Result<Value> {
    if amounts.is_empty() {
        return Ok(x);
    }
    let padded = b.pad(
        x,
        &Vec::from_iter(amounts.iter().map(|pair| pair.map(|amount| amount.max(0)))),
        Some(fill),
    )?;
    b.cut(
        padded,
        amounts
            .iter()
            .map(|&[low, high]| Cut::between((-low).max(0), (high < 0).then_some(high)))
            .collect(),
    )
}

/// Like [`border`], with int32 scalars.
pub fn computed_border(
    b: &mut Builder,
    x: Value,
    amounts: &[[Value; 2]],
    fill: Value,
) -> Result<Value> {
    let constant = |&[low, high]: &[Value; 2]| Some([b.ints(low)?[0], b.ints(high)?[0]]);
    if let Some(amounts) = amounts.iter().map(constant).collect::<Option<Vec<_>>>() {
        return border(b, x, &amounts, fill);
    }
    let added =
        amounts.as_flattened().iter().map(|&amount| b.with_scalar(Binary::Maximum, amount, 0.0));
    let added = added.collect::<Result<Vec<_>>>()?;
    let paddings = b
        .pack(&added, 0)
        .and_then(|all| b.reshape_to(all, &[Dim::Fixed(amounts.len() as i64), Dim::Fixed(2)]))?;
    let padded = b.pad_by(x, paddings, Some(fill))?;
    let mut cuts = vec![Cut::WHOLE; amounts.len()];
    for (axis, (&[low, high], added)) in amounts.iter().zip(added.chunks(2)).enumerate() {
        if [low, high] != added {
            let (start, surplus, size) =
                (b.sub(added[0], low)?, b.sub(added[1], high)?, b.dim(padded, axis)?);
            let end = b.sub(size, surplus)?;
            cuts[axis] = Cut::Span {
                start: Some(b.bound(start)),
                end: Some(b.bound(end)),
                step: Bound::Constant(1),
            };
        }
    }
    b.cut(padded, cuts)
}

fn dynamic_pad(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, fill, low, high, gaps] = args.operands()?;
    let rank = b.rank(x);
    let (low, high, gaps) =
        (scalars(b, low, rank)?, scalars(b, high, rank)?, scalars(b, gaps, rank)?);
    let gaps = gaps
        .into_iter()
        .map(|gap| b.const_int(gap, "the interior padding"))
        .collect::<Result<Vec<_>>>()?;
    let spaced = spaced(b, x, &gaps, fill)?;
    computed_border(b, spaced, &Vec::from_iter(low.into_iter().zip(high).map(Into::into)), fill)
}
