//! The size of Micro's tensor arena, by the steps of its own allocator on a 64-bit machine.
//!
//! The arena's tail holds what lives as long as the interpreter. Its head holds the tensors, and
//! before them the tables with which they are planned.

use std::collections::HashSet;

use super::kernels::{kernel, kernel_of};
use crate::ir::{Bits, DType, Fact, Graph, Node, Program, Value, element_count};
use crate::operators::*;
use crate::schema::BuiltinOperator as B;
use crate::target::site::Site;

const ALIGNMENT: u64 = 16;

/// The allocators, with those that record their use.
const FIXED: u64 = 528;
const PER_GRAPH: u64 = 24;
const PER_TENSOR: u64 = 24;
const PER_OPERATOR: u64 = 64;
/// An input or an output of the model.
const PER_END: u64 = 72;
/// What a quantized end, or a quantized tensor of the operator that is being prepared, has more.
const PER_GRID: u64 = 40;
const PER_VARIABLE: u64 = 64;
const PER_SCRATCH: u64 = 8;

/// While it plans, for each tensor and for each buffer.
const PLANNING: [u64; 2] = [32, 40];

/// What else it holds while it plans.
const PLANNER: u64 = 256;

/// While it prepares one operator, for each of its tensors.
const PREPARING: u64 = 64;

/// Two of 513 int16.
const SOFTMAX_TABLES: u64 = 2 * 1040;

#[derive(Clone, Copy)]
struct Buffer {
    bytes: u64,
    first: u32,
    last: u32,
}

#[derive(Default)]
struct Tally<'a> {
    tail: u64,
    tensors: u64,
    /// The most that preparing one operator takes.
    preparing: u64,
    scratch: Vec<Buffer>,
    variables: HashSet<&'a str>,
    /// Counts the operators in the order in which they run.
    clock: u32,
    /// Where each graph's buffers go, in the order of the file.
    graphs: Vec<(usize, Vec<Buffer>)>,
}

pub fn arena_bytes(program: &Program, _: crate::Kernels) -> u64 {
    let (mut tally, graph) = (Tally::default(), &program.entries[0].graph);
    tally.graph(graph, program.initializer.as_ref(), 0);
    tally.graphs.sort_by_key(|&(depth, _)| depth);
    let planned = tally
        .graphs
        .into_iter()
        .flat_map(|(_, buffers)| buffers)
        .chain(tally.scratch.iter().copied());
    let planned = Vec::from_iter(planned);
    let scratch = tally.scratch.len() as u64;
    let planning =
        (tally.tensors + scratch) * PLANNING[0] + planned.len() as u64 * PLANNING[1] + scratch * 16;
    let before = (planning + PLANNER).max(tally.preparing + 256);
    let ends = graph.facts(&graph.inputs).iter().chain(graph.facts(&graph.outputs).iter());
    let after = planned_size(planned) + ends.map(|end| PER_END + grid_bytes(end)).sum::<u64>();
    (FIXED + tally.tail + scratch * PER_SCRATCH + before.max(after)).next_multiple_of(ALIGNMENT)
}

fn bytes(fact: &Fact) -> u64 {
    let width = if fact.dtype == DType::Resource {
        4
    } else {
        fact.stored_type().size().unwrap_or(0) as u64
    };
    (element_count(fact.dims()).fixed().unwrap_or(0) as u64 * width).next_multiple_of(ALIGNMENT)
}

/// It copies the zero points, of which there is one for each scale.
fn grid_bytes(fact: &Fact) -> u64 {
    let scales =
        fact.tensor().and_then(|tensor| tensor.scales()).map_or(1, |scales| scales.values.len());
    fact.grid.map_or(0, |_| PER_GRID + (4 * (scales as u64 - 1)).next_multiple_of(8))
}

impl<'a> Tally<'a> {
    fn graph(&mut self, graph: &'a Graph, initializer: Option<&'a Graph>, depth: usize) {
        let states: HashSet<Value> = graph.nodes.iter().flat_map(Node::states).collect();
        let (mut places, mut buffers) = (vec![None; graph.value_count()], Vec::new());
        let position = self.graphs.len();
        self.graphs.push((depth, Vec::new()));
        let mut touch = |tally: &mut Self, values: &mut dyn Iterator<Item = Value>| {
            for value in values {
                let place = *places[value.index()].get_or_insert_with(|| {
                    let fact = graph.fact(value);
                    tally.tensors += 1;
                    tally.tail += PER_TENSOR
                        + if states.contains(&value) { bytes(fact) + ALIGNMENT } else { 0 };
                    let is_planned =
                        fact.tensor().is_none() && !states.contains(&value) && bytes(fact) > 0;
                    buffers.extend(is_planned.then(|| Buffer {
                        bytes: bytes(fact),
                        first: tally.clock,
                        last: 0,
                    }));
                    is_planned.then(|| buffers.len() - 1)
                });
                place.into_iter().for_each(|place| buffers[place].last = tally.clock);
            }
        };
        self.tail += PER_GRAPH;
        touch(self, &mut graph.inputs.iter().copied());
        if let Some(initializer) = initializer {
            self.clock += 2;
            self.tail += PER_OPERATOR + kernel(B::CALL_ONCE).map_or(0, |kernel| kernel.own_bytes);
            self.graph(initializer, None, depth + 1);
        }
        for node in graph.nodes.iter().filter(|node| !node.op.is::<KeptState>()) {
            self.clock += 1;
            let all = || node.operands().chain(node.outputs.iter().copied());
            touch(self, &mut all());
            self.operator(graph, node);
            for inner in node.op.subgraphs() {
                self.clock += 1;
                self.graph(inner, None, depth + 1);
            }
            touch(self, &mut all());
        }
        touch(self, &mut graph.outputs.iter().copied());
        self.graphs[position].1 = buffers;
    }

