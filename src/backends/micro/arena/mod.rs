//! The size of Micro's tensor arena, by the steps of its own allocator.
//!
//! The arena's tail holds what lives as long as the interpreter. Its head holds the tensors, and
//! before them the tables with which they are planned.

mod build;
mod scratch;

use std::collections::HashSet;

use super::kernels::{Kernel, kernel, kernel_of};
use crate::backends::common::site::Site;
use crate::ir::operators::*;
use crate::ir::{Bits, DType, Fact, Graph, Node, Program, Value, element_count};
use crate::support::schema::BuiltinOperator as B;

pub use build::Build;

const ALIGNMENT: u64 = 16;

/// The bytes of the allocator's own structures.
struct Layout {
    /// The allocators, with those that record their use.
    fixed: u64,
    graph: u64,
    tensor: u64,
    operator: u64,
    /// What a quantized tensor has more, while an app or a kernel holds it.
    quantization: u64,
    variable: u64,
    scratch: u64,
    /// While it plans, for each tensor.
    planning: u64,
}

#[rustfmt::skip]
const LAYOUTS: [Layout; 2] = [
    Layout { fixed: 528, graph: 24, tensor: 24, operator: 64, quantization: 40, variable: 64, scratch: 8, planning: 32 },
    Layout { fixed: 320, graph: 12, tensor: 12, operator: 32, quantization: 24, variable: 48, scratch: 4, planning: 24 },
];

/// A tensor that an app or a kernel holds. On 32 bits it is this large only without `TF_LITE_STATIC_MEMORY`.
const HELD_TENSOR: u64 = 64;

/// While it plans, for each buffer, and once.
const PLANNED_BUFFER: u64 = 40;
const PLANNER: u64 = 256;

/// Two of 513 int16.
const SOFTMAX_TABLES: u64 = 2 * 1040;

#[derive(Clone, Copy)]
struct Buffer {
    bytes: u64,
    first: u32,
    last: u32,
}

struct Tally<'a> {
    build: Build,
    tail: u64,
    tensors: u64,
    /// The most that preparing one operator takes.
    preparing: u64,
    scratch: Vec<Buffer>,
    /// That of the library's own routines.
    optimized_scratch: Vec<Buffer>,
    variables: HashSet<&'a str>,
    /// Counts the operators in the order in which they run.
    clock: u32,
    /// Where each graph's buffers go, in the order of the file.
    graphs: Vec<(usize, Vec<Buffer>)>,
}

pub fn arena_bytes(program: &Program, build: impl Into<Build>) -> u64 {
    let (build, graph) = (build.into(), &program.entries[0].graph);
    let (tail, tensors, preparing, scratch, optimized_scratch, variables, clock, graphs) =
        Default::default();
    let mut tally = Tally {
        build,
        tail,
        tensors,
        preparing,
        scratch,
        optimized_scratch,
        variables,
        clock,
        graphs,
    };
    tally.graph(graph, program.initializer.as_ref(), 0);
    tally.graphs.sort_by_key(|&(depth, _)| depth);
    let of_tensors = tally.graphs.iter().flat_map(|(_, buffers)| buffers);
    let plain = Vec::from_iter(of_tensors.chain(&tally.scratch).copied());
    let planned = [&plain[..], &tally.optimized_scratch].concat();
    let (layout, scratch) =
        (tally.layout(), (tally.scratch.len() + tally.optimized_scratch.len()) as u64);
    let planning = (tally.tensors + scratch) * layout.planning
        + planned.len() as u64 * PLANNED_BUFFER
        + scratch * 16;
    let before = (planning + PLANNER).max(tally.preparing + 256);
    // A greedy plan can be worse with fewer buffers, and some processors need none of the library's.
    let least = if plain.len() < planned.len() { planned_size(plain) } else { 0 };
    let held = graph.facts(&graph.inputs).iter().chain(graph.facts(&graph.outputs).iter());
    let held = held.map(|fact| HELD_TENSOR + 8 + tally.quantization_bytes(fact)).sum::<u64>();
    let after = planned_size(planned).max(least) + held;
    (layout.fixed + tally.tail + scratch * layout.scratch + before.max(after))
        .next_multiple_of(ALIGNMENT)
}

