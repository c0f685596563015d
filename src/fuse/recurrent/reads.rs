//! Finds where a loop reads one row of a tensor by its counter, however the source spells that:
//! `x[i]`, `x[:, i]`, `x[n - 1 - i]`, a gather, or a slice of one row that is then squeezed.

use super::scan::{Role as Use, Scan};
use crate::ir::build::{Sizes, Slices, Transposes};
use crate::ir::operators::{
    Binary, Bound, Cast, Cut, Gather, GatherNd, Pack, Pairwise, Reshape, Slice, StridedSlice, Unary,
};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, Dim, Node, Value, element_count};
use crate::support::diagnostic::Result;

/// How many operators deep an index is followed.
const MAX_DEPTH: u32 = 8;

/// The index `step * n + ends * length + offset` at step `n`, on an axis of some length.
#[derive(Clone, Copy, Default, PartialEq)]
struct Position {
    step: i64,
    ends: i64,
    offset: i64,
}

impl Position {
    fn plus(self, sign: i64, other: Self) -> Self {
        Self {
            step: self.step + sign * other.step,
            ends: self.ends + sign * other.ends,
            offset: self.offset + sign * other.offset,
        }
    }
}

/// A value of the step that is `source[index]` along `axis`.
struct Read {
    source: Value,
    axis: usize,
    index: Value,
}

/// Each value of the step that is row `n`, at step `n`, of a tensor outside, with that tensor.
pub fn find(b: &mut Builder, scan: &Scan) -> Result<Vec<(Value, Value)>> {
    let mut reads = Vec::new();
    for node in &scan.step.nodes {
        if let Some(read) = one_row(scan, node)
            && let Some(rows) = in_order(b, scan, &read)?
        {
            reads.push((node.outputs[0], rows));
        }
    }
    Ok(reads)
}

fn one_row(scan: &Scan, node: &Node) -> Option<Read> {
    let fact = |value: Value| scan.step.fact(value);
    let picker =
        if node.op == Reshape { scan.producer(node.inputs[Reshape::INPUT])? } else { node };
    let (op, x) = (&picker.op, scan.step.facts(&picker.inputs));
    let (axis, index) = if let Some(&Gather { axis, batch_dims: 0 }) = op.get() {
        (axis, picker.inputs[Gather::INDICES])
    } else if *op == GatherNd {
        (0, picker.inputs[GatherNd::INDICES])
    } else if *op == Slice {
        let (starts, sizes) = (x[Slice::BEGIN].elements()?, x[Slice::SIZES].elements()?);
        let is_whole = |axis: usize| {
            starts[axis].is(0)
                && (sizes[axis].is(-1) || sizes[axis] == x[Slice::INPUT].dims()[axis])
        };
        let axis = only((0..sizes.len()).filter(|&axis| !is_whole(axis)))
            .filter(|&axis| sizes[axis].is(1))?;
        (axis, element(scan, picker.inputs[Slice::BEGIN], axis)?)
    } else {
        // A span that is then squeezed has one row, or the source fails.
        let cuts = op.get::<StridedSlice>()?.cuts(x).ok()?;
        let axis = only((0..cuts.len()).filter(|&axis| cuts[axis] != Cut::WHOLE))?;
        let Cut::Span { start: Some(_), step: Bound::Constant(1), .. } = cuts[axis] else {
            return None;
        };
        (axis, element(scan, picker.inputs[StridedSlice::BEGIN], axis)?)
    };
    let (source, mut row) = (picker.inputs[0], x[0].dims().to_vec());
    row.remove(axis);
    let fits = element_count(fact(index).dims()).is(1) && fact(node.outputs[0]).dims() == row;
    fits.then_some(Read { source, axis, index })
}

fn only(mut axes: impl Iterator<Item = usize>) -> Option<usize> {
    axes.next().filter(|_| axes.next().is_none())
}

/// The scalar that a vector of the step holds at `index`.
fn element(scan: &Scan, vector: Value, index: usize) -> Option<Value> {
    let node = scan.producer(vector)?;
    (node.op.is::<Pack>() || node.op == Reshape).then(|| node.inputs.get(index).copied())?
}

