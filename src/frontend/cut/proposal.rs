//! Finds a cut that leaves out the refused nodes and no layer with weights.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::advice::Proposal;
use super::features::feature;
use super::flat::{Flat, Inlined};
use super::only_signature;
use crate::ir::source::{Edge, Module, Name};
use crate::ir::{DType, Tensor};
use crate::support::diagnostic::Origin;

/// A float constant with more elements counts as weights.
const MAX_PLAIN: i64 = 16;

/// The cost of a string or a list as an input, which outweighs any number of plain tensors.
const UNUSABLE: i64 = 1 << 20;

/// The module must declare every node's results. Only a conversion shows that the cut is enough.
pub fn propose(module: &Module, refused: &HashSet<&Origin>) -> Option<Proposal> {
    let at_fault = module.with_callers(refused.iter().map(|origin| origin.function()).collect());
    let only = only_signature(module);
    let signature =
        only.or_else(|| module.signatures.iter().find(|s| at_fault.contains(&*s.function)))?;
    let flat = Flat::new(module, signature).ok()?;
    let is_refused = |node: &Inlined| {
        refused.contains(&node.source.origin(node.function))
            || node.source.attrs.functions().any(|name: &Name| at_fault.contains(&**name))
    };
    let parts = Parts::new(&flat);
    let (behind_layer, before_layer) = (parts.behind(&parts.layers), parts.before(&parts.layers));
    let refused = parts.those(|node| parts.flows[node] && is_refused(&flat.nodes[node]));
    let count = |nodes: Vec<bool>| {
        parts.those(|n| nodes[n] && parts.works(n)).into_iter().filter(|&is| is).count()
    };
    // Without layers to go by, the end with less work in it goes.
    let prefers_front = count(parts.before(&refused)) <= count(parts.behind(&refused));
    let is_front = |node: usize| !behind_layer[node] && (before_layer[node] || prefers_front);
    let front = parts.before(&parts.those(|node| refused[node] && is_front(node)));
    let tail = parts.behind(&parts.those(|node| refused[node] && !is_front(node)));
    let stays = |node: usize| !front[node] && !tail[node];
    let mut all = 0..flat.nodes.len();
    if all.clone().any(|n| parts.layers[n] && !stays(n)) || !all.any(|n| parts.works(n) && stays(n))
    {
        return None;
    }
    let inputs = front.contains(&true).then(|| parts.inputs(front, &behind_layer, &tail));
    let outputs = tail.contains(&true).then(|| parts.outputs(&tail));
    (inputs.is_some() || outputs.is_some()).then(|| Proposal {
        signatures: Vec::from_iter(only.is_none().then(|| signature.key.clone())),
        inputs: inputs.iter().flatten().map(|&edge| flat.name(edge)).collect(),
        features: inputs.iter().flatten().map(|&edge| feature(&flat, edge)).collect(),
        outputs: outputs.unwrap_or_default(),
    })
}

/// Sets of nodes are a flag for each node.
struct Parts<'a> {
    flat: &'a Flat<'a>,
    /// The nodes that depend on an input, and that an output depends on.
    flows: Vec<bool>,
    /// Those among them that take weights.
    layers: Vec<bool>,
}

fn producer(edge: &Edge) -> Option<usize> {
    if let Edge::Result { node, .. } = *edge { Some(node) } else { None }
}

impl<'a> Parts<'a> {
    fn new(flat: &'a Flat<'a>) -> Self {
        let mut parts = Self { flat, flows: vec![true; flat.nodes.len()], layers: Vec::new() };
        let fed = parts.those(|n| flat.nodes[n].inputs.iter().any(|edge| producer(edge).is_none()));
        let returned = HashSet::<usize>::from_iter(flat.returns.iter().filter_map(producer));
        let (fed, needed) =
            (parts.behind(&fed), parts.before(&parts.those(|node| returned.contains(&node))));
        let weights = parts.behind(&parts.those(|node| {
            let source = flat.nodes[node].source;
            let is_large = |x: &Tensor| x.dtype().is_float() && x.len() > MAX_PLAIN;
            &*source.op == "VarHandleOp" || source.attrs.get("value").is_ok_and(is_large)
        }));
        parts.flows = parts.those(|node| fed[node] && needed[node]);
        parts.layers = parts
            .those(|node| parts.flows[node] && parts.operands(node).any(|x| weights[x] && !fed[x]));
        parts
    }

    fn those(&self, test: impl Fn(usize) -> bool) -> Vec<bool> {
        (0..self.flat.nodes.len()).map(test).collect()
    }

    fn operands(&self, node: usize) -> impl Iterator<Item = usize> {
        self.flat.nodes[node].inputs.iter().filter_map(producer)
    }

    fn works(&self, node: usize) -> bool {
        self.flows[node] && !self.flat.nodes[node].source.op.starts_with("Identity")
    }

    fn is_flowing(&self, edge: &Edge) -> bool {
        producer(edge).is_none_or(|node| self.flows[node])
    }

