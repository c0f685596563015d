//! A float program, with all that is known of it before any sample runs.

use std::collections::{HashMap, HashSet};

use super::equalize::{Chain, chains};
use super::kept::Kept;
use super::layers::Layers;
use super::parts::Parts;
use super::relations::{Part, Relations};
use super::values::{Id, Values};
use crate::ir::interpret::address;
use crate::ir::operators::Quantize;
use crate::ir::{Bits, Graph, Program, Value};
use crate::options::Options;
use crate::support::diagnostic::{Origin, Result};

pub struct Model<'a> {
    pub program: &'a Program,
    pub options: &'a Options,
    pub bits: Bits,
    pub kept: &'a Kept,
    /// The nodes of recurrent cells that were not fused.
    pub steps: &'a HashSet<Origin>,
    pub values: Values<'a>,
    pub relations: Relations,
    /// By the address of each node.
    pub roles: HashMap<usize, Part>,
    pub parts: Parts,
    /// For the state of each recurrent kernel, its bits unless it is float.
    pub states: HashMap<Id, Option<Bits>>,
    pub layers: Layers,
    pub chains: Vec<Chain>,
    /// Whether it has ranges from quantization-aware training.
    pub is_trained: bool,
}

impl<'a> Model<'a> {
    pub fn new(
        program: &'a Program,
        options: &'a Options,
        bits: Bits,
        kept: &'a Kept,
        steps: &'a HashSet<Origin>,
    ) -> Result<Self> {
        let values = Values::of(program);
        let relations = Relations::of(program, &values, kept, options.target)?;
        let parts = Parts::of(program, &values, &relations);
        let roles = values
            .nodes
            .iter()
            .map(|&(_, node)| address(node))
            .zip(relations.parts.iter().copied())
            .collect();
        let mut states = HashMap::new();
        for (&(graph, node), &part) in values.nodes.iter().zip(&relations.parts) {
            for (state, bits) in node.states().zip(Bits::BOTH) {
                states.insert(values.id(graph, state), (part == Part::Computes).then_some(bits));
            }
        }
        let layers = Layers::of(&values, &relations)?;
        let is_trained = values.nodes.iter().any(|(_, node)| node.op.is::<Quantize>());
        let chains = if is_trained { Vec::new() } else { chains(&values, &relations, &layers) };
        Ok(Self {
            program,
            options,
            bits,
            kept,
            steps,
            values,
            relations,
            roles,
            parts,
            states,
            layers,
            chains,
            is_trained,
        })
    }

    /// The key of its signature, the name and the class of each output.
    pub fn outputs(&self) -> impl Iterator<Item = (&'a str, &'a str, Id)> {
        self.program.entries.iter().flat_map(move |entry| {
            let outputs = entry.outputs.iter().zip(&entry.graph.outputs);
            outputs.map(move |(name, &y)| (&*entry.key, &**name, self.class(&entry.graph, y)))
        })
    }

    pub fn class(&self, graph: &Graph, value: Value) -> Id {
        self.relations.class_of[self.values.id(graph, value)]
    }
}
