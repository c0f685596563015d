//! The walk from the outputs.

use std::collections::HashMap;
use std::ops::Range;

use super::span::{Part, Reading, Span, share};
use crate::ir::operators::*;
use crate::ir::{Dim, Effect, Graph, Link, Node, Reach, Value};

/// A part must leave out so much of an axis.
const LEAST_LEFT_OUT: f64 = 0.1;

/// The part of each value that is computed, if that is not all of it.
pub fn computed(graph: &Graph) -> HashMap<Value, Part> {
    let whole = |x: Value| vec![None; graph.fact(x).dims().len()];
    let mut read = HashMap::<Value, Part>::from_iter(graph.outputs.iter().map(|&y| (y, whole(y))));
    let mut computed = HashMap::new();
    for node in graph.nodes.iter().rev() {
        let part = node.outputs.first().and_then(|y| possible(graph, node, read.get(y)?.clone()));
        let reading = Reading::of(graph, node);
        for (slot, &x) in node.inputs.iter().enumerate().filter(|(_, x)| **x != Value::ABSENT) {
            let own = match (&part, &reading) {
                (Some(part), _) => needed(graph, node, slot, part),
                (_, Some(reading)) if slot == 0 => reading.part(graph.fact(x).dims()),
                _ => whole(x),
            };
            let all = read.entry(x).or_insert_with(|| own.clone());
            for ((all, own), &size) in all.iter_mut().zip(own).zip(graph.fact(x).dims()) {
                *all = all.take().zip(own).and_then(|(all, own)| all.hull(own, size));
            }
        }
        computed.extend(part.map(|part| (node.outputs[0], part)));
    }
    computed
}

fn is_convolution(node: &Node) -> bool {
    node.op.is::<Conv2d>() || node.op.is::<DepthwiseConv2d>()
}

/// As much of the `wanted` part as the node can compute on its own.
fn possible(graph: &Graph, node: &Node, mut wanted: Part) -> Option<Part> {
    let op = &node.op;
    let is_known = op.effect() == Effect::ELEMENTWISE
        || is_convolution(node)
        || *op == Reshape
        || *op == Transpose
        || op.is::<FullyConnected>()
        || op.is::<BatchMatMul>()
        || op.is::<Reduce>()
        || op.is::<Normalize>()
        || op.is::<Concat>();
    let is_plain = graph
        .facts(&node.inputs)
        .iter()
        .chain(graph.facts(&node.outputs).iter())
        .all(|x| x.shape.is_some() && x.quant.is_none());
    (is_known && is_plain && node.outputs.len() == 1 && wanted.iter().any(Option::is_some))
        .then_some(())?;
    let (map, sizes) = (graph.axis_maps(node).pop()?, graph.fact(node.outputs[0]).dims());
    for (axis, wanted) in wanted.iter_mut().enumerate() {
        let Some(span) = wanted.clone() else { continue };
        let links = node.inputs.iter().enumerate().flat_map(|(slot, &x)| {
            map.links(slot).iter().enumerate().map(move |(own, link)| (slot, x, own, *link))
        });
        let mut followers = links
            .filter(|(.., link)| matches!(link, Link::Follows(to, _) if *to == axis))
            .peekable();
        let is_at_an_end = matches!(span, Span::Range(Range { start: -1 | 0, .. }))
            && sizes[axis].fixed().is_none();
        let is_batched = matches!(span, Span::Pick(pick) if pick.is_batched());
        let follows = followers.peek().is_some()
            && followers.all(|(slot, x, own, link)| {
                let own_sizes = graph.fact(x).dims();
                let has_batch = own > 0
                    && own_sizes[0] == sizes[0]
                    && matches!(
                        map.links(slot)[0],
                        Link::Follows(0, Reach::Same | Reach::Broadcast)
                    );
                let size = own_sizes[own];
                (!is_batched || has_batch || size.is(1))
                    && match link {
                        Link::Follows(_, Reach::Same) => !is_convolution(node) || axis < 3,
                        Link::Follows(_, Reach::Broadcast) => {
                            size.is(1) || size == sizes[axis] || is_at_an_end
                        }
                        Link::Follows(_, Reach::Window(_)) => {
                            is_convolution(node)
                                && span.range().is_some()
                                && own_sizes[1..3].iter().all(|size| size.fixed().is_some())
                        }
                        _ => false,
                    }
            });
        wanted.take_if(|span| !follows || share(Some(span), sizes[axis]) > 1.0 - LEAST_LEFT_OUT);
    }
    wanted.iter().any(Option::is_some).then_some(wanted)
}

/// What a `part` of the node's result needs of one operand.
pub fn needed(graph: &Graph, node: &Node, slot: usize, part: &Part) -> Part {
    let (maps, sizes) = (graph.axis_maps(node), graph.fact(node.outputs[0]).dims());
    let range = |(link, size): (&Link, &Dim)| match *link {
        Link::Follows(to, reach @ Reach::Window(_)) => Some(Span::Range(reach.needed(
            part[to].as_ref()?.range()?,
            size.fixed()?,
            sizes[to].fixed()?,
        ))),
        Link::Follows(to, _) if !size.is(1) => part[to].clone(),
        _ => None,
    };
    maps[0].links(slot).iter().zip(graph.fact(node.inputs[slot]).dims()).map(range).collect()
}
