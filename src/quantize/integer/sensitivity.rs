//! Sensitivity analysis: how much the outputs lose if one layer alone is quantized.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;

use super::assignment::Assignment;
use super::rounding::{Method, round};
use super::roundings::Roundings;
use crate::ir::interpret::{Interpreter, Watcher, address};
use crate::ir::{Bits, DType, Graph, Node, QuantParams, Tensor, Value};
use crate::quantize::analysis::layers::weight_slots;
use crate::quantize::analysis::relations::Handling;
use crate::quantize::analysis::values::{Id, activations};
use crate::quantize::calibration::trials::Reference;
use crate::support::diagnostic::{Origin, Result};

/// What one source node, or one input, rounds.
#[derive(Default)]
pub struct NoiseSource {
    /// Its results, with their quantization parameters.
    values: HashMap<Id, QuantParams>,
    /// The addresses of its layers, and their matrices.
    layers: BTreeSet<usize>,
    matrices: BTreeSet<usize>,
}

impl NoiseSource {
    /// The groups of its results that have 8 bits.
    pub fn narrow_groups(&self, assignment: &Assignment) -> BTreeSet<Id> {
        self.values
            .iter()
            .filter(|(_, quant)| quant.bits() == Bits::Eight)
            .map(|(&id, _)| assignment.groups.group_of[id])
            .collect()
    }

    /// The power of what it rounds away, over that of its own result.
    pub fn local_loss(&self, assignment: &Assignment, roundings: &mut Roundings) -> Result<f64> {
        let of_values = self.values.iter().filter_map(|(id, &quant)| {
            Some(assignment.found.histograms.get(id)?.noise_ratio(quant))
        });
        let of_weights = self
            .matrices
            .iter()
            .map(|&number| Ok(roundings.get(assignment, number)?.noise_ratio))
            .collect::<Result<Vec<_>>>()?;
        Ok(of_values.fold(0.0, f64::max) + of_weights.into_iter().fold(0.0, f64::max))
    }
}

pub fn noise_sources<'a>(assignment: &Assignment<'a>) -> IndexMap<&'a Origin, NoiseSource> {
    let (analysis, mut sources) = (assignment.analysis, IndexMap::<_, NoiseSource>::new());
    let mut add = |graph: &Graph, value: Value, bits: Option<Bits>| {
        let id = analysis.values.id(graph, value);
        let quant = bits.or(assignment.moved(id)).and_then(|bits| assignment.quant(id, bits));
        quant.into_iter().for_each(|quant| {
            _ = sources.entry(analysis.values.origin(id)).or_default().values.insert(id, quant)
        });
    };
    for graph in analysis.program.entries.iter().map(|entry| &entry.graph) {
        activations(graph, &graph.inputs).for_each(|x| add(graph, x, None));
    }
    let nodes = || analysis.values.nodes.iter().zip(&analysis.relations.handlings);
    for (&(graph, node), handling) in nodes().filter(|(_, handling)| {
        matches!(handling, Handling::Computes | Handling::Joins | Handling::Island)
    }) {
        let own = (*handling == Handling::Computes).then(|| assignment.way(graph, node).0);
        for y in activations(graph, &node.outputs) {
            add(
                graph,
                y,
                own.map(|own| {
                    own.min(assignment.moved(analysis.values.id(graph, y)).unwrap_or(own))
                }),
            );
        }
    }
    for (&(graph, node), _) in nodes().filter(|(_, handling)| **handling == Handling::Computes) {
        for (slot, _) in weight_slots(node) {
            let source = sources.entry(&node.origin).or_default();
            source.layers.insert(address(node));
            source.matrices.insert(analysis.layers.number(
                &analysis.values,
                graph,
                node.inputs[slot],
            ));
        }
    }
    sources
}

/// Makes the float program round what one source of noise does.
struct Probe<'a> {
    assignment: &'a Assignment<'a>,
    source: Option<&'a NoiseSource>,
    /// The source's rounded weights, if those count, by matrix.
    weights: HashMap<usize, Tensor>,
    layers: Interpreter<'a>,
}

/// For each source, the loss at the outputs on `rows` of the trials if it alone were quantized.
/// Each is measured when it is asked for.
pub fn losses<'a>(
    assignment: &'a Assignment,
    sources: impl Iterator<Item = &'a NoiseSource>,
    with_weights: bool,
    rows: usize,
) -> impl Iterator<Item = Result<f64>> {
    let mut interpreter = Interpreter::watched(Probe {
        assignment,
        source: None,
        weights: HashMap::new(),
        layers: Interpreter::fast(),
    });
    let loss = move |source: &'a NoiseSource| {
        let rounded = |&number: &usize| {
            let method = Method { is_trained: assignment.analysis.is_trained, ..Method::default() };
            Ok(round(&assignment.analysis.layers.matrices[number], method)?
                .fact
                .tensor()
                .cloned()
                .map(|tensor| (number, tensor)))
        };
        let weights = source
            .matrices
            .iter()
            .filter(|_| with_weights)
            .filter_map(|number| rounded(number).transpose());
        (interpreter.watcher.source, interpreter.watcher.weights) =
            (Some(source), weights.collect::<Result<_>>()?);
        Ok(assignment
            .found
            .trials
            .score(assignment.analysis.program, &mut interpreter, rows, Reference::Prepared)?
            .loss())
    };
    sources.map(loss)
}

impl Probe<'_> {
    fn round(&self, graph: &Graph, value: Value, tensor: &mut Tensor) -> Result<()> {
        let id = self.assignment.analysis.values.id(graph, value);
        let Some(quant) = self.source.and_then(|source| source.values.get(&id)) else {
            return Ok(());
        };
        let factors =
            self.assignment.equalization.values.get(&id).map_or(&[1.0][..], |(factors, _)| factors);
        let mut elements = Vec::from_iter(
            tensor.f32s()?.iter().zip(factors.iter().cycle()).map(|(x, factor)| x * factor),
        );
        quant.snap(&mut elements);
        elements.iter_mut().zip(factors.iter().cycle()).for_each(|(x, factor)| *x /= factor);
        *tensor = Tensor::from_f32s(DType::F32, tensor.shape(), elements)?;
        Ok(())
    }
}

impl Watcher for Probe<'_> {
    fn input(&mut self, graph: &Graph, value: Value, tensor: &mut Tensor) -> Result<()> {
        self.round(graph, value, tensor)
    }

    fn node(
        &mut self,
        graph: &Graph,
        node: &Node,
        operands: &[Option<Tensor>],
        results: &mut [Tensor],
    ) -> Result<()> {
        let analysis = self.assignment.analysis;
        if !self.weights.is_empty()
            && self.source.is_some_and(|source| source.layers.contains(&address(node)))
        {
            let mut operands = operands.to_vec();
            for (slot, _) in weight_slots(node) {
                operands[slot] = self
                    .weights
                    .get(&analysis.layers.number(&analysis.values, graph, node.inputs[slot]))
                    .cloned();
            }
            results
                .iter_mut()
                .zip(node.op.eval(operands, &mut self.layers)?)
                .for_each(|(old, new)| *old = new);
        }
        node.outputs
            .iter()
            .zip(results)
            .try_for_each(|(&value, tensor)| self.round(graph, value, tensor))
    }
}
