//! The width of each node, and the quantization parameters of each value.

use std::collections::BTreeSet;

use super::groups::Groups;
use crate::backends::Site;
use crate::backends::integer::Way;
use crate::ir::interpret::address;
use crate::ir::operators::*;
use crate::ir::{Bits, DType, EntryPoint, Graph, Node, QuantParams, Range, Role, Value};
use crate::options::IoType;
use crate::quantize::analysis::Analysis;
use crate::quantize::analysis::Side;
use crate::quantize::analysis::equalize::Equalization;
use crate::quantize::analysis::layers::weight_slots;
use crate::quantize::analysis::relations::{Fixed, Handling};
use crate::quantize::analysis::values::{Id, activations, is_real, reals};
use crate::quantize::calibration::measure::Measurements;
use crate::quantize::calibration::ranges::{Reach, ranges};
use crate::support::diagnostic::Result;

/// A kernel's result may be at most this much finer than its operands or their products. XNNPACK
/// fails on more, and other kernels overflow.
const MAX_GAIN: f32 = 100.0;

/// A smaller product is fast on any kernel.
const MANY_PRODUCTS: i64 = 1 << 16;

/// What is tried and compared.
#[derive(Clone, Default, PartialEq)]
pub struct Choices {
    pub reach: Reach,
    /// Whether weights get GPTQ-style rounding and bias correction, by what the samples show.
    pub uses_gptq: bool,
    /// The strength of equalization.
    pub equalizes: Option<f32>,
    /// The groups that are promoted to int16 in an int8 model.
    pub promoted: BTreeSet<Id>,
    /// The matrices whose scale is per-tensor.
    pub per_tensor: BTreeSet<usize>,
    /// The matrices that get 4 bits, if their layers take those.
    pub int4: BTreeSet<usize>,
}

/// In what a value can be had, or is wanted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Width {
    Integer(Bits),
    /// Whatever suits the other side, as for a constant or a float32 input or output.
    Any,
    Float,
}

const WIDE: Width = Width::Integer(Bits::Sixteen);

pub struct Assignment<'a> {
    pub analysis: &'a Analysis<'a>,
    pub found: &'a Measurements,
    pub groups: &'a Groups,
    pub choices: &'a Choices,
    pub equalization: Equalization,
    /// The matrices that have 4 bits.
    pub int4: BTreeSet<usize>,
    /// For each group that has a range.
    quants: Vec<Option<[QuantParams; 2]>>,
    /// For each group, the bits in which it is moved, unless that is in float32.
    moved: Vec<Option<Bits>>,
}

impl<'a> Assignment<'a> {
    pub fn new(
        analysis: &'a Analysis,
        found: &'a Measurements,
        groups: &'a Groups,
        choices: &'a Choices,
    ) -> Result<Self> {
        let equalization = choices.equalizes.map(|strength| {
            Equalization::new(&analysis.chains, &analysis.layers, &found.channels, strength)
        });
        let equalization = equalization.unwrap_or_default();
        let mut spans: Vec<Option<[Range; 2]>> = vec![None; analysis.values.count];
        for (class, own) in
            ranges(analysis, found, &equalization, choices.reach).into_iter().enumerate()
        {
            let span = &mut spans[groups.group_of[class]];
            *span =
                span.iter().copied().chain(own).reduce(|a, b| [0, 1].map(|at| a[at].hull(b[at])));
        }
        for group in centred_groups(analysis, groups) {
            if let Some([narrow, _]) = &mut spans[group] {
                *narrow = Range::new(-narrow.magnitude() * 128.0 / 127.0, narrow.magnitude());
            }
        }
        let quants = spans
            .iter()
            .zip(&groups.fixed)
            .map(|(span, fixed)| Some(quants_of((*span)?, *fixed)))
            .collect();
        let (int4, moved) = Default::default();
        let mut assignment =
            Self { analysis, found, groups, choices, equalization, int4, quants, moved };
        assignment.int4 = assignment.int4_matrices();
        assignment.moved = assignment.moved_bits();
        // A scale that grows may be one that an earlier node reads.
        for _ in 0..2 {
            assignment.coarsen_results()?;
        }
        Ok(assignment)
    }

    pub fn group(&self, graph: &Graph, value: Value) -> Id {
        self.groups.group_of[self.analysis.values.id(graph, value)]
    }

    pub fn quant(&self, id: Id, bits: Bits) -> Option<QuantParams> {
        Some(self.quants[self.groups.group_of[id]]?[bits as usize])
    }

    pub fn moved(&self, id: Id) -> Option<Bits> {
        self.moved[self.groups.group_of[id]]
    }

