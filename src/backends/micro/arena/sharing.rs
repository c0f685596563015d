//! Which tensors may lie in the same memory, with the reference kernels, CMSIS-NN and ESP-NN alike.
//!
//! Tensors that share memory form a group, in which each has a fixed distance from the others. Two members
//! that overlap while both live hold the same bytes there, except in the one operator that makes the
//! second of the first.

use std::collections::HashSet;

use super::packing::Piece;
use crate::backends::common::lifetimes::{ALIGNMENT, Buffer, Lifetimes, Step, bytes_of};
use crate::backends::common::site::Site;
use crate::backends::micro::editor::declared;
use crate::ir::operators::{Concat, Pack, Pad};
use crate::ir::{DType, Fact, Graph, Link, Node, Reach, Role, Value};
use crate::support::schema::BuiltinOperator as B;

/// Two groups are merged only if that takes at most so many comparisons, which keeps the time linear.
const MAX_PAIRS: usize = 1 << 16;

/// What a kernel allows.
pub enum Sharing {
    None,
    /// Each result is a copy of the operand's bytes from an offset on, if it is one run of them.
    Views(Value, Vec<Option<u64>>),
    /// The result is its operands, end to end.
    Joins,
    /// It may write over one of these operands, which then starts so far into the result.
    Overwrites(Vec<Value>, u64),
}

pub fn sharing_of(graph: &Graph, node: &Node) -> Sharing {
    let site = Site::of(graph, node);
    let (Some(y), Some(&first)) = (site.y, node.inputs.first()) else { return Sharing::None };
    match site.code {
        B::RESHAPE => Sharing::Views(first, vec![Some(0)]),
        B::SLICE | B::STRIDED_SLICE | B::SPLIT | B::SPLIT_V | B::UNPACK => runs(graph, node),
        B::CONCATENATION | B::PACK => {
            let axis = node.op.get().map(|&Concat { axis }| axis);
            let axis = axis.or(node.op.get().map(|&Pack { axis }| axis)).unwrap_or(0);
            let is_outermost = y.dims()[..axis].iter().all(|dim| dim.is(1));
            if is_outermost { Sharing::Joins } else { Sharing::None }
        }
        // It works forwards, and copies at most a row at once. Its writes then stay a row behind its reads.
        B::PAD if node.op == Pad => {
            let (x, whole) = (&site.x[Pad::INPUT], bytes_of(y));
            let rows: i64 = declared(x).iter().rev().skip(2).product();
            let lead = whole.saturating_sub(bytes_of(x)) + bytes_of(x) / rows.max(1) as u64;
            match lead.next_multiple_of(ALIGNMENT) {
                lead if lead <= whole / 2 => Sharing::Overwrites(vec![first], lead),
                _ => Sharing::None,
            }
        }
        // It writes just the update if the rest is there already.
        B::DYNAMIC_UPDATE_SLICE if !node.inputs[1..].contains(&first) => {
            Sharing::Overwrites(vec![first], 0)
        }
        code if works_element_by_element(code) => {
            let fits = |x: &Fact| {
                // A compiler assumes that only bytes alias another type.
                x.dims() == y.dims() && [x.stored_type(), DType::I8].contains(&y.stored_type())
            };
            Sharing::Overwrites(node.operands().filter(|&x| fits(graph.fact(x))).collect(), 0)
        }
        _ => Sharing::None,
    }
}

/// Whether the kernel goes forwards, and reads each element only before it writes the one in its place.
fn works_element_by_element(code: B) -> bool {
    use B as Op;
    [Op::ADD, Op::SUB, Op::MUL, Op::DIV, Op::MAXIMUM, Op::MINIMUM, Op::SQUARED_DIFFERENCE]
        .contains(&code)
        || [Op::RELU, Op::RELU6, Op::LEAKY_RELU, Op::PRELU, Op::ELU, Op::HARD_SWISH].contains(&code)
        || [Op::LOGISTIC, Op::TANH, Op::EXP, Op::LOG, Op::SIN, Op::COS, Op::QUANTIZE]
            .contains(&code)
        || [Op::ABS, Op::NEG, Op::SQUARE, Op::SQRT, Op::RSQRT, Op::FLOOR, Op::CEIL].contains(&code)
}

/// For an operator whose results are boxes of its operand.
fn runs(graph: &Graph, node: &Node) -> Sharing {
    let Some(slot) = node.op.slot(Role::Data) else { return Sharing::None };
    let x = graph.fact(node.inputs[slot]);
    let (sizes, width) = (declared(x), x.stored_type().size().unwrap_or(0) as i64);
    let maps = graph.axis_maps(node);
    let starts = maps.iter().zip(graph.facts(&node.outputs).iter()).map(|(map, y)| {
        let is_forward = |link: &Link| {
            matches!(link, Link::At(_) | Link::Follows(_, Reach::Same | Reach::Offset(_)))
        };
        (bytes_of(y) > 0 && map.links(slot).iter().all(is_forward)).then_some(())?;
        let result = declared(y);
        let whole = Vec::from_iter(result.iter().map(|&size| 0..size));
        let ranges = map.needed(slot, &whole, &sizes, &result);
        let [first, last] = [0, 1].map(|side| {
            let corner = ranges.iter().map(|range| [range.start, range.end - 1][side]);
            corner.zip(&sizes).fold(0, |flat, (index, size)| flat * size + index)
        });
        ((last + 1 - first) * width == bytes_of(y) as i64).then_some((first * width) as u64)
    });
    Sharing::Views(node.inputs[slot], starts.collect())
}

#[derive(Default)]
struct Group {
    members: Vec<usize>,
    /// Those that may still live.
    live: Vec<usize>,
}

