//! Marks the weights that are smaller without their zeros. The writer stores those behind a DENSIFY.

use std::collections::HashSet;

use indexmap::IndexMap;

use super::storage::{Storage, Storages};
use crate::backends::{self, Site, takes_sparse_weights};
use crate::ir::operators::FullyConnected;
use crate::ir::tensor::index_bytes;
use crate::ir::{Graph, Known, Program, Tensor};
use crate::options::Options;
use crate::quantize::analysis::Kept;
use crate::quantize::analysis::kept::Reason;
use crate::support::diagnostic::Result;

pub const NONE: &str = "No layer has enough zeros in its weights to be stored sparse.";

/// Smaller weights do not pay for the operator.
const LEAST_ELEMENTS: i64 = 256;

/// With their indices, they may take this share of their size.
const MAX_SHARE: f64 = 0.8;

/// For a float model, before its weights are narrowed. Runtimes get narrow sparse weights wrong there, so a layer
/// is kept in float32 if that is smaller.
pub fn prepare(program: &mut Program, options: &Options, kept: Kept) -> Result<Kept> {
    let (storages, mut layers, mut pruned) = (Storages::of(options), Vec::new(), HashSet::new());
    for graph in program.graphs().filter(|_| !program.has_variable_tensors()) {
        graph.walk(&mut |graph, node| {
            let is_taken =
                || node.op.is::<FullyConnected>() || takes_sparse_weights(&Site::of(graph, node));
            let weights =
                node.op.weights().and_then(|(slot, _)| graph.fact(node.inputs[slot]).tensor());
            layers.extend(weights.filter(|_| is_taken()).map(|weights| (node, weights)));
        });
    }
    for (node, weights) in layers {
        let bytes = match storages.at(node) {
            Storage::Float32 => 4.0,
            Storage::Fp16 => 2.0,
            Storage::Int8 => 1.0,
            Storage::Int4(_) => 0.56,
        };
        pruned.extend(worthwhile_count(weights, bytes)?.map(|_| node.origin.clone()));
    }
    program.graphs_mut().for_each(|graph| {
        backends::rewrite(graph, backends::SPARSE_FORMS, &|node| pruned.contains(&node.origin))
    });
    Ok(kept.with(pruned, Reason::Sparse))
}

/// Says whether any were marked.
pub fn mark(program: &mut Program) -> Result<bool> {
    // Such a tensor, when it is resized, moves the memory in which DENSIFY has left its result.
    if program.has_variable_tensors() {
        return Ok(false);
    }
    program.graphs_mut().try_fold(false, |any, graph| Ok(mark_in(graph)? || any))
}

fn mark_in(graph: &mut Graph) -> Result<bool> {
    let (mut any, uses, mut readers) = (false, graph.use_counts(), IndexMap::new());
    for inner in graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut()) {
        any |= mark_in(inner)?;
    }
    let layers = graph.nodes.iter().filter(|node| takes_sparse_weights(&Site::of(graph, node)));
    for weights in layers.filter_map(|node| Some(node.inputs[node.op.weights()?.0])) {
        *readers.entry(weights).or_insert(0) += 1;
    }
    for (weights, _) in
        readers.into_iter().filter(|&(weights, count)| count == uses[weights.index()])
    {
        if let Some(tensor) = graph.fact(weights).tensor()
            && let Some(count) =
                worthwhile_count(tensor, tensor.dtype().size().unwrap_or(0) as f64)?
        {
            graph.fact_mut(weights).known = Known::Constant(tensor.clone().with_nonzeros(count));
            any = true;
        }
    }
    Ok(any)
}

/// How many elements are not 0, if it is then smaller than with so many `dense_bytes` for each element.
fn worthwhile_count(tensor: &Tensor, dense_bytes: f64) -> Result<Option<i64>> {
    let is_plain = tensor.blocks().is_none()
        && !tensor.is_int4()
        && tensor.scales().is_none_or(|scales| scales.zero == 0);
    let Some(&width) = tensor.shape().last().filter(|_| is_plain && tensor.len() >= LEAST_ELEMENTS)
    else {
        return Ok(None);
    };
    let mut count = 0;
    tensor.for_each_nonzero(|_, _| count += 1)?;
    let (element, rows) = (tensor.byte_len() as i64 / tensor.len(), tensor.len() / width);
    let bytes = count * (element + index_bytes(width - 1)) + rows * index_bytes(count);
    Ok((count > 0 && bytes as f64 <= MAX_SHARE * dense_bytes * tensor.len() as f64)
        .then_some(count))
}
