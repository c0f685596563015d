//! What one operator takes of the arena.

use super::build::Build;
use super::scratch;
use crate::backends::common::lifetimes::{ALIGNMENT, bytes_of};
use crate::backends::common::site::Site;
use crate::backends::micro::kernels::{Kernel, kernel_of};
use crate::ir::operators::*;
use crate::ir::{Bits, Fact, Graph, Node, Tensor, element_count};
use crate::support::schema::BuiltinOperator as B;

/// The bytes of the allocator's own structures.
pub struct Layout {
    /// The allocators, with those that record their use.
    pub fixed: u64,
    pub graph: u64,
    pub tensor: u64,
    pub operator: u64,
    /// What a quantized tensor has more, while an app or a kernel holds it.
    pub quantization: u64,
    pub variable: u64,
    pub scratch: u64,
    /// While it plans, for each tensor.
    pub planning: u64,
}

#[rustfmt::skip]
const LAYOUTS: [Layout; 2] = [
    Layout { fixed: 528, graph: 24, tensor: 24, operator: 64, quantization: 40, variable: 64, scratch: 8, planning: 32 },
    Layout { fixed: 320, graph: 12, tensor: 12, operator: 32, quantization: 24, variable: 48, scratch: 4, planning: 24 },
];

/// A tensor that an app or a kernel holds. On 32 bits it is this large only without `TF_LITE_STATIC_MEMORY`.
pub const HELD_TENSOR: u64 = 64;

/// Two of 513 int16.
const SOFTMAX_TABLES: u64 = 2 * 1040;

impl Layout {
    pub fn of(build: Build) -> &'static Self {
        &LAYOUTS[usize::from(build != Build::Reference)]
    }

    /// It copies the zero points, of which there is one for each scale.
    pub fn quantization_bytes(&self, fact: &Fact) -> u64 {
        let scales = fact.tensor().and_then(Tensor::scales).map_or(1, |scales| scales.values.len());
        fact.quant.map_or(0, |_| self.quantization + (4 * (scales as u64 - 1)).next_multiple_of(8))
    }
}

#[derive(Default)]
pub struct Needs {
    /// What it keeps as long as the interpreter lives, beside the next.
    pub kept: u64,
    /// What it keeps for the channels of its result.
    pub per_channel: u64,
    /// Tensors that only the operator names.
    pub intermediates: u64,
    /// While it is prepared.
    pub preparing: u64,
    /// While it runs, as the reference kernel asks.
    pub scratch: Vec<u64>,
    /// Likewise for the library's own routine.
    pub optimized_scratch: u64,
}

/// What an operator with this kernel keeps, whatever its operands.
pub fn own_bytes(kernel: Option<Kernel>, build: Build) -> u64 {
    let own = kernel.map_or(0, |kernel| kernel.own_bytes[usize::from(build != Build::Reference)]);
    Layout::of(build).operator + own
}

pub fn bytes(fact: &Fact) -> u64 {
    bytes_of(fact).next_multiple_of(ALIGNMENT)
}

fn words(count: i64) -> u64 {
    (4 * count as u64).next_multiple_of(ALIGNMENT)
}

impl Needs {
    pub fn of(graph: &Graph, node: &Node, build: Build) -> Self {
        let (site, op, layout) = (Site::of(graph, node), &node.op, Layout::of(build));
        let (x, y) = (site.x, graph.facts(&node.outputs));
        let quants: u64 =
            x.iter().chain(y.iter()).map(|fact| layout.quantization_bytes(fact)).sum();
        let mut needs = Self {
            kept: own_bytes(kernel_of(&site), build),
            preparing: (x.len() + y.len()) as u64 * HELD_TENSOR + quants,
            optimized_scratch: scratch::bytes(build, &site) as u64,
            ..Self::default()
        };
        let bits = op.quant(x).map(|quant| quant.bits());
        let results = site.y.and_then(|y| element_count(y.dims()).fixed()).unwrap_or(0);
        // Weights of 4 bits are unpacked on each run. Only newer releases of CMSIS-NN need not.
        let packed = x.iter().filter(|operand| operand.tensor().is_some_and(Tensor::is_int4));
        let mut scratch = Vec::from_iter(packed.map(bytes));
        match site.code {
            B::CONV_2D | B::DEPTHWISE_CONV_2D | B::TRANSPOSE_CONV => {
                // It looks at its tensors twice.
                needs.preparing += quants;
                // Even in float32 it makes room for a multiplier and a shift for each channel.
                let channels = site.y.and_then(|y| y.dims()[3].fixed()).unwrap_or(0);
                needs.per_channel = 2 * words(channels);
                let sums = bits.filter(|_| site.code == B::TRANSPOSE_CONV);
                scratch.extend(sums.map(|bits| words(results << bits as i64)));
            }
            // Built for speed, it keeps the sums of the weights' rows.
            B::FULLY_CONNECTED if bits.is_some() && build == Build::Helium => {
                needs.per_channel =
                    words(x[FullyConnected::WEIGHTS].dims()[0].fixed().unwrap_or(0));
            }
            B::SOFTMAX if bits == Some(Bits::Sixteen) => needs.kept += SOFTMAX_TABLES,
            B::BATCH_MATMUL => {
                let copied = op.get().map_or([false; 2], |op: &BatchMatMul| [op.adj_x, !op.adj_y]);
                let copies = x.iter().zip(copied).filter(|&(_, is_copied)| is_copied);
                needs.kept +=
                    copies.map(|(operand, _)| bytes(operand) + 4 * ALIGNMENT).sum::<u64>();
                needs.kept += bits.map_or(0, |_| 3 * ALIGNMENT);
            }
            B::UNIDIRECTIONAL_SEQUENCE_LSTM => {
                needs.intermediates = bits.map_or(0, |_| 5);
                // CMSIS-NN keeps the sums of the rows of its eight matrices.
                if bits.is_some() && matches!(build, Build::Cmsis | Build::Helium) {
                    needs.kept += 8 * words(x[Lstm::FORGET_BIAS].dims()[0].fixed().unwrap_or(0));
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
        Self { scratch, ..needs }
    }

    pub fn all_scratch(&self) -> u64 {
        self.scratch.iter().sum::<u64>() + self.optimized_scratch
    }
}
