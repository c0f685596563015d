//! Forms of a sequence's operators that show how frames follow from frames.

use crate::ir::build::{Arithmetic, Pads, Reshapes, Slices};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Constants, DType, Node, Pending, Rewrite, Tensor, Value, fixed_dims};
use crate::support::diagnostic::Result;

pub const REWRITES: &[Rewrite] = &[overlap_and_add, constant_border];

/// The operators between the frames and their sum, and the most elements that are traced through them.
const MAX_MOVES: usize = 10;
const MAX_TRACED: i64 = 1 << 24;

/// ```text
/// concat(constant, x, constant)  =>  pad(x)
/// ```
fn constant_border(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &Concat { axis } = need!(node.op.get());
    let at = need!(node.inputs.iter().position(|&x| b.tensor(x).is_none()));
    let (x, sides) = (node.inputs[at], [&node.inputs[..at], &node.inputs[at + 1..]]);
    let number = need!(b.uniform(*need!(sides.concat().first())));
    require!(sides.concat().iter().all(|&part| b.uniform(part) == Some(number)));
    let mut border = vec![[0; 2]; b.rank(x)];
    border[axis] =
        sides.map(|parts| parts.iter().filter_map(|&part| b.shape(part)[axis].fixed()).sum());
    let fill = (number != 0.0).then(|| b.scalar_like(x, number)).transpose()?;
    one(b.pad(x, &border, fill))
}

/// `tf.signal.overlap_and_add` cuts each frame into segments of one step, and shifts those against one another
/// by reshaping the whole signal. Tracing numbered elements through it shows that, however it is spelled.
///
/// ```text
/// sum(skewed(frames))  =>  pad(segment 0) + pad(segment 1) + ...
/// ```
fn overlap_and_add(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Reduce { kind: Reduction::Sum, .. }), &[skewed, axes]) = (node.op.get(), node.inputs)
    else {
        return Ok(None);
    };
    let sizes = need!(fixed_dims(&b.shape(skewed)));
    let &[ref outer @ .., segments, rows, step] = &sizes[..] else { return Ok(None) };
    require!(resolve_axes(&need!(b.ints(axes)), sizes.len())? == [outer.len()]);
    let (mut moves, mut frames) = (Vec::<Node>::new(), skewed);
    while moves.last().is_none_or(|last| last.op != Pad) {
        let mover =
            need!(b.producer(frames).filter(|it| is_move(b, it) && moves.len() < MAX_MOVES));
        frames = mover.inputs[0];
        moves.push(mover.clone());
    }
    let shape = need!(fixed_dims(&b.shape(frames)));
    let &[ref batch @ .., count, length] = &shape[..] else { return Ok(None) };
    let elements: i64 = shape.iter().product();
    require!(
        batch.iter().product::<i64>() == outer.iter().product::<i64>() && elements <= MAX_TRACED
    );
    require!(rows == count + segments - 1 && length <= segments * step);
    let mut traced = Tensor::from_ints(DType::I32, &shape, 1..=elements)?;
    for mover in moves.iter().rev() {
        let others = mover.inputs[1..].iter().map(|&x| b.tensor(x).cloned());
        traced = mover
            .op
            .eval([Some(traced)].into_iter().chain(others), &mut Constants)?
            .remove(0)
            .load()?;
    }
    let is_skewed = (0..).zip(traced.ints()?).all(|(at, found)| {
        let (signal, segment) = (at / (segments * rows * step), at / (rows * step) % segments);
        let (frame, sample) = (at / step % rows - segment, segment * step + at % step);
        let is_inside = (0..count).contains(&frame) && sample < length;
        found == if is_inside { 1 + (signal * count + frame) * length + sample } else { 0 }
    });
    require!(is_skewed);
    let (time, mut sum) = (batch.len(), None);
    for segment in (0..segments).filter(|segment| segment * step < length) {
        let (start, end) = (segment * step, length.min((segment + 1) * step));
        let mut border = vec![[0; 2]; shape.len()];
        (border[time], border[time + 1]) =
            ([segment, segments - 1 - segment], [0, start + step - end]);
        let part = b.slice_axis(frames, time + 1, start, Some(end))?;
        let part = b.pad(part, &border, None)?;
        sum = Some(sum.map_or(Ok(part), |sum| b.add(sum, part))?);
    }
    one(b.reshape_to(need!(sum), node.result().dims()))
}

fn is_move(b: &Builder, node: &Node) -> bool {
    let op = &node.op;
    let moves = *op == Reshape || *op == Transpose || *op == Slice || op.is::<StridedSlice>();
    (moves || *op == Pad && node.inputs.len() <= Pad::FILL)
        && node.inputs[1..].iter().all(|&x| b.tensor(x).is_some())
}
