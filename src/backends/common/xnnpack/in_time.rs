//! Copies each layer out of a cache just before it is read.
//!
//! LiteRT runs a node that XNNPACK lacks as soon as its operands are there, so it would copy all layers first. That
//! takes a second cache of RAM, and each layer has left the processor's cache by its turn. So a gather's indices
//! are computed from the SHAPE of the tensor that its result will meet. The format's control edges would say the
//! same, but they count nodes, and go wrong once another delegate has taken some.

use std::collections::HashMap;

use crate::backends::common::editor::Editor;
use crate::ir::operators::{Binary, DynamicUpdateSlice, Gather, GatherNd, Reshape, ShapeOf};
use crate::ir::{DType, Dim, Fact, Graph, Node, Tensor, Value};
use crate::passes::patterns::is_large;
use crate::support::diagnostic::Result;

pub fn delay_gathers(graph: &mut Graph) -> Result<()> {
    let is_layer = |node: &&Node| {
        node.op == GatherNd
            && graph.fact(node.inputs[1]).tensor().is_some()
            && is_large(graph.fact(node.outputs[0]))
    };
    if graph.nodes.iter().filter(is_layer).count() < 2 {
        return Ok(());
    }
    let (uses, producers) = (graph.use_counts(), graph.producers());
    let readers =
        graph.nodes.iter().enumerate().flat_map(|(at, node)| node.operands().map(move |x| (x, at)));
    let readers = HashMap::<Value, usize>::from_iter(readers);
    // For each node that waits, the reader that it waits for, and the value that a gather's indices will depend on.
    let mut waits = HashMap::new();
    for (at, gather) in graph.nodes.iter().enumerate().filter(|(_, node)| is_layer(node)) {
        let (mut x, mut chain) = (gather.outputs[0], vec![at]);
        while let Some(&next) = readers.get(&x).filter(|_| uses[x.index()] == 1) {
            let reader = &graph.nodes[next];
            if (reader.op == DynamicUpdateSlice || reader.op == Reshape) && reader.inputs[0] == x {
                chain.push(next);
                x = reader.outputs[0];
                continue;
            }
            let is_fit = |&other: &Value| {
                let is_gathered =
                    |at: usize| waits.contains_key(&at) || is_layer(&&graph.nodes[at]);
                let has_size =
                    graph.fact(other).dims().first().is_some_and(|size| size.fixed().is_some());
                other != x
                    && has_size
                    && producers[other.index()].is_some_and(|at| !is_gathered(at))
            };
            if let Some(anchor) = reader.operands().find(is_fit).filter(|_| reader.op.is_pure()) {
                waits.extend(chain.iter().map(|&own| (own, (next, (own == at).then_some(anchor)))));
            }
            break;
        }
    }
    let mut nodes = Vec::from_iter(graph.nodes.drain(..).enumerate());
    nodes.sort_by_key(|(at, _)| waits.get(at).map_or(*at, |&(reader, _)| reader));
    for (at, mut node) in nodes {
        if let Some(&(_, Some(anchor))) = waits.get(&at) {
            node.inputs[1] =
                depending_on(&mut Editor { graph, origin: &node.origin }, node.inputs[1], anchor)?;
        }
        graph.nodes.push(node);
    }
    Ok(())
}

/// The constant `indices`, as the first size of `anchor` plus the difference.
fn depending_on(editor: &mut Editor, indices: Value, anchor: Value) -> Result<Value> {
    let sizes = editor.graph.fact(anchor).dims().to_vec();
    let (Some(tensor), Dim::Fixed(first)) =
        (editor.graph.fact(indices).tensor().cloned(), sizes[0])
    else {
        return Ok(indices);
    };
    let rest = Vec::from_iter(tensor.ints()?.into_iter().map(|index| index - first));
    let (rest, zero) =
        (editor.constant(Tensor::from_i32s(tensor.shape(), &rest)), editor.int_vector(&[0]));
    let vector = |length: usize| Fact::new(DType::I32, [Dim::Fixed(length as i64)]);
    let shape = editor.append_as(ShapeOf, vec![anchor], vector(sizes.len()));
    let first = editor.append_as(Gather::ROWS, vec![shape, zero], vector(1));
    Ok(editor.append(Binary::Add.plain(), vec![rest, first], rest))
}