/// The rows that `read` takes, in the order of the steps.
fn in_order(b: &mut Builder, scan: &Scan, read: &Read) -> Result<Option<Value>> {
    let source =
        match (scan.step.fact(read.source).tensor(), scan.variable(&scan.step, read.source)) {
            (Some(tensor), _) => b.constant(tensor.clone()),
            (_, Some((slot, Use::Invariant))) => scan.initial[slot],
            _ => return Ok(None),
        };
    let lengths = [scan.step.fact(read.source).dims()[read.axis], b.shape(source)[read.axis]];
    let indices = Indices { b, scan, lengths };
    let index = indices.unclamped(read.index);
    // Python's negative indices reach the graph as a remainder.
    let remainder = scan.producer(index).filter(|node| node.op == Binary::FloorMod.plain());
    let remainder = remainder
        .filter(|node| indices.inside(node.inputs[1], 0) == indices.of_size(lengths[0], 0));
    let Position { step, ends, offset } =
        need!(indices.inside(remainder.map_or(index, |node| node.inputs[0]), MAX_DEPTH));
    let ends = if remainder.is_some() { i64::from(offset < 0) } else { ends };
    let skipped = match (step, ends, lengths[1].fixed()) {
        (1, 0, _) => offset,
        (-1, 1, _) => -1 - offset,
        (1, 1, Some(length)) => length + offset,
        (-1, 0, Some(length)) => length - 1 - offset,
        _ => return Ok(None),
    };
    require!(skipped >= 0);
    if remainder.is_some() || index != read.index {
        // Past the last row, a remainder starts again at the first, and a clamped index stays.
        let (count, left) = (
            need!(scan.count.and_then(|count| b.elements(count)))[0],
            lengths[1] + Dim::Fixed(-skipped),
        );
        require!(
            count == left
                || count.fixed().zip(left.fixed()).is_some_and(|(count, left)| count < left)
        );
    }
    let others = (0..b.rank(source)).filter(|&axis| axis != read.axis);
    let rows = b.transpose(source, &Vec::from_iter([read.axis].into_iter().chain(others)))?;
    let rows = if step < 0 { b.reverse(rows, &[0])? } else { rows };
    b.slice_axis(rows, 0, skipped, None).map(Some)
}

struct Indices<'a> {
    b: &'a Builder,
    scan: &'a Scan<'a>,
    /// The length of the axis, as the step and as the graph around it name it.
    lengths: [Dim; 2],
}

impl Indices<'_> {
    fn of_size(&self, size: Dim, side: usize) -> Option<Position> {
        match size {
            Dim::Fixed(offset) => {
                i32::try_from(offset).is_ok().then_some(Position { offset, ..Position::default() })
            }
            _ => {
                (size == self.lengths[side]).then_some(Position { ends: 1, ..Position::default() })
            }
        }
    }

    /// The `i` of `min(max(i, 0), length - 1)`, which is how StableHLO keeps an index inside its axis.
    fn unclamped(&self, index: Value) -> Value {
        let last = self
            .lengths
            .iter()
            .enumerate()
            .filter_map(|(side, &length)| self.of_size(length, side));
        let last =
            Vec::from_iter(last.map(|length| Position { offset: length.offset - 1, ..length }));
        let bounded = |value, kind: Binary, bounds: &[Position]| {
            let node = self.scan.producer(value).filter(|node| node.op == kind.plain())?;
            bounds.contains(&self.inside(node.inputs[1], MAX_DEPTH)?).then(|| node.inputs[0])
        };
        let raised = bounded(index, Binary::Minimum, &last);
        raised
            .and_then(|raised| bounded(raised, Binary::Maximum, &[Position::default()]))
            .unwrap_or(index)
    }

    /// The position that a value of the step is.
    fn inside(&self, value: Value, depth: u32) -> Option<Position> {
        let step = &self.scan.step;
        match self.scan.variable(step, value) {
            Some((_, Use::Counter(counter))) => {
                let first = counter.from.map_or(Some(Position::default()), |slot| {
                    self.outside(self.scan.initial[slot], depth)
                })?;
                Some(first.plus(
                    1,
                    Position {
                        step: if counter.descends { -1 } else { 1 },
                        ends: 0,
                        offset: counter.offset,
                    },
                ))
            }
            Some((slot, Use::Invariant)) => self.outside(self.scan.initial[slot], depth),
            Some(_) => None,
            None => self.of_size(step.fact(value).single_element("").ok()?, 0).or_else(|| {
                sum(self.scan.producer(value)?, depth, |x, depth| self.inside(x, depth))
            }),
        }
    }

    fn outside(&self, value: Value, depth: u32) -> Option<Position> {
        self.of_size(self.b.single_element(value, "").ok()?, 1)
            .or_else(|| sum(self.b.producer(value)?, depth, |x, depth| self.outside(x, depth)))
    }
}

/// The position that a node computes, given that of each `operand`.
fn sum(
    node: &Node,
    depth: u32,
    operand: impl Fn(Value, u32) -> Option<Position>,
) -> Option<Position> {
    let operand = |slot: usize| operand(node.inputs[slot], depth.checked_sub(1)?);
    match node.op.get() {
        Some(Pairwise(Binary::Add, _)) => Some(operand(0)?.plus(1, operand(1)?)),
        Some(Pairwise(Binary::Sub, _)) => Some(operand(0)?.plus(-1, operand(1)?)),
        _ if node.op == Unary::Neg => Some(Position::default().plus(-1, operand(0)?)),
        _ if node.op == Reshape || node.op.is::<Cast>() => operand(0),
        _ => None,
    }
}
