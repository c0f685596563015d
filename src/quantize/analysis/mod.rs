//! A float program, with all that is known of it before any sample runs.

pub mod equalize;
pub mod kept;
pub mod layers;
mod parts;
pub mod relations;
pub mod values;

use std::collections::{HashMap, HashSet};

use crate::ir::interpret::address;
use crate::ir::operators::Quantize;
use crate::ir::{Bits, Graph, Program, Value};
use crate::options::Options;
use crate::support::diagnostic::{Origin, Result};
use equalize::{Chain, chains};
pub use kept::Kept;
use layers::Layers;
use parts::Parts;
use relations::{Handling, Relations};
use values::{Id, Values};

pub struct Analysis<'a> {
    pub program: &'a Program,
    pub options: &'a Options,
    pub bits: Bits,
    pub kept: &'a Kept,
    /// The nodes of recurrent cells that were not fused.
    pub steps: &'a HashSet<Origin>,
    pub values: Values<'a>,
    pub relations: Relations,
    /// By the address of each node.
    pub handling_of: HashMap<usize, Handling>,
    pub parts: Parts,
    /// For the state of each recurrent kernel, its bits unless it is float.
    pub states: HashMap<Id, Option<Bits>>,
    pub layers: Layers,
    pub chains: Vec<Chain>,
    /// Whether it has ranges from quantization-aware training.
    pub is_trained: bool,
}

impl<'a> Analysis<'a> {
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
        let handling_of = values
            .nodes
            .iter()
            .map(|&(_, node)| address(node))
            .zip(relations.handlings.iter().copied())
            .collect();
        let mut states = HashMap::new();
        for (&(graph, node), &handling) in values.nodes.iter().zip(&relations.handlings) {
            for (state, bits) in node.states().zip(Bits::BOTH) {
                states.insert(
                    values.id(graph, state),
                    (handling == Handling::Computes).then_some(bits),
                );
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
            handling_of,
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
