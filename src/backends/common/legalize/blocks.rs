//! SPACE_TO_BATCH_ND and BATCH_TO_SPACE_ND take one or two blocked axes, and one axis after them.

use crate::ir::build::{Arithmetic, Pads, Reshapes, Sizes, Slices, Transposes};
use crate::ir::operators::{BatchToSpace, Binary, Bound, Cut, SpaceToBatch, blocks_first};
use crate::ir::rule::{one, require};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

pub fn split_and_transpose(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == SpaceToBatch || *node.op == BatchToSpace);
    let blocked = b.vector_elements(node.inputs[SpaceToBatch::BLOCK], "the block shape")?.len();
    require!(!matches!((b.rank(node.inputs[SpaceToBatch::INPUT]), blocked), (3, 1) | (4, 2)));
    one(as_transposes(b, node))
}

pub fn as_transposes(b: &mut Builder, node: &Pending) -> Result<Value> {
    let [x, block, border] = std::array::from_fn(|slot| node.inputs[slot]);
    let block = b.size_list(block)?;
    match *node.op == SpaceToBatch {
        true => space_to_batch(b, x, &block, border),
        false => batch_to_space(b, x, &block, border),
    }
}

fn space_to_batch(b: &mut Builder, x: Value, block: &[Value], paddings: Value) -> Result<Value> {
    let unblocked = (b.rank(x) - 1 - block.len()) as i64;
    let paddings = b.pad(paddings, &[[1, unblocked], [0, 0]], None)?;
    let padded = b.pad_by(x, paddings, None)?;
    let (mut sizes, axes) = (b.sizes(padded, 0..b.rank(x))?, block.len());
    for (at, &block) in block.iter().enumerate().rev() {
        let count = b.binary(Binary::FloorDiv, sizes[at + 1], block)?;
        sizes.splice(at + 1..at + 2, [count, block]);
    }
    let blocks = b.reshape_to_sizes(padded, &sizes)?;
    let moved = b.transpose(blocks, &blocks_first(axes, sizes.len()))?;
    b.merge_leading(moved, axes + 1)
}

fn batch_to_space(b: &mut Builder, x: Value, block: &[Value], crops: Value) -> Result<Value> {
    let volume = b.product(block)?;
    let (mut sizes, axes) = (b.sizes(x, 0..b.rank(x))?, block.len());
    sizes[0] = b.binary(Binary::FloorDiv, sizes[0], volume)?;
    sizes.splice(0..0, block.iter().copied());
    let blocks = b.reshape_to_sizes(x, &sizes)?;
    let (pairs, rest) = ((0..axes).flat_map(|at| [axes + 1 + at, at]), 2 * axes + 1..sizes.len());
    let order: Vec<usize> = [axes].into_iter().chain(pairs).chain(rest.clone()).collect();
    let moved = b.transpose(blocks, &order)?;
    let pairs = (0..axes).map(|at| 2 * at + 1..2 * at + 3);
    let groups: Vec<_> =
        Some(0..1).into_iter().chain(pairs).chain(rest.map(|a| a..a + 1)).collect();
    let merged = b.merge_axes(moved, &groups)?;
    crop_borders(b, merged, crops)
}

/// Takes the borders `crops` off the axes that follow the batch.
fn crop_borders(b: &mut Builder, x: Value, crops: Value) -> Result<Value> {
    let (crops, mut cuts) = (b.int32_vector(crops)?, vec![Cut::WHOLE; b.rank(x)]);
    for (at, &[before, after]) in b.size_list(crops)?.as_chunks().0.iter().enumerate() {
        let size = b.dim(x, at + 1)?;
        let end = b.sub(size, after)?;
        let [start, end] = [before, end].map(|bound| Some(b.bound(bound)));
        cuts[at + 1] = Cut::Span { start, end, step: Bound::Constant(1) };
    }
    b.cut(x, cuts)
}
