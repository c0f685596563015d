//! The offline memory plan: an offset for each tensor, which Micro takes as it is.

use std::collections::HashMap;

use super::build::Build;
use super::packing::{Effort, Piece, extent, pack};
use super::replay::Arena;
use super::sharing::groups;
use crate::backends::common::lifetimes::{Buffer, live_bytes};
use crate::ir::{Graph, Program, Value};

/// Gives the tensors offsets if that makes the arena smaller than Micro's own plan does, and gives its size.
///
/// Micro places scratch memory itself, in the gaps. The plan leaves gaps for that of `build`.
pub fn plan_memory(program: &mut Program, build: Build, effort: Effort) -> u64 {
    let mut arena = Arena::of(program, build);
    let unplanned = arena.bytes();
    // Micro looks up the offsets of every graph's variable tensors among those of the first graph.
    if arena.lifetimes.scopes.iter().skip(1).any(|scope| !scope.states.is_empty()) {
        return unplanned;
    }
    let (members, mut pieces): (Vec<_>, Vec<_>) = groups(&arena.lifetimes).into_iter().unzip();
    pieces.extend(arena.scratch().map(|buffer| vec![(0, buffer)]));
    let clock = arena.lifetimes.clock;
    let least = live_apart(&pieces, clock).into_iter().max().unwrap_or(0);
    if arena.with_head(least) >= unplanned {
        return unplanned;
    }
    for ((members, piece), offset) in
        members.iter().zip(&pieces).zip(pack(&pieces, clock, least, effort))
    {
        for (&member, (distance, _)) in members.iter().zip(piece) {
            arena.lifetimes.buffers[member].offset = Some(offset + distance);
        }
    }
    let planned = arena.bytes();
    // The file holds offsets as int32.
    if planned >= unplanned || planned > i32::MAX as u64 {
        return unplanned;
    }
    let offsets = arena.lifetimes.scopes.iter().map(|scope| {
        let offset = |value| arena.lifetimes.buffers[scope.buffer(value)?].offset;
        scope.tensors.iter().filter_map(|&x| Some((x, offset(x)? as u32))).collect()
    });
    let mut offsets = Vec::from_iter(offsets).into_iter();
    let Program { entries, initializer } = program;
    entries[0].graph.arena_offsets = offsets.next().unwrap_or_default();
    initializer.iter_mut().for_each(|graph| assign(graph, &mut offsets));
    assign_within(&mut entries[0].graph, &mut offsets);
    planned
}

type Offsets = std::vec::IntoIter<HashMap<Value, u32>>;

fn assign(graph: &mut Graph, offsets: &mut Offsets) {
    graph.arena_offsets = offsets.next().unwrap_or_default();
    assign_within(graph, offsets);
}

fn assign_within(graph: &mut Graph, offsets: &mut Offsets) {
    let inner = graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut());
    inner.for_each(|inner| assign(inner, offsets));
}

/// For each tick, the bytes in use if the pieces lie apart.
fn live_apart(pieces: &[Piece], clock: u32) -> Vec<u64> {
    let (mut buffers, mut start) = (Vec::new(), 0);
    for piece in pieces {
        let is_shared = piece.len() > 1;
        buffers.extend(piece.iter().map(|&(distance, buffer)| Buffer {
            offset: is_shared.then_some(start + distance),
            ..buffer
        }));
        start += extent(piece);
    }
    live_bytes(&buffers, clock)
}

/// What a program needs at the least, whatever the plan.
pub struct Usage {
    /// The arena, if the plan leaves no gaps.
    pub least: u64,
    /// For each node of the signature's graph, the bytes of tensors and scratch memory while it runs.
    pub live: Vec<u64>,
}

impl Usage {
    pub fn of(program: &Program, build: Build) -> Self {
        let (arena, graph) = (Arena::of(program, build), &program.entries[0].graph);
        let pieces = groups(&arena.lifetimes).into_iter().map(|(_, piece)| piece);
        let pieces = Vec::from_iter(pieces.chain(arena.scratch().map(|buffer| vec![(0, buffer)])));
        let by_tick = live_apart(&pieces, arena.lifetimes.clock);
        let mut steps = arena.lifetimes.steps.iter().filter(|step| step.scope == 0).peekable();
        let live = graph.nodes.iter().map(|node| {
            let step = steps.next_if(|step| std::ptr::eq(step.node, node))?;
            by_tick[step.first as usize..=step.last as usize].iter().copied().max()
        });
        let live = Vec::from_iter(live.map(Option::unwrap_or_default));
        Self { least: arena.with_head(by_tick.into_iter().max().unwrap_or(0)), live }
    }

    pub fn peak(&self) -> u64 {
        self.live.iter().copied().max().unwrap_or(0)
    }
}
