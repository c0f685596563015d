//! The size of the arena, by the steps of Micro's allocator.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::build::Build;
use super::needs::{HELD_TENSOR, Layout, Needs, bytes, own_bytes};
use super::packing::Space;
use crate::backends::common::layers::layer_costs_with;
use crate::backends::common::lifetimes::{ALIGNMENT, Buffer, Lifetimes, Step};
use crate::backends::figures::LayerCost;
use crate::backends::micro::kernels::kernel;
use crate::ir::Program;
use crate::ir::operators::{AssignVariable, VarHandle};
use crate::support::schema::BuiltinOperator as B;

/// While it plans, for each buffer, and once.
const PLANNED_BUFFER: u64 = 40;
const PLANNER: u64 = 256;

pub struct Arena<'a> {
    pub lifetimes: Lifetimes<'a>,
    /// What is there whatever the plan.
    tail: u64,
    /// The most that the head takes before there are tensors.
    before: u64,
    /// The inputs and outputs that the app holds.
    held: u64,
    scratch: Vec<Buffer>,
    /// That of the library's own routines.
    optimized_scratch: Vec<Buffer>,
}

pub fn arena_bytes(program: &Program, build: impl Into<Build>) -> u64 {
    Arena::of(program, build.into()).bytes()
}

impl<'a> Arena<'a> {
    pub fn of(program: &'a Program, build: Build) -> Self {
        let (lifetimes, layout) = (Lifetimes::of(program), Layout::of(build));
        let (mut tail, mut tensors, mut preparing) = (layout.fixed, 0, 0);
        let (mut scratch, mut optimized_scratch) = (Vec::new(), Vec::new());
        for scope in &lifetimes.scopes {
            let states = scope.states.iter().map(|&x| bytes(scope.graph.fact(x)) + ALIGNMENT);
            tail += layout.graph + states.sum::<u64>();
            tensors += scope.tensors.len() as u64;
        }
        for &Step { graph, node, first, .. } in &lifetimes.steps {
            let needs = Needs::of(graph, node, build);
            let now = |bytes: u64| Buffer { bytes, first, last: first, offset: None };
            tail += needs.kept + needs.per_channel;
            tensors += needs.intermediates;
            preparing = needs.preparing.max(preparing);
            scratch.extend(needs.scratch.into_iter().map(now));
            optimized_scratch
                .extend(Some(needs.optimized_scratch).filter(|&size| size > 0).map(now));
        }
        let requests = (scratch.len() + optimized_scratch.len()) as u64;
        tail += tensors * layout.tensor + requests * layout.scratch + variables(&lifetimes, layout);
        tail += program.initializer.as_ref().map_or(0, |_| own_bytes(kernel(B::CALL_ONCE), build));
        let planning = (tensors + requests) * layout.planning
            + (lifetimes.buffers.len() as u64 + requests) * PLANNED_BUFFER
            + requests * 16;
        let graph = &program.entries[0].graph;
        let held = graph.facts(&graph.inputs).iter().chain(graph.facts(&graph.outputs).iter());
        let held = held.map(|fact| HELD_TENSOR + 8 + layout.quantization_bytes(fact)).sum();
        let before = (planning + PLANNER).max(preparing + 256);
        Self { lifetimes, tail, before, held, scratch, optimized_scratch }
    }

    pub fn bytes(&self) -> u64 {
        let mut scopes = Vec::from_iter(&self.lifetimes.scopes);
        // That is their order in the file, which decides among buffers of one size.
        scopes.sort_by_key(|scope| scope.depth);
        let indices =
            scopes.iter().flat_map(|scope| scope.tensors.iter().filter_map(|&x| scope.buffer(x)));
        let of_tensors = indices.map(|index| self.lifetimes.buffers[index]);
        let plain = Vec::from_iter(of_tensors.chain(self.scratch.iter().copied()));
        let mut head = self.head([&plain[..], &self.optimized_scratch].concat());
        // A greedy plan can be worse with fewer buffers, and some processors need none of the library's.
        if !self.optimized_scratch.is_empty() {
            head = head.max(self.head(plain));
        }
        self.with_head(head)
    }

    /// The size if tensors and scratch memory take so much.
    pub fn with_head(&self, head: u64) -> u64 {
        (self.tail + self.before.max(head + self.held)).next_multiple_of(ALIGNMENT)
    }

    /// Micro puts each buffer without an offset, the largest first, into the first gap that is free for all its life.
    fn head(&self, mut buffers: Vec<Buffer>) -> u64 {
        buffers.reverse();
        buffers.sort_by_key(|buffer| (buffer.offset.is_none(), Reverse(buffer.size())));
        let mut space = Space::new(self.lifetimes.clock);
        for buffer in buffers {
            let offset = buffer.offset.unwrap_or_else(|| space.lowest(&[(0, buffer)]));
            space.occupy(offset, buffer);
        }
        space.height()
    }

    pub fn scratch(&self) -> impl Iterator<Item = Buffer> {
        self.scratch.iter().chain(&self.optimized_scratch).copied()
    }

    /// Those of the tensors, and then the scratch memory.
    pub fn buffers(&self) -> Vec<Buffer> {
        self.lifetimes.buffers.iter().copied().chain(self.scratch()).collect()
    }

    pub fn layer_costs(&self) -> Vec<LayerCost> {
        layer_costs_with(&self.lifetimes, &self.buffers())
    }
}

/// Each resource variable has the size of what is first assigned to it.
fn variables(lifetimes: &Lifetimes, layout: &Layout) -> u64 {
    let (mut names, mut assigned, mut total) = (HashMap::new(), HashSet::new(), 0);
    for &Step { graph, node, scope, .. } in &lifetimes.steps {
        if let Some(VarHandle { name }) = node.op.get() {
            names.insert((scope, node.outputs[0]), name);
        } else if node.op.is::<AssignVariable>()
            && names.get(&(scope, node.inputs[0])).is_some_and(|&name| assigned.insert(name))
        {
            total += layout.variable + bytes(graph.fact(node.inputs[AssignVariable::VALUE]));
        }
    }
    total
}