    fn operator(&mut self, graph: &'a Graph, node: &'a Node) {
        let (site, op) = (Site::of(graph, node), &node.op);
        let x = site.x;
        let grids: u64 = x.iter().chain(graph.facts(&node.outputs).iter()).map(grid_bytes).sum();
        // A convolution looks at its tensors twice.
        let again = if matches!(site.code, B::CONV_2D | B::DEPTHWISE_CONV_2D | B::TRANSPOSE_CONV) {
            grids
        } else {
            0
        };
        self.preparing =
            self.preparing.max((x.len() + node.outputs.len()) as u64 * PREPARING + grids + again);
        let (bits, results) = (
            op.grid(x).map(|grid| grid.bits()),
            site.y.and_then(|y| element_count(y.dims()).fixed()).unwrap_or(0),
        );
        self.tail += PER_OPERATOR + kernel_of(&site).map_or(0, |kernel| kernel.own_bytes);
        let words = |count: i64| (4 * count as u64).next_multiple_of(ALIGNMENT);
        let mut scratch = Vec::new();
        match site.code {
            B::CONV_2D | B::DEPTHWISE_CONV_2D | B::TRANSPOSE_CONV => {
                // Even in float32 it makes room for a multiplier and a shift for each channel.
                let channels = site.y.and_then(|y| y.dims()[3].fixed()).unwrap_or(0);
                self.tail += 2 * words(channels);
                let sums = bits.filter(|_| site.code == B::TRANSPOSE_CONV);
                scratch.extend(sums.map(|bits| words(results << bits as i64)));
            }
            B::FULLY_CONNECTED if bits.is_some() => {
                self.tail += 2 * words(x[FullyConnected::WEIGHTS].dims()[0].fixed().unwrap_or(0));
            }
            B::SOFTMAX if bits == Some(Bits::Sixteen) => self.tail += SOFTMAX_TABLES,
            B::BATCH_MATMUL => {
                let copied = op.get().map_or([false; 2], |op: &BatchMatMul| [op.adj_x, !op.adj_y]);
                let copies = x.iter().zip(copied).filter(|&(_, is_copied)| is_copied);
                self.tail += copies.map(|(operand, _)| bytes(operand) + 4 * ALIGNMENT).sum::<u64>();
                self.tail += bits.map_or(0, |_| 2 * ALIGNMENT);
            }
            B::ASSIGN_VARIABLE => {
                let handle =
                    graph.nodes.iter().find(|other| other.outputs.contains(&node.inputs[0]));
                if handle
                    .and_then(|handle| handle.op.get())
                    .is_some_and(|VarHandle { name }| self.variables.insert(name))
                {
                    self.tail += PER_VARIABLE + bytes(&x[AssignVariable::VALUE]);
                }
            }
            B::UNIDIRECTIONAL_SEQUENCE_LSTM => {
                let intermediates = bits.map_or(0, |_| 5);
                self.tensors += intermediates;
                self.tail += intermediates * PER_TENSOR;
                scratch = vec![bytes(&x[Lstm::CELL_STATE]); 4];
            }
            B::MIRROR_PAD => scratch = vec![words(x[0].dims().len() as i64); 2],
            _ if let Some(detection) = op.get::<DetectionPostProcess>() => {
                let [boxes, classes] = [1, 2]
                    .map(|axis| x[DetectionPostProcess::SCORES].dims()[axis].fixed().unwrap_or(0));
                let most = i64::from(detection.max_detections);
                let per_box =
                    [1, 4, classes, 1, 1, most, most, 1, most, classes.max(most), boxes.min(most)];
                scratch = per_box.map(|count| words(count * boxes)).to_vec();
            }
            _ if op.is::<Reduce>() => {
                scratch = vec![words(x[0].dims().len() as i64), bytes(&x[Reduce::AXES])];
                let sums = bits.filter(|_| matches!(site.code, B::MEAN | B::SUM));
                scratch.extend(sums.map(|_| words(results)));
            }
            _ => {}
        }
        self.scratch.extend(scratch.into_iter().map(|bytes| Buffer {
            bytes,
            first: self.clock,
            last: self.clock,
        }));
    }
}

/// Puts each buffer, the largest first, into the first gap that is free for all its life.
fn planned_size(mut buffers: Vec<Buffer>) -> u64 {
    buffers.reverse();
    buffers.sort_by_key(|buffer| std::cmp::Reverse(buffer.bytes));
    let mut placed: Vec<(u64, Buffer)> = Vec::new();
    for buffer in buffers {
        let mut offset = 0;
        for &(start, other) in placed
            .iter()
            .filter(|(_, other)| other.first <= buffer.last && buffer.first <= other.last)
        {
            if start >= offset + buffer.bytes {
                break;
            }
            offset = offset.max(start + other.bytes);
        }
        placed.insert(placed.partition_point(|&(start, _)| start <= offset), (offset, buffer));
    }
    placed.iter().map(|(start, buffer)| start + buffer.bytes).max().unwrap_or(0)
}
