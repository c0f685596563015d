//! Dilated convolutions, which TensorFlow writes as plain ones over a batch of subsampled images.

use super::layers::window_mut;
use super::rewriter::{Rewriter, Site};
use crate::ir::build::{Pads, Reshapes};
use crate::ir::operators::{
    BatchToSpace, Binary, Concat, Gather, Pack, Padding, Reshape, Slice, SpaceToBatch,
    StridedSlice, Window,
};
use crate::ir::rule::{need, require};
use crate::ir::{Dim, Fact, Value, fixed_dims};
use crate::support::diagnostic::Result;

/// How many operators deep an amount of padding is followed.
const MAX_DEPTH: u32 = 16;

const UNDILATED: Window<2> = Window { padding: Padding::Valid, strides: [1; 2], dilations: [1; 2] };

/// ```text
/// BATCH_TO_SPACE(CONV(SPACE_TO_BATCH(x, block, paddings)), block, crops)
///     =>  CONV(PAD(x, paddings - crops)), dilated by block
/// ```
/// With one spatial axis, the convolution stands between two reshapes.
pub fn dilated_convolution(r: &mut Rewriter, site: &Site) -> Result<Option<Value>> {
    let (Some(BatchToSpace), &[convolved, block, crops]) = (site.op.get(), site.inputs) else {
        return Ok(None);
    };
    let flat = r.b.rank(convolved) == 3;
    let convolved = if flat { need!(with_height_toggled(r, convolved)) } else { convolved };
    let node = need!(r.exclusive(convolved));

    let (mut op, mut inputs) = (node.op.clone(), node.inputs.clone());
    let window = need!(window_mut(&mut op).filter(|window| **window == UNDILATED));
    let batched = if flat { need!(with_height_toggled(r, inputs[0])) } else { inputs[0] };
    let [x, first_block, paddings] = need!(r.b.operands_of(batched, SpaceToBatch));
    let block = need!(r.b.ints(block));
    require!(r.b.ints(first_block).as_ref() == Some(&block) && block.len() + 2 == r.b.rank(x));
    require!(block.iter().all(|&size| size <= i16::MAX.into()));

    let skipped = usize::from(flat);
    let mut margins = [[0; 2]; 4];
    for index in 0..2 * block.len() {
        let (added, removed) =
            (amount(r, paddings, index, MAX_DEPTH), amount(r, crops, index, MAX_DEPTH));
        require!(added.unknown == removed.unknown && added.known >= removed.known);
        margins[1 + skipped + index / 2][index % 2] = added.known - removed.known;
    }
    window.dilations[skipped..].copy_from_slice(&block);
    let mut shape = site.result.dims().to_vec();
    shape[0] = r.b.shape(x)[0];
    let x = if flat { r.b.expand_dims(x, 1)? } else { x };
    if flat {
        shape.insert(1, Dim::Fixed(1));
    }
    inputs[0] = r.b.pad(x, &margins, None)?;
    let y = r.emit(op, &inputs, Fact::new(site.result.dtype, shape))?;
    if flat { r.b.squeeze(y, &[1]).map(Some) } else { Ok(Some(y)) }
}

/// The operand of a reshape from `[n, w, c]` to `[n, 1, w, c]`, or back.
fn with_height_toggled(r: &Rewriter, value: Value) -> Option<Value> {
    let [source, _] = r.b.operands_of(value, Reshape)?;
    let mut shapes = [r.b.shape(source), r.b.shape(value)];
    shapes.sort_by_key(Vec::len);
    let [n, w, c] = shapes[0][..] else { return None };
    (shapes[1] == [n, Dim::Fixed(1), w, c]).then_some(source)
}

/// A constant, plus perhaps one element of a computed tensor. At a free size, the paddings and the
/// crops both hold what rounds that size up to the block.
struct Amount {
    known: i64,
    unknown: Option<(Value, usize)>,
}

/// The element at a flat `index` of a small integer tensor.
fn amount(r: &Rewriter, value: Value, index: usize, depth: u32) -> Amount {
    let fixed = r.b.elements(value).and_then(|elements| elements.get(index)?.fixed());
    match fixed {
        Some(known) => Amount { known, unknown: None },
        None => (depth.checked_sub(1).and_then(|depth| traced(r, value, index, depth)))
            .unwrap_or(Amount { known: 0, unknown: Some((value, index)) }),
    }
}

fn traced(r: &Rewriter, value: Value, index: usize, depth: u32) -> Option<Amount> {
    let node = r.b.producer(value)?;
    let sizes = |value| fixed_dims(&r.b.shape(value));
    let length = |value| Some(sizes(value)?.iter().product::<i64>() as usize);
    let from_vector = |at: i64| {
        let at = usize::try_from(at).ok().filter(|_| r.b.rank(node.inputs[0]) == 1)?;
        Some(amount(r, node.inputs[0], at, depth))
    };
    let op = &node.op;
    match op.get() {
        _ if *op == Reshape => Some(amount(r, node.inputs[0], index, depth)),
        _ if *op == (Pack { axis: 0 }) || *op == (Concat { axis: 0 }) => {
            let mut rest = index;
            for &part in &node.inputs {
                match rest.checked_sub(length(part)?) {
                    Some(later) => rest = later,
                    None => return Some(amount(r, part, rest, depth)),
                }
            }
            None
        }
        _ if op.is::<Gather>() => from_vector(*r.b.ints(node.inputs[1])?.get(index)?),
        _ if *op == Slice => {
            from_vector(*r.b.ints(node.inputs[1])?.first().filter(|_| index == 0)?)
        }
        Some(&StridedSlice { begin_mask, .. })
            if index == 0 && r.b.ints(node.inputs[StridedSlice::STRIDES])? == [1] =>
        {
            from_vector(if begin_mask == 0 { *r.b.ints(node.inputs[1])?.first()? } else { 0 })
        }
        _ if *op == Binary::Add.plain() => {
            let [a, b] = [node.inputs[0], node.inputs[1]].map(|term| match length(term)? {
                1 => Some(amount(r, term, 0, depth / 2)),
                count => (count == length(value)?).then(|| amount(r, term, index, depth / 2)),
            });
            let (a, b) = (a?, b?);
            let sum =
                Amount { known: a.known.checked_add(b.known)?, unknown: a.unknown.or(b.unknown) };
            a.unknown.and(b.unknown).is_none().then_some(sum)
        }
        _ => None,
    }
}
