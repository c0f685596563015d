//! Large operators that XNNPACK lacks, in some that it has. Each form measured as fast or faster on one thread.

use crate::backends::common::substitute;
use crate::ir::build::{Formulas, Joins, Reshapes, Slices, Transposes};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Pending, Tensor, Value, element_count, fixed_dims, shape_of};
use crate::passes::patterns::{cuts_of_operands, is_large};
use crate::support::diagnostic::Result;

/// The GPU accelerator, which may also load the file, takes no more.
pub const MAX_RANK: usize = 4;

/// The most slices that take the place of one operator, or of one side of a border.
const MAX_SLICES: usize = 8;

/// The most ones that the file gets for a broadcast.
const MAX_ONES: i64 = 4096;

fn is_large_real(b: &Builder, x: Value) -> bool {
    b.dtype(x) == DType::F32 && is_large(b.fact(x))
}

/// It takes no slice that drops an axis.
pub fn slice_and_reshape(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (cuts, x) = (need!(cuts_of_operands(b.graph(), site.op, site.inputs)), site.inputs[0]);
    let drops = cuts.iter().any(|cut| matches!(cut, Cut::Index(_)));
    require!(drops && cuts.len() <= MAX_RANK && is_large_real(b, x) && is_large(site.result()));
    let span = |(cut, size): (Cut, Dim)| {
        let kept = cut.stride(size.fixed()?).filter(|kept| kept.step == 1)?;
        Some(Cut::between(kept.start, Some(kept.start + kept.count)))
    };
    let part = b.cut(x, need!(cuts.into_iter().zip(b.shape(x)).map(span).collect()))?;
    one(b.reshape_to(part, site.result().dims()))
}

/// SPLIT_V and UNPACK. Single elements are not sliced out of the last axis, where a transpose is 5 times faster.
pub fn split_by_slicing(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let axis = match site.op.get() {
        Some(&Unpack { axis, .. }) => axis,
        None if site.op.is::<SplitV>() => need!(b.ints(site.inputs[SplitV::AXIS]))[0] as usize,
        None => return Ok(None),
    };
    let (mut x, mut start, mut parts) = (site.inputs[0], 0, Vec::new());
    require!(is_large_real(b, x) && b.rank(x) <= MAX_RANK && site.results.len() <= MAX_SLICES);
    let (is_unpack, mut sliced) = (site.op.is::<Unpack>(), axis);
    if is_unpack && axis + 1 == b.rank(x) {
        (x, sliced) = (b.merge_leading(x, axis).and_then(|rows| b.transpose(rows, &[1, 0]))?, 0);
    }
    for result in site.results {
        let end = start + if is_unpack { 1 } else { need!(result.dims()[axis].fixed()) };
        parts.push(
            b.slice_axis(x, sliced, start, Some(end))
                .and_then(|part| b.reshape_to(part, result.dims()))?,
        );
        start = end;
    }
    Ok(Some(parts))
}

/// A PACK on the last axis moves each element with a call of its own.
pub fn interleave_by_transposing(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Pack { axis }, first) = (need!(site.op.get()), site.inputs[0]);
    require!(axis == b.rank(first) && is_large_real(b, first));
    let row = [Dim::Fixed(1), element_count(&b.shape(first))];
    let rows = site.inputs.iter().map(|&x| b.reshape_to(x, &row)).collect::<Result<Vec<_>>>()?;
    let columns = b.concat(&rows, 0).and_then(|rows| b.transpose(rows, &[1, 0]))?;
    one(b.reshape_to(columns, site.result().dims()))
}

/// MIRROR_PAD takes 20 times as long.
pub fn mirror_by_joining(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (&MirrorPad { symmetric }, &[mut x, border]) = (need!(site.op.get()), site.inputs) else {
        return Ok(None);
    };
    let border =
        need!(b.ints(border).filter(|all| all.iter().all(|&width| width <= MAX_SLICES as i64)));
    require!(is_large_real(b, x));
    for (axis, &[before, after]) in border.as_chunks().0.iter().enumerate().rev() {
        let (size, edge) = (need!(b.shape(x)[axis].fixed()), i64::from(!symmetric));
        let mut parts = Vec::new();
        for places in [edge..before + edge, size - after - edge..size - edge] {
            let lines = places.rev().map(|at| b.slice_axis(x, axis, at, Some(at + 1)));
            let lines = lines.collect::<Result<Vec<_>>>()?;
            parts.extend((!lines.is_empty()).then(|| joined(b, lines, axis)).transpose()?);
        }
        parts.insert(usize::from(before > 0), x);
        x = b.concat(&parts, axis)?;
    }
    one(Ok(x))
}

/// Its CONCATENATION takes up to 5 parts.
fn joined(b: &mut Builder, parts: Vec<Value>, axis: usize) -> Result<Value> {
    let groups = parts.chunks(5).map(|group| b.concat(group, axis)).collect::<Result<Vec<_>>>()?;
    b.concat(&groups, axis)
}

/// ```text
/// BROADCAST_TO(x)  =>  x * ones
/// ```
/// That kernel takes up to 50 times as long. A TILE of axes of size 1 is a broadcast too.
pub fn broadcast_by_multiplying(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!((*site.op == BroadcastTo || *site.op == Tile) && is_large(site.result()));
    let (x, mut counts) = (site.inputs[0], need!(fixed_dims(site.result().dims())));
    require!(b.dtype(x) == DType::F32);
    for (count, own) in counts.iter_mut().rev().zip(b.shape(x).into_iter().rev()) {
        require!(own.is(1) || own.is(*count));
        *count = if own.is(1) { *count } else { 1 };
    }
    let count = need!(element_count(&shape_of(&counts)).fixed().filter(|&count| count <= MAX_ONES));
    let ones = b.constant(Tensor::from_f32s(DType::F32, &counts, vec![1.0; count as usize])?);
    one(b.push(Binary::Mul.plain(), &[x, ones]))
}

pub fn log_softmax(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*site.op == Normalize::LogSoftmax && is_large_real(b, site.inputs[0]));
    substitute::normalization(b, site)
}

/// It has no SQUARED_DIFFERENCE in int8. A norm needs the difference anyway.
pub fn square_of_difference(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*site.op == Binary::SquaredDifference.plain() && site.result().dtype == DType::F32);
    require!(is_large(site.result()));
    one(b.formula([site.inputs[0], site.inputs[1]], |[x, y]| (x - y).square()))
}