fn bytes(fact: &Fact) -> u64 {
    let width = if fact.dtype == DType::Resource {
        4
    } else {
        fact.stored_type().size().unwrap_or(0) as u64
    };
    (element_count(fact.dims()).fixed().unwrap_or(0) as u64 * width).next_multiple_of(ALIGNMENT)
}

impl<'a> Tally<'a> {
    fn layout(&self) -> &'static Layout {
        &LAYOUTS[usize::from(self.build != Build::Reference)]
    }

    fn own_bytes(&self, kernel: Option<Kernel>) -> u64 {
        let own = kernel
            .map_or(0, |kernel| kernel.own_bytes[usize::from(self.build != Build::Reference)]);
        self.layout().operator + own
    }

    /// It copies the zero points, of which there is one for each scale.
    fn quantization_bytes(&self, fact: &Fact) -> u64 {
        let scales = fact
            .tensor()
            .and_then(|tensor| tensor.scales())
            .map_or(1, |scales| scales.values.len());
        fact.quant.map_or(0, |_| {
            self.layout().quantization + (4 * (scales as u64 - 1)).next_multiple_of(8)
        })
    }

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
                    tally.tail += tally.layout().tensor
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
        self.tail += self.layout().graph;
        touch(self, &mut graph.inputs.iter().copied());
        if let Some(initializer) = initializer {
            self.clock += 2;
            self.tail += self.own_bytes(kernel(B::CALL_ONCE));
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
        let quants: u64 = x
            .iter()
            .chain(graph.facts(&node.outputs).iter())
            .map(|fact| self.quantization_bytes(fact))
            .sum();
        // A convolution looks at its tensors twice.
        let again = if matches!(site.code, B::CONV_2D | B::DEPTHWISE_CONV_2D | B::TRANSPOSE_CONV) {
            quants
        } else {
            0
        };
        self.preparing = self
            .preparing
            .max((x.len() + node.outputs.len()) as u64 * HELD_TENSOR + quants + again);
        let (bits, results) = (
            op.quant(x).map(|quant| quant.bits()),
            site.y.and_then(|y| element_count(y.dims()).fixed()).unwrap_or(0),
        );
        self.tail += self.own_bytes(kernel_of(&site));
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
            // Built for speed, it keeps the sums of the weights' rows.
            B::FULLY_CONNECTED if bits.is_some() && self.build == Build::Helium => {
                self.tail += words(x[FullyConnected::WEIGHTS].dims()[0].fixed().unwrap_or(0));
            }
            B::SOFTMAX if bits == Some(Bits::Sixteen) => self.tail += SOFTMAX_TABLES,
            B::BATCH_MATMUL => {
                let copied = op.get().map_or([false; 2], |op: &BatchMatMul| [op.adj_x, !op.adj_y]);
                let copies = x.iter().zip(copied).filter(|&(_, is_copied)| is_copied);
                self.tail += copies.map(|(operand, _)| bytes(operand) + 4 * ALIGNMENT).sum::<u64>();
                self.tail += bits.map_or(0, |_| 3 * ALIGNMENT);
            }
            B::ASSIGN_VARIABLE => {
                let handle =
                    graph.nodes.iter().find(|other| other.outputs.contains(&node.inputs[0]));
                if handle
                    .and_then(|handle| handle.op.get())
                    .is_some_and(|VarHandle { name }| self.variables.insert(name))
                {
                    self.tail += self.layout().variable + bytes(&x[AssignVariable::VALUE]);
                }
            }
            B::UNIDIRECTIONAL_SEQUENCE_LSTM => {
                let intermediates = bits.map_or(0, |_| 5);
                self.tensors += intermediates;
                self.tail += intermediates * self.layout().tensor;
                // CMSIS-NN keeps the sums of the rows of its eight matrices.
                if bits.is_some() && matches!(self.build, Build::Cmsis | Build::Helium) {
                    self.tail += 8 * words(x[Lstm::FORGET_BIAS].dims()[0].fixed().unwrap_or(0));
                }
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
        let (first, optimized) = (self.clock, scratch::bytes(self.build, &site) as u64);
        let now =
            |bytes: u64| Buffer { bytes: bytes.next_multiple_of(ALIGNMENT), first, last: first };
        self.scratch.extend(scratch.into_iter().map(now));
        self.optimized_scratch.extend((optimized > 0).then(|| now(optimized)));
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
