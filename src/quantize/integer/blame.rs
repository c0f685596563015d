//! How much each layer loses.

use std::collections::{BTreeSet, HashMap};

use indexmap::IndexMap;

use super::emit::Roundings;
use super::layers::weight_slots;
use super::plan::Plan;
use super::relations::Part;
use super::rounding::{Method, round};
use super::trials::Reference;
use super::values::{Id, activations};
use crate::ir::interpret::{Interpreter, Watcher, address};
use crate::ir::{Bits, DType, Graph, Node, QuantParams, Tensor, Value};
use crate::support::diagnostic::{Origin, Result};

/// What one source node, or one input, rounds.
#[derive(Default)]
pub struct Suspect {
    /// Its results, with their quantizations.
    values: HashMap<Id, QuantParams>,
    /// The addresses of its layers, and their matrices.
    layers: BTreeSet<usize>,
    matrices: BTreeSet<usize>,
}

impl Suspect {
    /// The groups of its results that have 8 bits.
    pub fn narrow_groups(&self, plan: &Plan) -> BTreeSet<Id> {
        self.values
            .iter()
            .filter(|(_, quant)| quant.bits() == Bits::Eight)
            .map(|(&id, _)| plan.groups.group_of[id])
            .collect()
    }

    /// The power of what it rounds away, over that of its own result.
    pub fn local_loss(&self, plan: &Plan, roundings: &mut Roundings) -> Result<f64> {
        let of_values = self
            .values
            .iter()
            .filter_map(|(id, &quant)| Some(plan.found.observed.get(id)?.noise_ratio(quant)));
        let of_weights = self
            .matrices
            .iter()
            .map(|&number| Ok(roundings.get(plan, number)?.noise_ratio))
            .collect::<Result<Vec<_>>>()?;
        Ok(of_values.fold(0.0, f64::max) + of_weights.into_iter().fold(0.0, f64::max))
    }
}

pub fn suspects<'a>(plan: &Plan<'a>) -> IndexMap<&'a Origin, Suspect> {
    let (model, mut suspects) = (plan.model, IndexMap::<_, Suspect>::new());
    let mut add = |graph: &Graph, value: Value, bits: Option<Bits>| {
        let id = model.values.id(graph, value);
        let quant = bits.or(plan.moved(id)).and_then(|bits| plan.quant(id, bits));
        quant.into_iter().for_each(|quant| {
            _ = suspects.entry(model.values.origin(id)).or_default().values.insert(id, quant)
        });
    };
    for graph in model.program.entries.iter().map(|entry| &entry.graph) {
        activations(graph, &graph.inputs).for_each(|x| add(graph, x, None));
    }
    let nodes = || model.values.nodes.iter().zip(&model.relations.parts);
    for (&(graph, node), part) in
        nodes().filter(|(_, part)| matches!(part, Part::Computes | Part::Joins | Part::Island))
    {
        let own = (*part == Part::Computes).then(|| plan.way(graph, node).0);
        for y in activations(graph, &node.outputs) {
            add(
                graph,
                y,
                own.map(|own| own.min(plan.moved(model.values.id(graph, y)).unwrap_or(own))),
            );
        }
    }
    for (&(graph, node), _) in nodes().filter(|(_, part)| **part == Part::Computes) {
        for (slot, _) in weight_slots(node) {
            let suspect = suspects.entry(&node.origin).or_default();
            suspect.layers.insert(address(node));
            suspect.matrices.insert(model.layers.number(&model.values, graph, node.inputs[slot]));
        }
    }
    suspects
}

/// Makes the float program round what one suspect does.
struct Probe<'a> {
    plan: &'a Plan<'a>,
    suspect: Option<&'a Suspect>,
    /// The suspect's rounded weights, if those count, by matrix.
    weights: HashMap<usize, Tensor>,
    layers: Interpreter<'a>,
}

/// For each suspect, the loss at the outputs on `rows` of the trials if it alone were quantized.
/// Each is measured when it is asked for.
pub fn losses<'a>(
    plan: &'a Plan,
    suspects: impl Iterator<Item = &'a Suspect>,
    with_weights: bool,
    rows: usize,
) -> impl Iterator<Item = Result<f64>> {
    let mut interpreter = Interpreter::watched(Probe {
        plan,
        suspect: None,
        weights: HashMap::new(),
        layers: Interpreter::fast(),
    });
    let loss = move |suspect: &'a Suspect| {
        let rounded = |&number: &usize| {
            let method = Method { is_trained: plan.model.is_trained, ..Method::default() };
            Ok(round(&plan.model.layers.matrices[number], method)?
                .fact
                .tensor()
                .cloned()
                .map(|tensor| (number, tensor)))
        };
        let weights = suspect
            .matrices
            .iter()
            .filter(|_| with_weights)
            .filter_map(|number| rounded(number).transpose());
        (interpreter.watcher.suspect, interpreter.watcher.weights) =
            (Some(suspect), weights.collect::<Result<_>>()?);
        Ok(plan
            .found
            .trials
            .score(plan.model.program, &mut interpreter, rows, Reference::Prepared)?
            .loss())
    };
    suspects.map(loss)
}

impl Probe<'_> {
    fn round(&self, graph: &Graph, value: Value, tensor: &mut Tensor) -> Result<()> {
        let id = self.plan.model.values.id(graph, value);
        let Some(quant) = self.suspect.and_then(|suspect| suspect.values.get(&id)) else {
            return Ok(());
        };
        let factors =
            self.plan.equalization.values.get(&id).map_or(&[1.0][..], |(factors, _)| factors);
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
        let model = self.plan.model;
        if !self.weights.is_empty()
            && self.suspect.is_some_and(|suspect| suspect.layers.contains(&address(node)))
        {
            let mut operands = operands.to_vec();
            for (slot, _) in weight_slots(node) {
                operands[slot] = self
                    .weights
                    .get(&model.layers.number(&model.values, graph, node.inputs[slot]))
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