    /// These nodes, and all that depend on them.
    fn behind(&self, nodes: &[bool]) -> Vec<bool> {
        let mut found = nodes.to_vec();
        for node in (0..found.len()).filter(|&node| self.flows[node]) {
            found[node] |= self.operands(node).any(|operand| found[operand]);
        }
        found
    }

    /// These nodes, and all that they depend on.
    fn before(&self, nodes: &[bool]) -> Vec<bool> {
        let mut found = nodes.to_vec();
        for node in (0..found.len()).rev() {
            if found[node] {
                self.operands(node).for_each(|operand| found[operand] = self.flows[operand]);
            }
        }
        found
    }

    /// The results that the rest of the model takes from `front`, once that has grown.
    fn inputs(&self, mut front: Vec<bool>, behind_layer: &[bool], tail: &[bool]) -> Vec<Edge> {
        let flat = self.flat;
        let staying = (0..front.len()).filter(|&n| self.flows[n] && !front[n] && !tail[n]);
        let staying = Vec::from_iter(staying);
        self.growth(&front, &staying, behind_layer).into_iter().for_each(|node| front[node] = true);
        let taken =
            staying.iter().filter(|&&node| !front[node]).flat_map(|&n| &flat.nodes[n].inputs);
        // The model's own inputs are listed too, because a GraphDef keeps only those that are named.
        let is_input = |edge: &&Edge| producer(edge).is_none_or(|node| front[node]);
        let tensors = IndexSet::<&Edge>::from_iter(taken.chain(&flat.returns).filter(is_input));
        tensors.into_iter().copied().collect()
    }

    /// The bookkeeping that follows `front`, as far as cutting it off too leaves the app fewer and
    /// plainer tensors to supply.
    fn growth(&self, front: &[bool], staying: &[usize], behind_layer: &[bool]) -> Vec<usize> {
        let flat = self.flat;
        let mut readers = HashMap::<Edge, usize>::new();
        let mut results = vec![HashSet::new(); front.len()];
        for edge in staying.iter().flat_map(|&node| &flat.nodes[node].inputs).chain(&flat.returns) {
            *readers.entry(*edge).or_default() += 1;
            producer(edge).into_iter().for_each(|node| _ = results[node].insert(*edge));
        }
        // The cost of the inputs, less that of those which `front` itself would give.
        let (mut total, mut best) = (0, (0, 0));
        let (mut added, mut grown) = (Vec::new(), front.to_vec());
        for node in staying.iter().copied().filter(|&node| !behind_layer[node]) {
            let inputs = flat.nodes[node].inputs.iter().copied();
            let inputs = Vec::from_iter(inputs.filter(|edge| self.is_flowing(edge)));
            let is_ready = inputs.iter().all(|edge| producer(edge).is_some_and(|x| grown[x]));
            if !is_ready || !self.is_bookkeeping(&inputs, &results[node]) {
                continue;
            }
            for edge in inputs {
                let count = readers.entry(edge).or_default();
                *count -= 1;
                total -= if *count == 0 { self.cost(edge) } else { 0 };
            }
            total += results[node].iter().map(|&edge| self.cost(edge)).sum::<i64>();
            grown[node] = true;
            added.push(node);
            best = best.min((total, added.len()));
        }
        added.truncate(best.1);
        added
    }

    /// Arithmetic stays in the model, unless it makes a ragged tensor's parts dense.
    fn is_bookkeeping(&self, inputs: &[Edge], results: &HashSet<Edge>) -> bool {
        let is_real = |edge: &Edge| self.flat.fact(*edge).dtype.is_float();
        let is_forced = inputs.iter().any(|&edge| self.cost(edge) > UNUSABLE);
        let joins = inputs.len() > 1 && !inputs.iter().any(is_real);
        let computes = !joins && results.iter().any(is_real);
        let takes_feature = inputs.iter().any(|&edge| feature(self.flat, edge).is_some());
        is_forced || !(computes || takes_feature)
    }

    /// How hard it is for an app to supply this tensor.
    fn cost(&self, edge: Edge) -> i64 {
        let fact = self.flat.fact(edge);
        let dynamic =
            fact.shape.as_ref().map_or(8, |s| s.iter().filter(|d| d.fixed().is_none()).count());
        let is_plain = fact.dtype.is_data() && fact.dtype != DType::String;
        1 + dynamic as i64 + if is_plain { 0 } else { UNUSABLE }
    }

    /// The outputs that `tail` leaves, and what it takes from the rest of the model.
    fn outputs(&self, tail: &[bool]) -> Vec<String> {
        let flat = self.flat;
        let own = flat.signature.outputs.iter().zip(&flat.returns);
        let own = own.filter(|(_, edge)| producer(edge).is_none_or(|node| !tail[node]));
        let taken =
            flat.nodes.iter().zip(tail).filter(|(_, is)| **is).flat_map(|(node, _)| &node.inputs);
        let taken = taken.filter(|edge| producer(edge).is_some_and(|x| self.flows[x] && !tail[x]));
        let names = own.map(|(name, _)| name.clone()).chain(taken.map(|&edge| flat.name(edge)));
        IndexSet::<String>::from_iter(names).into_iter().collect()
    }
}