    /// How a node that [`Handling::Computes`] runs.
    pub fn way(&self, graph: &Graph, node: &Node) -> (Bits, Way) {
        let mut tensors = activations(graph, &node.inputs).chain(activations(graph, &node.outputs));
        let is_promoted = |group: Id| {
            let is_trained_wide = matches!(self.groups.fixed[group], Some(Fixed::Trained(quant)) if quant.bits() == Bits::Sixteen);
            is_trained_wide || self.choices.promoted.contains(&group)
        };
        let is_wide = self.analysis.steps.contains(&node.origin)
            || tensors.any(|x| is_promoted(self.group(graph, x)));
        let wanted = match node.op.get() {
            Some(Quantize(quant)) => quant.bits(),
            None if is_wide => Bits::Sixteen,
            None => self.analysis.bits,
        };
        self.analysis
            .options
            .target
            .integers()
            .way(&Site::of(graph, node), wanted)
            .expect("it has a way, or it would be an island")
    }

    /// Those of the chosen ones that every reader takes in 4 bits.
    fn int4_matrices(&self) -> BTreeSet<usize> {
        let (analysis, mut int4) = (self.analysis, self.choices.int4.clone());
        let takes_int4 = analysis.options.target.integers().takes_int4;
        let nodes = analysis.values.nodes.iter().zip(&analysis.relations.handlings);
        for (&(graph, node), _) in nodes.filter(|(_, handling)| **handling == Handling::Computes) {
            if !int4.is_empty() && !takes_int4(&Site::of(graph, node), self.way(graph, node).0) {
                for (slot, _) in weight_slots(node) {
                    int4.remove(&analysis.layers.number(
                        &analysis.values,
                        graph,
                        node.inputs[slot],
                    ));
                }
            }
        }
        int4
    }

    /// Values are moved in the narrower of what their sources give and what their readers want.
    fn moved_bits(&self) -> Vec<Option<Bits>> {
        let (analysis, count) = (self.analysis, self.analysis.values.count);
        let (mut has, mut wants) = (vec![None; count], vec![None; count]);
        let raise = |widths: &mut [Option<Width>], group: Id, width: Width| {
            widths[group] = widths[group].max(Some(width))
        };
        for (&(graph, node), &handling) in
            analysis.values.nodes.iter().zip(&analysis.relations.handlings)
        {
            let is_table =
                (node.op.is::<Gather>() || node.op == GatherNd) && handling == Handling::Joins;
            let width = match handling {
                Handling::Island => Width::Float,
                Handling::Computes => Width::Integer(self.way(graph, node).0),
                _ if is_table => Width::Integer(analysis.bits),
                _ => continue,
            };
            activations(graph, &node.inputs)
                .for_each(|x| raise(&mut wants, self.group(graph, x), width));
            reals(graph, &node.outputs).for_each(|y| raise(&mut has, self.group(graph, y), width));
            for slot in (0..node.inputs.len()).filter(|&slot| node.op.role(slot) == Role::State) {
                let is_cell = handling == Handling::Computes && slot == Lstm::CELL_STATE;
                for widths in [&mut has, &mut wants] {
                    raise(
                        widths,
                        self.group(graph, node.inputs[slot]),
                        if is_cell { Width::Integer(Bits::Sixteen) } else { width },
                    );
                }
            }
        }
        let mut inner = [has.clone(), wants.clone()];
        for entry @ EntryPoint { graph, .. } in &analysis.program.entries {
            let sides = [
                (Side::Input, &graph.inputs, &mut has),
                (Side::Output, &graph.outputs, &mut wants),
            ];
            for (side, values, widths) in sides {
                for (slot, &x) in values.iter().enumerate().filter(|(_, x)| is_real(graph, **x)) {
                    let bits = io_bits(analysis.io_type(entry, side, slot).0);
                    raise(widths, self.group(graph, x), bits.map_or(Width::Any, Width::Integer));
                }
            }
        }
        self.choices
            .promoted
            .iter()
            .for_each(|&group| raise(&mut has, group, Width::Integer(Bits::Sixteen)));
        for &group in &self.groups.floats {
            (has[group], wants[group]) = (Some(Width::Float), Some(Width::Float));
        }
        let links = Vec::from_iter(
            analysis
                .relations
                .links
                .iter()
                .map(|link| [link.from, link.to].map(|class| self.groups.group_of[class])),
        );
        // The second round takes a loop's next values to its first step.
        for _ in 0..2 {
            for [has, wants] in [[&mut has, &mut wants], inner.each_mut()] {
                links.iter().for_each(|&[from, to]| has[to] = has[to].max(has[from]));
                links.iter().rev().for_each(|&[from, to]| wants[from] = wants[from].max(wants[to]));
            }
        }
        let inner = inner[0].iter().copied().zip(inner[1].iter().copied());
        let bits = |((has, wants), inner): ((Option<Width>, Option<Width>), _)| {
            let (has, wants) = (has.unwrap_or(Width::Any), wants.unwrap_or(Width::Any));
            match (has.min(wants), has.max(wants)) {
                (Width::Integer(bits), _) => Some(bits),
                (_, Width::Float) => None,
                // A state that is given and returned in float32 is still computed with in between.
                _ if inner == (Some(WIDE), Some(WIDE)) => Some(Bits::Sixteen),
                _ => Some(analysis.bits),
            }
        };
        has.into_iter().zip(wants).zip(inner).map(bits).collect()
    }

