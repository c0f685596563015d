//! When each tensor of a program's first signature is in use, as TFLite Micro counts it.
//!
//! A clock ticks for each operator and for each subgraph that one enters. A tensor lives from the tick at
//! which it is first named to the one at which it is last.

use std::collections::HashSet;
use std::ops::Range;

use crate::ir::operators::KeptState;
use crate::ir::{DType, Fact, Graph, Node, Program, Value};

/// Of the tensors in an arena.
pub const ALIGNMENT: u64 = 16;

/// Far more than any machine has. Sums of sizes up to this cannot overflow.
const MAX_BYTES: u64 = 1 << 44;

#[derive(Clone, Copy)]
pub struct Buffer {
    pub bytes: u64,
    pub first: u32,
    pub last: u32,
    /// Where the file's memory plan puts it.
    pub offset: Option<u64>,
}

impl Buffer {
    /// With the room up to the next one.
    pub fn size(&self) -> u64 {
        self.bytes.next_multiple_of(ALIGNMENT)
    }

    pub fn is_live_with(&self, other: &Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }
}

/// One operator. Those of its subgraphs run between its first tick and its last.
pub struct Step<'a> {
    pub graph: &'a Graph,
    pub node: &'a Node,
    /// The index of its graph in [`Lifetimes::scopes`].
    pub scope: usize,
    pub first: u32,
    pub last: u32,
}

pub struct Scope<'a> {
    pub graph: &'a Graph,
    pub depth: usize,
    /// Each value that the graph names.
    pub tensors: Vec<Value>,
    /// Those in which recurrent kernels keep their state. They have no buffer, and nor have constants.
    pub states: HashSet<Value>,
    buffers: Vec<Option<usize>>,
}

impl Scope<'_> {
    /// The index in [`Lifetimes::buffers`].
    pub fn buffer(&self, value: Value) -> Option<usize> {
        *self.buffers.get(value.index())?
    }
}

#[derive(Default)]
pub struct Lifetimes<'a> {
    /// The signature's graph, the initializer, and then the others in the order in which they are entered.
    pub scopes: Vec<Scope<'a>>,
    pub steps: Vec<Step<'a>>,
    pub buffers: Vec<Buffer>,
    /// The last tick.
    pub clock: u32,
}

/// What a tensor takes in memory. A dynamic dimension counts as 1.
pub fn bytes_of(fact: &Fact) -> u64 {
    let width = match fact.dtype {
        DType::Resource => 4,
        _ => fact.stored_type().size().unwrap_or(0) as u64,
    };
    let sizes = fact.dims().iter().filter_map(|dim| dim.fixed());
    sizes.fold(width, |bytes, size| bytes.saturating_mul(size as u64)).min(MAX_BYTES)
}

impl<'a> Lifetimes<'a> {
    pub fn of(program: &'a Program) -> Self {
        let mut lifetimes = Self::default();
        if let Some(entry) = program.entries.first() {
            lifetimes.enter(&entry.graph, program.initializer.as_ref(), 0);
        }
        lifetimes
    }

    fn enter(&mut self, graph: &'a Graph, initializer: Option<&'a Graph>, depth: usize) {
        let (scope, states) =
            (self.scopes.len(), graph.nodes.iter().flat_map(Node::states).collect());
        let buffers = vec![None; graph.value_count()];
        self.scopes.push(Scope { graph, depth, tensors: Vec::new(), states, buffers });
        let mut seen = vec![false; graph.value_count()];
        self.touch(scope, &mut seen, graph.inputs.iter().copied());
        if let Some(initializer) = initializer {
            self.clock += 2;
            self.enter(initializer, None, depth + 1);
        }
        for node in graph.nodes.iter().filter(|node| !node.op.is::<KeptState>()) {
            self.clock += 1;
            let (step, first) = (self.steps.len(), self.clock);
            self.steps.push(Step { graph, node, scope, first, last: first });
            let all = || node.operands().chain(node.outputs.iter().copied());
            self.touch(scope, &mut seen, all());
            for inner in node.op.subgraphs() {
                self.clock += 1;
                self.enter(inner, None, depth + 1);
            }
            self.touch(scope, &mut seen, all());
            self.steps[step].last = self.clock;
        }
        self.touch(scope, &mut seen, graph.outputs.iter().copied());
    }

    fn touch(&mut self, scope: usize, seen: &mut [bool], values: impl Iterator<Item = Value>) {
        let Scope { graph, tensors, states, buffers, .. } = &mut self.scopes[scope];
        for value in values {
            if !std::mem::replace(&mut seen[value.index()], true) {
                tensors.push(value);
                let (fact, first) = (graph.fact(value), self.clock);
                let bytes = bytes_of(fact);
                if fact.tensor().is_none() && !states.contains(&value) && bytes > 0 {
                    let offset = graph.arena_offsets.get(&value).map(|&offset| offset.into());
                    buffers[value.index()] = Some(self.buffers.len());
                    self.buffers.push(Buffer { bytes, first, last: first, offset });
                }
            }
            if let Some(buffer) = buffers[value.index()] {
                self.buffers[buffer].last = self.clock;
            }
        }
    }
}

/// For each tick up to `clock`, the bytes in use. Those that buffers with offsets share count once.
pub fn live_bytes(buffers: &[Buffer], clock: u32) -> Vec<u64> {
    let mut changes = vec![0; clock as usize + 2];
    let mut placed = Vec::new();
    for buffer in buffers {
        match buffer.offset {
            Some(offset) => placed.push((offset, buffer)),
            None => {
                changes[buffer.first as usize] += i128::from(buffer.size());
                changes[buffer.last as usize + 1] -= i128::from(buffer.size());
            }
        }
    }
    placed.sort_by_key(|(_, buffer)| buffer.first);
    let (mut coming, mut live) = (placed.into_iter().peekable(), Vec::<(Range<u64>, u32)>::new());
    let mut unplaced = 0;
    let at = |tick: u32| {
        live.retain(|&(_, last)| last >= tick);
        while let Some((offset, buffer)) = coming.next_if(|(_, buffer)| buffer.first <= tick) {
            let place = live.partition_point(|(range, _)| range.start < offset);
            live.insert(place, (offset..offset + buffer.size(), buffer.last));
        }
        let (covered, _) = live.iter().fold((0, 0), |(covered, end): (u64, u64), (range, _)| {
            (covered + range.end.saturating_sub(range.start.max(end)), end.max(range.end))
        });
        unplaced += changes[tick as usize];
        covered + unplaced as u64
    };
    (0..=clock).map(at).collect()
}
