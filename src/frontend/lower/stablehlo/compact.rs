//! StableHLO broadcasts each operand of an elementwise op to the full shape. LiteRT's kernels broadcast by
//! themselves, so the op runs on what the operands were before, and only its result is broadcast.
//! The next elementwise op undoes that in turn, and pruning removes the broadcasts that nothing reads.

use crate::ir::build::{Broadcasts, Fills, Reshapes, Sizes};
use crate::ir::operators::{BroadcastTo, Fill, Reshape};
use crate::ir::{Builder, Dim, Shape, Value};
use crate::support::diagnostic::Result;

/// Kernels tend to be slower above the rank of images.
const MAX_KEPT_RANK: usize = 4;

/// Runs an elementwise `compute`.
pub fn spread<const N: usize>(
    b: &mut Builder,
    operands: [Value; N],
    compute: impl FnOnce(&mut Builder, [Value; N]) -> Result<Value>,
) -> Result<Value> {
    b.broadcast_shape(&operands)?;
    let full = operands.iter().map(|&x| b.shape(x)).max_by_key(Vec::len).unwrap_or_default();
    let mut sources = operands;
    for source in &mut sources {
        *source = compact(b, *source)?;
    }
    let y = match before_squeeze(b, sources) {
        Some((unsqueezed, shape)) => {
            compute(b, unsqueezed).and_then(|y| b.reshape_to(y, &shape))?
        }
        None => compute(b, sources)?,
    };
    let own = [vec![Dim::Fixed(1); full.len().saturating_sub(b.rank(y))], b.shape(y)].concat();
    let target: Shape =
        own.iter().zip(full).map(|(&own, full)| if own.is(1) { full } else { own }).collect();
    if target == b.shape(y) {
        return Ok(y);
    }
    let sizes = b.dims_vector(&target)?;
    b.broadcast_to(y, sizes)
}

/// The smallest tensor at hand that broadcasts to `x`.
pub fn compact(b: &mut Builder, x: Value) -> Result<Value> {
    if let Some(tensor) = b.tensor(x) {
        return Ok(tensor.without_repeats()?.map_or(x, |smaller| b.constant(smaller)));
    }
    if let Some([_, scalar]) = b.operands_of(x, Fill) {
        let unflattened = b.operands_of(scalar, Reshape).map(|[source, _]| source);
        return Ok(unflattened.filter(|&source| b.rank(source) <= b.rank(x)).unwrap_or(scalar));
    }
    let Some([source, _]) = b.operands_of(x, BroadcastTo) else { return Ok(x) };
    let (from, to) = (b.shape(source), b.shape(x));
    if !from.iter().rev().zip(to.iter().rev()).all(|(from, to)| from.is(1) || from == to) {
        return Ok(x);
    }
    let shorter = b.operands_of(source, Reshape).map(|[shorter, _]| shorter);
    let has_only_gained_ones = |&shorter: &Value| {
        from.strip_suffix(&b.shape(shorter)[..])
            .is_some_and(|added| added.iter().all(|dim| dim.is(1)))
    };
    let source = shorter.filter(has_only_gained_ones).unwrap_or(source);
    if b.tensor(source).is_some() { compact(b, source) } else { Ok(source) }
}

/// The operands before they lost axes of size 1, and their shape after.
///
/// A reduction drops its axes, and JAX puts them back only after some arithmetic on the result. To do that
/// arithmetic with the axes in place saves both reshapes.
fn before_squeeze<const N: usize>(
    b: &Builder,
    mut operands: [Value; N],
) -> Option<([Value; N], Shape)> {
    let mut shapes: Option<[Shape; 2]> = None;
    for operand in
        operands.iter_mut().filter(|x| b.rank(**x) > 0 || b.made_by::<Reshape>(**x).is_some())
    {
        let [source, _] =
            b.operands_of(*operand, Reshape).filter(|_| b.dtype(*operand).is_float())?;
        let found = [b.shape(source), b.shape(*operand)];
        let [before, after] = found.each_ref().map(|shape| shape.iter().filter(|dim| !dim.is(1)));
        let squeezes =
            (found[1].len() + 1..=MAX_KEPT_RANK).contains(&found[0].len()) && before.eq(after);
        if !squeezes || *shapes.get_or_insert_with(|| found.clone()) != found {
            return None;
        }
        *operand = source;
    }
    shapes.map(|[_, after]| (operands, after))
}
