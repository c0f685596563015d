//! Which operands of a node are weights, and what its kernel can do with smaller ones.

use super::storage::Storage;
use crate::ir::operators::{
    BatchMatMul, Conv2d, DepthwiseConv2d, EmbeddingLookup, FullyConnected, Gather, Lstm,
};
use crate::ir::{DType, Graph, Node, Role};

/// A table with shorter rows is more likely to hold coordinates or labels than embeddings.
const MIN_EMBEDDING_WIDTH: i64 = 8;

/// The highest rank at which every runtime broadcasts a MUL.
const MAX_MUL_RANK: usize = 4;

/// How an op can use int8 weights.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Int8Use {
    /// It takes them, and quantizes its input as it runs.
    Hybrid,
    /// It picks rows, which can be expanded afterwards.
    Gather,
    Float,
}

/// The operands of a node that are weights, and the axis along which their scales may differ.
pub struct WeightOperands {
    pub slots: Vec<usize>,
    pub axis: Option<usize>,
    pub kernel: Int8Use,
}

pub fn layer(graph: &Graph, node: &Node) -> Option<WeightOperands> {
    let (op, x) = (&node.op, graph.facts(&node.inputs));
    let single =
        |slot, axis, kernel| WeightOperands { slots: vec![slot], axis: Some(axis), kernel };
    if let Some(&BatchMatMul { adj_x, adj_y }) = op.get() {
        let [left, right] = x.first().map(|operand| operand.dims().len());
        return Some(match x[BatchMatMul::RIGHT].tensor() {
            Some(_) => single(BatchMatMul::RIGHT, right - 1 - usize::from(adj_y), Int8Use::Float),
            None => single(BatchMatMul::LEFT, left - 2 + usize::from(adj_x), Int8Use::Float),
        });
    }
    if *op == Gather::ROWS {
        let table = x[Gather::INPUT].tensor()?;
        let shallow = graph.fact(node.outputs[0]).dims().len() <= MAX_MUL_RANK;
        let layer =
            single(Gather::INPUT, 0, if shallow { Int8Use::Gather } else { Int8Use::Float });
        return (table.len() >= table.shape()[0] * MIN_EMBEDDING_WIDTH).then_some(layer);
    }
    let (slot, axis) = op.weights()?;
    if op.slot(Role::State).is_some() {
        // Diagonal recurrent weights stay float.
        let diagonal = op.is::<Lstm>() && Lstm::is_diagonal(x);
        let is_weights =
            |&slot: &usize| matches!(op.role(slot), Role::Weights(_)) && x.get(slot).is_some();
        let slots = (0..x.len())
            .filter(is_weights)
            .filter(|slot| !(diagonal && Lstm::RECURRENT_WEIGHTS.contains(slot)));
        return Some(WeightOperands {
            slots: slots.collect(),
            axis: None,
            kernel: Int8Use::Hybrid,
        });
    }
    // The hybrid kernels of the other convolutions are slower than the float ones, and less exact.
    let ungrouped = op.is::<Conv2d>() && x[Conv2d::INPUT].dims().last() == x[slot].dims().last();
    let is_hybrid = ungrouped || op.is::<FullyConnected>() || *op == EmbeddingLookup;
    Some(single(slot, axis, if is_hybrid { Int8Use::Hybrid } else { Int8Use::Float }))
}

/// The GPU reads int8 only in hybrid kernels, so a gather of rows becomes a lookup.
pub fn layer_on_gpu(graph: &Graph, node: &mut Node, mode: Storage) -> Option<WeightOperands> {
    let (found, x) = (layer(graph, node)?, graph.facts(&node.inputs));
    match (mode, found.kernel) {
        // It would take the expanded filter for a computed one, which it cannot multiply out.
        (Storage::Fp16, _)
            if node.op.is::<DepthwiseConv2d>() && x[0].dims()[3] != x[1].dims()[3] =>
        {
            None
        }
        // It reads no float16 table.
        (Storage::Fp16, _) if node.op.is::<Gather>() || node.op == EmbeddingLookup => None,
        (Storage::Fp16, _) | (_, Int8Use::Hybrid) => Some(found),
        (_, Int8Use::Gather)
            if x[0].rank() == Some(2) && x[1].rank() == Some(1) && x[1].dtype == DType::I32 =>
        {
            node.op = EmbeddingLookup.into();
            node.inputs.swap(0, 1);
            layer(graph, node)
        }
        _ => None,
    }
}
