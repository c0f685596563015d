//! Orders a graph's nodes so that the tensors that live at once take the least memory.
//!
//! The best order of a whole graph is too costly to find. So it takes windows of neighbouring nodes around
//! the peaks, and for each searches the sets of its nodes that can have run. A window ends where just one tensor
//! lives, so that a high peak hides no lower one.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

use crate::ir::{Graph, Node, Value};

/// A set of the nodes in a window.
type Set = u64;

/// The sets of one size that are followed further.
const BEAM: usize = 128;

const MAX_WINDOWS: usize = 32;

/// What a runtime's tensors take.
pub struct Memory<'a> {
    pub bytes: &'a dyn Fn(Value) -> u64,
    /// Whether the node's results can take the place of operands that nothing reads later.
    pub works_in_place: &'a dyn Fn(&Node) -> bool,
}

/// The indices of the nodes in a better order, if it finds one. Those with effects or state keep theirs.
pub fn schedule(graph: &Graph, memory: &Memory) -> Option<Vec<usize>> {
    let mut schedule = Schedule {
        graph,
        memory,
        states: graph.nodes.iter().flat_map(Node::states).collect(),
        order: (0..graph.nodes.len()).collect(),
        last_uses: Vec::new(),
    };
    let (blocks, width) = (blocks(graph), Set::BITS as usize);
    let mut tried = Vec::from_iter(blocks.iter().map(|block| block.len() < 3));
    let mut has_changed = false;
    for _ in 0..MAX_WINDOWS {
        let live = schedule.live_bytes();
        let untried = (0..live.len()).filter(|&place| !tried[place]);
        let Some(peak) = untried.max_by_key(|&place| (live[place], Reverse(place))) else { break };
        let Range { start, end } = blocks[peak];
        let last = end.min(peak.saturating_sub(width / 2).max(start) + width);
        let near = if end - start <= width { width } else { width / 4 };
        tried[peak.saturating_sub(near).max(start)..end.min(peak + near)].fill(true);
        has_changed |= schedule.improve(last.saturating_sub(width).max(start)..last);
    }
    has_changed.then_some(schedule.order)
}

/// For each node, the run of nodes around it between two places at which just one tensor lives.
fn blocks(graph: &Graph) -> Vec<Range<usize>> {
    let (last_uses, mut blocks) = (graph.last_uses(), Vec::new());
    let mut reach = graph.inputs.iter().map(|x| last_uses[x.index()]).max().unwrap_or(0);
    for (index, node) in graph.nodes.iter().enumerate() {
        if reach <= index && node.outputs.len() == 1 || index + 1 == graph.nodes.len() {
            blocks.resize(index + 1, blocks.len()..index + 1);
        }
        reach = node.outputs.iter().map(|y| last_uses[y.index()]).fold(reach, usize::max);
    }
    blocks
}

struct Schedule<'a> {
    graph: &'a Graph,
    memory: &'a Memory<'a>,
    states: HashSet<Value>,
    order: Vec<usize>,
    /// For each value, the place of its last reader.
    last_uses: Vec<usize>,
}

/// A node of a window.
struct Task {
    /// Those that must run before it.
    after: Set,
    /// The bytes of its results, and of those that something reads.
    written: i64,
    kept: i64,
    /// The operands that nothing reads after the window, as their readers and their bytes.
    operands: Vec<(Set, i64)>,
    works_in_place: bool,
}

/// Bytes count from those that live before the window.
#[derive(Clone, Copy)]
struct State {
    done: Set,
    live: i64,
    peak: i64,
    /// The state before it among those of one node less, and that node.
    from: (usize, usize),
}

impl State {
    const START: Self = Self { done: 0, live: 0, peak: i64::MIN, from: (0, 0) };

    fn then(self, tasks: &[Task], from: (usize, usize)) -> Self {
        let (task, done) = (&tasks[from.1], self.done | 1 << from.1);
        let ended = task.operands.iter().filter(|(readers, _)| readers & !done == 0);
        let freed: i64 = ended.map(|(_, bytes)| bytes).sum();
        let reused = if task.works_in_place { freed.min(task.written) } else { 0 };
        let peak = self.peak.max(self.live + task.written - reused);
        Self { done, live: self.live + task.kept - freed, peak, from }
    }
}