    fn coarsen_results(&mut self) -> Result<()> {
        let analysis = self.analysis;
        for &(graph, node) in analysis
            .values
            .nodes
            .iter()
            .filter(|(_, node)| analysis.handling_of[&address(*node)] == Handling::Computes)
        {
            let Some(group) = reals(graph, &node.outputs).next().map(|y| self.group(graph, y))
            else {
                continue;
            };
            let (bits, Way::Kernel) = self.way(graph, node) else { continue };
            let mut scales = Vec::new();
            for (slot, &x) in node
                .inputs
                .iter()
                .enumerate()
                .filter(|&(slot, &x)| x != Value::ABSENT && node.op.role(slot) == Role::Data)
            {
                let quant = match graph.fact(node.inputs[slot]).tensor() {
                    Some(tensor) => Some(QuantParams::covering(
                        Range::of(&tensor.splat_element().unwrap_or(tensor).f32s()?),
                        bits,
                    )),
                    None => self.quant(analysis.values.id(graph, x), bits),
                };
                scales.extend(quant.map(|quant| quant.scale));
            }
            let (largest, product) =
                (scales.iter().copied().fold(0.0, f32::max), scales.iter().product::<f32>());
            let weights = weight_slots(node).next().map(|(slot, _)| {
                &analysis.layers.matrices
                    [analysis.layers.number(&analysis.values, graph, node.inputs[slot])]
            });
            let least = match weights {
                _ if node.op.is::<Lstm>() || node.op.is::<Quantize>() || scales.is_empty() => {
                    continue;
                }
                Some(matrix) => largest * matrix.largest / 127.0 / MAX_GAIN,
                None if matches!(node.op.get(), Some(Pairwise(Binary::Mul, _)))
                    || node.op.is::<BatchMatMul>() =>
                {
                    if bits == Bits::Eight {
                        product / MAX_GAIN
                    } else {
                        product
                    }
                }
                None if node.op == Binary::SquaredDifference.plain() => {
                    largest * largest / MAX_GAIN
                }
                None if matches!(node.op.get(), Some(Unary::Rsqrt | Unary::Exp | Unary::Log)) => {
                    continue;
                }
                None => largest / MAX_GAIN,
            };
            if let (Some(quants), None) = (&mut self.quants[group], self.groups.fixed[group]) {
                quants[bits as usize].scale = quants[bits as usize].scale.max(least);
            }
        }
        Ok(())
    }
}

/// The groups that get a zero point of 0, since the runtime multiplies far faster by such a tensor.
fn centred_groups(analysis: &Analysis, groups: &Groups) -> Vec<Id> {
    let is_faster =
        analysis.options.target.integers().centres_factors && analysis.options.optimizes();
    let products = analysis.values.nodes.iter().filter(|(graph, node)| {
        let is_dynamic = || !Site::of(graph, node).has_fixed_shapes();
        is_faster
            && node.op.is::<BatchMatMul>()
            && (graph.work(node).multiply_adds >= MANY_PRODUCTS || is_dynamic())
    });
    let factors = products.flat_map(|&(graph, node)| {
        activations(graph, &node.inputs[1..]).map(move |x| analysis.values.id(graph, x))
    });
    factors.map(|id| groups.group_of[id]).collect()
}

pub fn io_bits(kind: IoType) -> Option<Bits> {
    match kind {
        IoType::Float32 => None,
        IoType::Int8 | IoType::Uint8 => Some(Bits::Eight),
        IoType::Int16 => Some(Bits::Sixteen),
    }
}

fn quants_of(ranges: [Range; 2], fixed: Option<Fixed>) -> [QuantParams; 2] {
    let mut quants = Bits::BOTH.map(|bits| QuantParams::covering(ranges[bits as usize], bits));
    match fixed {
        Some(Fixed::Result(own)) => {
            own.into_iter().for_each(|quant| quants[quant.bits() as usize] = quant)
        }
        Some(Fixed::Trained(quant)) => {
            quants = Bits::BOTH.map(|bits| {
                if bits == quant.bits() {
                    quant
                } else {
                    QuantParams::covering(quant.range(), bits)
                }
            })
        }
        // The kernel's tanh takes up to 6 whole bits. With fewer than 3, CMSIS-NN of 2023 spoils the state.
        Some(Fixed::Cell) => {
            quants[1] = QuantParams::new(
                DType::I16,
                (ranges[1].magnitude().log2().ceil().clamp(3.0, 6.0) - 15.0).exp2(),
                0,
            )
        }
        None => {}
    }
    quants
}
