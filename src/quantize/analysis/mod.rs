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
use crate::ir::{Bits, DType, EntryPoint, Graph, Program, QuantParams, Value};
use crate::options::{IoType, Options};
use crate::support::diagnostic::{Origin, Result};
use equalize::{Chain, chains};
pub use kept::Kept;
use layers::Layers;
use parts::Parts;
use relations::{Fixed, Handling, Relations};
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
    /// The type of its 8-bit tensors.
    pub bytes: DType,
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
        let mut relations = Relations::of(program, &values, kept, options.target)?;
        for entry in &program.entries {
            for (slot, &x) in entry.graph.inputs.iter().enumerate() {
                let class = &mut relations.classes[relations.class_of[values.id(&entry.graph, x)]];
                let stored = in_source(options, entry, Side::Input, slot);
                class.fixed = class
                    .fixed
                    .or(stored.map(|quant| Fixed::Trained(quant.in_bytes_of(DType::I8))));
            }
        }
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
        let source = options.prequantized.as_deref();
        let is_unsigned = source.is_some_and(|source| source.is_unsigned)
            && options.target.integers().takes_unsigned;
        let bytes = if is_unsigned { DType::U8 } else { DType::I8 };
        let stored_weights = source.map(|_| bytes);
        let layers = Layers::of(&values, &relations, stored_weights)?;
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
            bytes,
        })
    }

    /// The key of its signature, the name and the class of each output.
    pub fn outputs(&self) -> impl Iterator<Item = (&'a str, &'a str, Id)> {
        self.program.entries.iter().flat_map(move |entry| {
            let outputs = entry.outputs.iter().zip(&entry.graph.outputs);
            outputs.map(move |(name, &y)| (&*entry.key, &**name, self.class(&entry.graph, y)))
        })
    }

    /// The type of an input or an output if it is real, and its parameters if they are the source's.
    pub fn io_type(
        &self,
        entry: &EntryPoint,
        side: Side,
        slot: usize,
    ) -> (IoType, Option<QuantParams>) {
        let asked = [self.options.input_type, self.options.output_type][side as usize];
        let stored = in_source(self.options, entry, side, slot);
        let own = match stored.map(|quant| quant.dtype) {
            Some(DType::I8) => IoType::Int8,
            Some(DType::U8) => IoType::Uint8,
            Some(DType::I16) => IoType::Int16,
            _ => return (asked.unwrap_or_default(), None),
        };
        let kind = asked.unwrap_or(own);
        (kind, stored.filter(|_| kind == own))
    }

    pub fn class(&self, graph: &Graph, value: Value) -> Id {
        self.relations.class_of[self.values.id(graph, value)]
    }
}

#[derive(Clone, Copy)]
pub enum Side {
    Input,
    Output,
}

fn in_source(
    options: &Options,
    entry: &EntryPoint,
    side: Side,
    slot: usize,
) -> Option<QuantParams> {
    *options.prequantized.as_ref()?.signatures.get(&entry.key)?[side as usize].get(slot)?
}
