//! Builds the graph again, with each node on its part.

use std::collections::HashMap;

use super::parts::needed;
use super::span::{Part, Reading, Span, range_of};
use crate::ir::build::{Pads, Reshapes, Slices};
use crate::ir::operators::*;
use crate::ir::{Builder, Copier, Dim, Graph, Link, Node, Reach, Value};
use crate::passes::prune::prune;
use crate::support::diagnostic::Result;

pub fn on_parts(graph: &Graph, parts: &HashMap<Value, Part>) -> Result<Graph> {
    let (mut b, mut copier) = Copier::with_inputs(graph)?;
    let mut narrowed = HashMap::new();
    for node in postponed(graph, parts) {
        b.origin = node.origin.clone();
        let reading = Reading::of(graph, node).filter(|_| parts.contains_key(&node.inputs[0]));
        if let Some(part) = node.outputs.first().and_then(|y| parts.get(y)) {
            let mut inputs = node.inputs.clone();
            for (slot, x) in inputs.iter_mut().enumerate().filter(|(_, x)| **x != Value::ABSENT) {
                let own = narrowed.get(x).copied().unwrap_or_else(|| copier.value(&mut b, *x));
                *x = within(
                    &mut b,
                    own,
                    parts.get(x),
                    &needed(graph, node, slot, part),
                    &mut copier,
                )?;
            }
            narrowed
                .insert(node.outputs[0], on_part(&mut b, graph, node, inputs, part, &mut copier)?);
        } else if let Some(reading) = reading {
            let (x, y) = (node.inputs[0], node.outputs[0]);
            let read = match reading {
                Reading::Cuts(cuts) => {
                    b.cut(narrowed[&x], shifted(cuts, &parts[&x], graph.fact(x).dims()))?
                }
                Reading::Picks(..) => b.reshape_to(narrowed[&x], copier.renamed(y).dims())?,
            };
            copier.bind(&b, y, read);
        } else {
            copier.copy(&mut b, node)?;
        }
    }
    let outputs = copier.values(&mut b, &graph.outputs);
    let mut graph = b.finish(outputs);
    prune(&mut graph);
    Ok(graph)
}

/// The nodes, with each that is computed at picked indices just before their gather, where those are known.
fn postponed<'a>(graph: &'a Graph, parts: &HashMap<Value, Part>) -> Vec<&'a Node> {
    let (mut first_reader, mut placed) = (HashMap::new(), Vec::new());
    let is_picked = |y: &&Value| {
        parts.get(y).is_some_and(|part| part.iter().flatten().any(|span| span.range().is_none()))
    };
    for (own, node) in graph.nodes.iter().enumerate().rev() {
        let place = node.outputs.first().filter(is_picked).map_or(own, |y| first_reader[y]);
        for x in node.operands() {
            first_reader
                .entry(x)
                .and_modify(|first: &mut usize| *first = place.min(*first))
                .or_insert(place);
        }
        placed.push((place, own, node));
    }
    placed.sort_by_key(|&(place, own, _)| (place, own));
    placed.into_iter().map(|(.., node)| node).collect()
}

/// The `cuts` of a tensor of these `sizes`, as cuts of the part that is `held` of it.
fn shifted(mut cuts: Vec<Cut>, held: &Part, sizes: &[Dim]) -> Vec<Cut> {
    for ((cut, held), &size) in cuts.iter_mut().zip(held).zip(sizes) {
        if let Some((held, own)) = held.as_ref().and_then(Span::range).zip(range_of(*cut, size)) {
            let [start, end] = [own.start, own.end].map(|at| at - held.start);
            *cut = match cut {
                Cut::Index(_) => Cut::Index(Bound::Constant(start)),
                _ => Cut::between(start, Some(end)),
            };
        }
    }
    cuts
}

/// The `wanted` part of a tensor, of which `x` is the `held` one.
fn within(
    b: &mut Builder,
    mut x: Value,
    held: Option<&Part>,
    wanted: &Part,
    copier: &mut Copier,
) -> Result<Value> {
    let (mut cuts, mut shape) = (vec![Cut::WHOLE; wanted.len()], b.shape(x));
    for (axis, span) in
        wanted.iter().enumerate().filter_map(|(axis, span)| Some((axis, span.as_ref()?)))
    {
        match (span, held.and_then(|held| held[axis].as_ref())) {
            (Span::Pick(_), Some(_)) => {}
            (Span::Pick(pick), None) => {
                let source = copier.value(b, pick.source);
                x = pick.gather(b, x, axis, source)?;
            }
            (Span::Range(range), held) => {
                let start = range.start - held.and_then(Span::range).map_or(0, |held| held.start);
                cuts[axis] = match shape[axis].fixed() {
                    Some(_) => Cut::between(start, Some(start + span.count())),
                    None => Cut::Index(Bound::Constant(start)),
                };
            }
        }
        shape[axis] = Dim::Fixed(span.count());
    }
    b.cut(x, cuts).and_then(|part| b.reshape_to(part, &shape))
}

fn on_part(
    b: &mut Builder,
    graph: &Graph,
    node: &Node,
    mut inputs: Vec<Value>,
    part: &Part,
    copier: &mut Copier,
) -> Result<Value> {
    let (mut op, sizes) = (node.op.clone(), graph.fact(node.outputs[0]).dims());
    if op == Reshape {
        let own = copier.renamed(node.outputs[0]);
        let size = |(span, &size): (&Option<Span>, &Dim)| {
            span.as_ref().map_or(size, |span| Dim::Fixed(span.count()))
        };
        return b.reshape_to(inputs[0], &Vec::from_iter(part.iter().zip(own.dims()).map(size)));
    }
    if let Some(window) = window_mut(&mut op).filter(|_| part[1].is_some() || part[2].is_some()) {
        let (maps, mut border) = (graph.axis_maps(node), [[0; 2]; 4]);
        for axis in 1..3 {
            let (Link::Follows(_, Reach::Window(sliding)), Dim::Fixed(size)) =
                (maps[0].links(0)[axis], graph.fact(node.inputs[0]).dims()[axis])
            else {
                continue;
            };
            let range = part[axis]
                .as_ref()
                .and_then(Span::range)
                .unwrap_or(0..sizes[axis].fixed().unwrap_or(0));
            let [first, last] = [range.start, range.end - 1]
                .map(|at| at * sliding.stride - sliding.padding_at(size)[0]);
            border[axis] = [(-first).max(0), (last + sliding.extent() - size).max(0)];
        }
        window.padding = Padding::Valid;
        inputs[0] = b.pad(inputs[0], &border, None)?;
    }
    b.push(op, &inputs)
}
