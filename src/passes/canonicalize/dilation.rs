//! Dilated convolutions, which TensorFlow writes as plain ones over a batch of subsampled images.

use crate::ir::build::{Pads, Reshapes};
use crate::ir::operators::{
    BatchToSpace, Binary, Concat, Conv2d, DepthwiseConv2d, Gather, Pack, Padding, Reshape, Slice,
    SpaceToBatch, StridedSlice, Window, window_mut,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Dim, Fact, Pending, Value, fixed_dims};
use crate::passes::readers::Readers;
use crate::support::diagnostic::Result;

/// How many operators deep an amount of padding is followed.
const MAX_DEPTH: u32 = 16;

const UNDILATED: Window<2> = Window { padding: Padding::Valid, strides: [1; 2], dilations: [1; 2] };

/// ```text
/// BATCH_TO_SPACE(CONV(SPACE_TO_BATCH(x, block, paddings)), block, crops)
///     =>  CONV(PAD(x, paddings - crops)), dilated by block
/// ```
/// With one spatial axis, the convolution stands between two reshapes.
pub fn dilated_convolution(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(BatchToSpace), &[convolved, block, crops]) = (site.op.get(), site.inputs) else {
        return Ok(None);
    };
    let flat = b.rank(convolved) == 3;
    let convolved = if flat { need!(with_height_toggled(b, convolved)) } else { convolved };
    let node = need!(b.exclusive(convolved));
    require!(node.op.is::<Conv2d>() || node.op.is::<DepthwiseConv2d>());

    let (mut op, mut inputs) = (node.op.clone(), node.inputs.clone());
    let window = need!(window_mut(&mut op).filter(|window| **window == UNDILATED));
    let batched = if flat { need!(with_height_toggled(b, inputs[0])) } else { inputs[0] };
    let [x, first_block, paddings] = need!(b.operands_of(batched, SpaceToBatch));
    let block = need!(b.ints(block));
    require!(b.ints(first_block).as_ref() == Some(&block) && block.len() + 2 == b.rank(x));
    require!(block.iter().all(|&size| size <= i16::MAX.into()));

    let skipped = usize::from(flat);
    let mut margins = [[0; 2]; 4];
    for index in 0..2 * block.len() {
        let (added, removed) =
            (amount(b, paddings, index, MAX_DEPTH), amount(b, crops, index, MAX_DEPTH));
        require!(added.unknown == removed.unknown && added.known >= removed.known);
        margins[1 + skipped + index / 2][index % 2] = added.known - removed.known;
    }
    window.dilations[skipped..].copy_from_slice(&block);
    let mut shape = site.result().dims().to_vec();
    shape[0] = b.shape(x)[0];
    let x = if flat { b.expand_dims(x, 1)? } else { x };
    if flat {
        shape.insert(1, Dim::Fixed(1));
    }
    inputs[0] = b.pad(x, &margins, None)?;
    let y = b.emit(op, &inputs, Fact::new(site.result().dtype, shape))?;
    if flat { one(b.squeeze(y, &[1])) } else { Ok(Some(vec![y])) }
}

/// The operand of a reshape from `[n, w, c]` to `[n, 1, w, c]`, or back.
fn with_height_toggled(b: &Builder, value: Value) -> Option<Value> {
    let [source, _] = b.operands_of(value, Reshape)?;
    let mut shapes = [b.shape(source), b.shape(value)];
    shapes.sort_by_key(Vec::len);
    let [n, w, c] = shapes[0][..] else { return None };
    (shapes[1] == [n, Dim::Fixed(1), w, c]).then_some(source)
}

/// A constant, plus perhaps one element of a computed tensor. At a dynamic dimension, the paddings and the
/// crops both hold what rounds that size up to the block.
struct Amount {
    known: i64,
    unknown: Option<(Value, usize)>,
}

/// The element at a flat `index` of a small integer tensor.
fn amount(b: &Builder, value: Value, index: usize, depth: u32) -> Amount {
    let fixed = b.elements(value).and_then(|elements| elements.get(index)?.fixed());
    match fixed {
        Some(known) => Amount { known, unknown: None },
        None => (depth.checked_sub(1).and_then(|depth| traced(b, value, index, depth)))
            .unwrap_or(Amount { known: 0, unknown: Some((value, index)) }),
    }
}

fn traced(b: &Builder, value: Value, index: usize, depth: u32) -> Option<Amount> {
    let node = b.producer(value)?;
    let sizes = |value| fixed_dims(&b.shape(value));
    let length = |value| Some(sizes(value)?.iter().product::<i64>() as usize);
    let from_vector = |at: i64| {
        let at = usize::try_from(at).ok().filter(|_| b.rank(node.inputs[0]) == 1)?;
        Some(amount(b, node.inputs[0], at, depth))
    };
    let op = &node.op;
    match op.get() {
        _ if *op == Reshape => Some(amount(b, node.inputs[0], index, depth)),
        _ if *op == (Pack { axis: 0 }) || *op == (Concat { axis: 0 }) => {
            let mut rest = index;
            for &part in &node.inputs {
                match rest.checked_sub(length(part)?) {
                    Some(later) => rest = later,
                    None => return Some(amount(b, part, rest, depth)),
                }
            }
            None
        }
        _ if op.is::<Gather>() => from_vector(*b.ints(node.inputs[1])?.get(index)?),
        _ if *op == Slice => from_vector(*b.ints(node.inputs[1])?.first().filter(|_| index == 0)?),
        Some(&StridedSlice { begin_mask, .. })
            if index == 0 && b.ints(node.inputs[StridedSlice::STRIDES])? == [1] =>
        {
            from_vector(if begin_mask == 0 { *b.ints(node.inputs[1])?.first()? } else { 0 })
        }
        _ if *op == Binary::Add.plain() => {
            let [left, right] = [node.inputs[0], node.inputs[1]].map(|term| match length(term)? {
                1 => Some(amount(b, term, 0, depth / 2)),
                count => (count == length(value)?).then(|| amount(b, term, index, depth / 2)),
            });
            let (left, right) = (left?, right?);
            let (known, unknown) =
                (left.known.checked_add(right.known)?, left.unknown.or(right.unknown));
            left.unknown.and(right.unknown).is_none().then_some(Amount { known, unknown })
        }
        _ => None,
    }
}