struct Groups<'a> {
    buffers: &'a [Buffer],
    /// Those of graphs' outputs, which are read after their last tick.
    outputs: HashSet<usize>,
    groups: Vec<Group>,
    group_of: Vec<usize>,
    /// From some point of its group.
    distances: Vec<i64>,
}

/// The groups, as the indices of their buffers and as pieces to pack.
pub fn groups(lifetimes: &Lifetimes) -> Vec<(Vec<usize>, Piece)> {
    let (buffers, count) = (&lifetimes.buffers[..], lifetimes.buffers.len());
    let scopes = lifetimes.scopes.iter();
    let mut all = Groups {
        buffers,
        outputs: scopes
            .flat_map(|it| it.graph.outputs.iter().filter_map(|&y| it.buffer(y)))
            .collect(),
        groups: (0..count).map(|at| Group { members: vec![at], live: vec![at] }).collect(),
        group_of: (0..count).collect(),
        distances: vec![0; count],
    };
    for &Step { graph, node, scope, first: tick, .. } in &lifetimes.steps {
        let buffer = |value: Value| lifetimes.scopes[scope].buffer(value);
        let result = node.outputs.first().and_then(|&y| buffer(y));
        match (sharing_of(graph, node), result) {
            (Sharing::Views(x, starts), _) => {
                for (&y, start) in node.outputs.iter().zip(starts) {
                    if let (Some(x), Some(y), Some(start)) = (buffer(x), buffer(y), start)
                        && start.is_multiple_of(ALIGNMENT)
                    {
                        all.merge(y, x, start as i64);
                    }
                }
            }
            (Sharing::Overwrites(operands, lead), Some(y)) => {
                let mut operands = Vec::from_iter(operands.into_iter().filter_map(buffer));
                // A small group is easier to place.
                operands.sort_by_key(|&x| all.groups[all.group_of[x]].members.len());
                let alike = if lead == 0 { &operands[..] } else { &[] };
                if let Some(&x) = operands.iter().find(|&&x| all.may_overwrite(x, alike, y, lead)) {
                    all.merge(y, x, -(lead as i64));
                }
            }
            (Sharing::Joins, Some(y)) => {
                let mut start = 0;
                for x in node.operands() {
                    if let Some(x) = buffer(x).filter(|&x| all.may_join(x, y, start, tick)) {
                        all.merge(x, y, start as i64);
                    }
                    start += bytes_of(graph.fact(x));
                }
            }
            _ => {}
        }
    }
    let piece = |Group { members, .. }: Group| {
        let lowest = members.iter().map(|&at| all.distances[at]).min()?;
        let piece = members.iter().map(|&at| ((all.distances[at] - lowest) as u64, buffers[at]));
        Some((members.clone(), piece.collect()))
    };
    all.groups.into_iter().filter_map(piece).collect()
}

impl Groups<'_> {
    /// Whether two buffers overlap if they start at these places.
    fn overlap(&self, [(one, at), (other, there)]: [(usize, i64); 2]) -> bool {
        let size = |buffer: usize| self.buffers[buffer].size() as i64;
        at < there + size(other) && there < at + size(one)
    }

    /// The members of a buffer's group that live at `tick` or later.
    fn live_with(&mut self, buffer: usize, tick: u32) -> Vec<usize> {
        let group = &mut self.groups[self.group_of[buffer]];
        group.live.retain(|&member| self.buffers[member].last >= tick);
        group.live.clone()
    }

    /// Nothing that `y` would cover may be read again, and its operator must read that only in step with `x`,
    /// as it does the operands that are `alike`.
    fn may_overwrite(&mut self, x: usize, alike: &[usize], y: usize, lead: u64) -> bool {
        let (tick, place) = (self.buffers[y].first, self.distances[x] - lead as i64);
        self.live_with(x, tick).into_iter().all(|member| {
            let is_in_step = member == x
                || alike.contains(&member) && self.distances[member] == self.distances[x];
            let ends = self.buffers[member].last == tick && !self.outputs.contains(&member);
            is_in_step && ends || !self.overlap([(member, self.distances[member]), (y, place)])
        })
    }

    /// The other parts will be written beside `x`, so all of its group that still lives must lie within it.
    /// And its group must never have met those of the other parts.
    fn may_join(&mut self, x: usize, y: usize, start: u64, tick: u32) -> bool {
        let live = self.live_with(x, tick);
        let [own, others] = [x, y].map(|buffer| &self.groups[self.group_of[buffer]].members);
        let end = |buffer: usize| self.distances[buffer] + self.buffers[buffer].bytes as i64;
        let is_within =
            |&member: &usize| self.distances[member] >= self.distances[x] && end(member) <= end(x);
        let shift = self.distances[y] + start as i64 - self.distances[x];
        let meet = |one: usize, other: usize| {
            self.buffers[one].is_live_with(&self.buffers[other])
                && self
                    .overlap([(one, self.distances[one] + shift), (other, self.distances[other])])
        };
        start.is_multiple_of(ALIGNMENT)
            && self.group_of[x] != self.group_of[y]
            && own.len() * others.len() <= MAX_PAIRS
            && live.iter().all(is_within)
            && !own.iter().any(|&one| others.iter().any(|&other| other != y && meet(one, other)))
    }

    /// Moves the group of `one` so that `one` starts at a `distance` after `other`, and makes one group of both.
    fn merge(&mut self, one: usize, other: usize, distance: i64) {
        let shift = self.distances[other] + distance - self.distances[one];
        let (target, moved) =
            (self.group_of[other], std::mem::take(&mut self.groups[self.group_of[one]]));
        for &member in &moved.members {
            self.distances[member] += shift;
            self.group_of[member] = target;
        }
        self.groups[target].members.extend(moved.members);
        self.groups[target].live.extend(moved.live);
    }
}
