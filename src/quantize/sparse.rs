//! Marks the weights that are smaller without their zeros. The writer stores those behind a DENSIFY.

use crate::ir::operators::{Conv2d, DepthwiseConv2d, Dequantize, FullyConnected, TransposeConv2d};
use crate::ir::tensor::index_bytes;
use crate::ir::{DType, Graph, Known, Program, Tensor};
use crate::support::diagnostic::Result;

pub const NONE: &str = "No layer has enough zeros in its weights to be stored sparse.";

/// Smaller weights do not pay for the operator.
const LEAST_ELEMENTS: i64 = 256;

/// With their indices, they may take this share of their size.
const MAX_SHARE: f64 = 0.8;

/// Says whether any were marked.
pub fn mark(program: &mut Program) -> Result<bool> {
    // Such a tensor, when it is resized, moves the memory in which DENSIFY has left its result.
    if program.has_variable_tensors() {
        return Ok(false);
    }
    program.graphs_mut().try_fold(false, |any, graph| Ok(mark_in(graph)? || any))
}

fn mark_in(graph: &mut Graph) -> Result<bool> {
    let (mut any, uses, producers) = (false, graph.use_counts(), graph.producers());
    for inner in graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut()) {
        any |= mark_in(inner)?;
    }
    let layers = graph.nodes.iter().filter(|node| {
        let op = &node.op;
        op.is::<FullyConnected>()
            || op.is::<Conv2d>()
            || op.is::<DepthwiseConv2d>()
            || op.is::<TransposeConv2d>()
    });
    let mut readers = indexmap::IndexMap::new();
    for weights in layers.filter_map(|node| Some(node.inputs[node.op.weights()?.0])) {
        *readers.entry(weights).or_insert(0) += 1;
    }
    // Other kernels want a constant.
    for (weights, _) in
        readers.into_iter().filter(|&(weights, count)| count == uses[weights.index()])
    {
        let expansion = producers[weights.index()]
            .map(|at| &graph.nodes[at])
            .filter(|node| node.op == Dequantize);
        let stored = expansion.map_or(weights, |node| node.inputs[0]);
        if let Some(tensor) = graph.fact(stored).tensor()
            && let Some(count) = worthwhile_count(tensor)?
        {
            let marked = tensor.clone().with_nonzeros(count);
            graph.fact_mut(stored).known = Known::Constant(marked);
            any = true;
        }
    }
    Ok(any)
}

/// How many elements are not 0, if those are few enough.
fn worthwhile_count(tensor: &Tensor) -> Result<Option<i64>> {
    let is_plain = tensor.blocks().is_none()
        && !tensor.is_int4()
        && tensor.scales().is_none_or(|scales| scales.zero == 0);
    let (DType::F32 | DType::F16 | DType::I8, Some(&width), true) =
        (tensor.dtype(), tensor.shape().last(), is_plain && tensor.len() >= LEAST_ELEMENTS)
    else {
        return Ok(None);
    };
    let mut count = 0;
    tensor.for_each_nonzero(|_, _| count += 1)?;
    let (element, rows) = (tensor.byte_len() as i64 / tensor.len(), tensor.len() / width);
    let bytes = count * (element + index_bytes(width - 1)) + rows * index_bytes(count);
    Ok((count > 0 && bytes as f64 <= MAX_SHARE * tensor.byte_len() as f64).then_some(count))
}