impl Schedule<'_> {
    fn node(&self, place: usize) -> &Node {
        &self.graph.nodes[self.order[place]]
    }

    /// For each place. It brings the last uses up to date.
    fn live_bytes(&mut self) -> Vec<i64> {
        let mut last_uses = vec![0; self.graph.value_count()];
        for place in 0..self.order.len() {
            let node = self.node(place);
            let named = node.operands().chain(node.outputs.iter().copied());
            named.for_each(|value| last_uses[value.index()] = place);
        }
        self.graph.outputs.iter().for_each(|y| last_uses[y.index()] = self.order.len());
        let mut changes = vec![0; self.order.len() + 2];
        let results = (0..self.order.len())
            .flat_map(|place| self.node(place).outputs.iter().map(move |&y| (place, y)));
        for (place, value) in self.graph.inputs.iter().map(|&x| (0, x)).chain(results) {
            changes[place] += self.bytes(value);
            changes[last_uses[value.index()] + 1] -= self.bytes(value);
        }
        self.last_uses = last_uses;
        let sums = changes.into_iter().scan(0, |live, change| {
            *live += change;
            Some(*live)
        });
        sums.take(self.order.len()).collect()
    }

    fn bytes(&self, value: Value) -> i64 {
        (self.memory.bytes)(value) as i64
    }

    fn tasks(&self, window: Range<usize>) -> Vec<Task> {
        let (mut readers, mut producers) = (HashMap::<Value, Set>::new(), HashMap::new());
        for (bit, place) in window.clone().enumerate() {
            self.node(place).operands().for_each(|x| *readers.entry(x).or_default() |= 1 << bit);
            producers.extend(self.node(place).outputs.iter().map(|&y| (y, 1 << bit)));
        }
        let mut ordered: Set = 0;
        let task = |(bit, place): (usize, usize)| {
            let node = self.node(place);
            let mut after = node.operands().filter_map(|x| producers.get(&x)).fold(0, |a, b| a | b);
            let mut named = node.operands().chain(node.outputs.iter().copied());
            if !node.op.is_pure() || named.any(|value| self.states.contains(&value)) {
                (after, ordered) = (after | ordered, 1 << bit);
            }
            let ends = |x: &Value| self.last_uses[x.index()] < window.end;
            let operands = HashSet::<_>::from_iter(node.operands().filter(ends));
            let read = node.outputs.iter().filter(|y| self.last_uses[y.index()] > place);
            Task {
                after,
                written: node.outputs.iter().map(|&y| self.bytes(y)).sum(),
                kept: read.map(|&y| self.bytes(y)).sum(),
                operands: operands.into_iter().map(|x| (readers[&x], self.bytes(x))).collect(),
                works_in_place: (self.memory.works_in_place)(node),
            }
        };
        window.clone().enumerate().map(task).collect()
    }

    /// Says whether it found an order of the window with a lower peak.
    fn improve(&mut self, window: Range<usize>) -> bool {
        let tasks = self.tasks(window.clone());
        let to_beat =
            (0..tasks.len()).fold(State::START, |state, bit| state.then(&tasks, (0, bit))).peak;
        let mut rounds = vec![vec![State::START]];
        for round in 0..tasks.len() {
            let mut states = Vec::new();
            for (index, state) in rounds[round].iter().enumerate() {
                let is_ready = |&bit: &usize| {
                    state.done >> bit & 1 == 0 && tasks[bit].after & !state.done == 0
                };
                let next =
                    (0..tasks.len()).filter(is_ready).map(|bit| state.then(&tasks, (index, bit)));
                states.extend(next.filter(|next| next.peak < to_beat));
            }
            states.sort_by_key(|state| (state.done, state.peak));
            states.dedup_by_key(|state| state.done);
            // Any of them has a lower peak so far, so what counts is the room that it leaves.
            states.sort_by_key(|state| state.live);
            states.truncate(BEAM);
            if states.is_empty() {
                return false;
            }
            rounds.push(states);
        }
        let (before, mut index) = (self.order[window.clone()].to_vec(), 0);
        for (place, states) in window.zip(&rounds[1..]).rev() {
            let (earlier, bit) = states[index].from;
            (self.order[place], index) = (before[bit], earlier);
        }
        true
    }
}
