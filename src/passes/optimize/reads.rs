//! Computes only the part of a tensor that is read, such as the last token's logits or a cropped image.
//!
//! A walk from the outputs finds that part of each value, by the operators' axis maps. The products and convolutions
//! that shrink by it, and what lies between them and the slice, are then computed on parts.

use std::collections::HashMap;
use std::ops::Range;

use crate::ir::build::{Pads, Reshapes, Slices};
use crate::ir::operators::*;
use crate::ir::{Builder, Copier, Dim, Effect, Graph, Link, Node, Reach, Value};
use crate::passes::patterns::constant_cuts;
use crate::passes::prune::prune;
use crate::support::diagnostic::Result;

/// For each axis, the indices, or `None` for all. Of a dynamic axis it is one index, which may count from the back.
type Part = Vec<Option<Range<i64>>>;

/// A part must leave out so much of an axis, and the graph must lose so much of its products, to pay for the slices.
const LEAST_LEFT_OUT: f64 = 0.1;
const LEAST_SAVED: f64 = 0.02;

/// Says whether anything changed.
pub fn narrow(graph: &mut Graph) -> Result<bool> {
    if !graph.nodes.iter().any(|node| node.op.is::<StridedSlice>()) {
        return Ok(false);
    }
    let mut parts = computed_parts(graph);
    let (mut total, mut saved) = (0.0, 0.0);
    for node in graph.nodes.iter().filter(|node| node.outputs.len() == 1) {
        let (y, work) = (node.outputs[0], graph.work(node).multiply_adds as f64);
        let is_layer = node.op.weights().is_some() || node.op.is::<BatchMatMul>();
        if !is_layer && !node.operands().any(|x| parts.contains_key(&x)) {
            parts.remove(&y);
        }
        let shares = parts
            .get(&y)
            .into_iter()
            .flatten()
            .zip(graph.fact(y).dims())
            .map(|(range, &size)| share(range, size));
        (total, saved) = (total + work, saved + work * (1.0 - shares.product::<f64>()));
    }
    if saved <= LEAST_SAVED * total {
        return Ok(false);
    }
    // A reshape of a part may need a dynamic size that no tensor has any more.
    let Ok(narrowed) = rebuilt(graph, &parts) else { return Ok(false) };
    *graph = narrowed;
    Ok(true)
}

fn share(range: &Option<Range<i64>>, size: Dim) -> f64 {
    range.as_ref().map_or(1.0, |range| {
        size.fixed().map_or(0.0, |size| (range.end - range.start) as f64 / size as f64)
    })
}

/// The part of each value that is computed, if that is not all of it.
fn computed_parts(graph: &Graph) -> HashMap<Value, Part> {
    let whole = |x: Value| vec![None; graph.fact(x).dims().len()];
    let mut read = HashMap::<Value, Part>::from_iter(graph.outputs.iter().map(|&y| (y, whole(y))));
    let mut computed = HashMap::new();
    for node in graph.nodes.iter().rev() {
        let part = node.outputs.first().and_then(|y| possible(graph, node, read.get(y)?.clone()));
        for (slot, &x) in node.inputs.iter().enumerate().filter(|(_, x)| **x != Value::ABSENT) {
            let own = match (&part, constant_cuts(graph, node)) {
                (Some(part), _) => needed(graph, node, slot, part),
                (_, Some(cuts)) if slot == 0 => cuts
                    .iter()
                    .zip(graph.fact(x).dims())
                    .map(|(&cut, &size)| range_of(cut, size))
                    .collect(),
                _ => whole(x),
            };
            let all = read.entry(x).or_insert_with(|| own.clone());
            for ((all, own), size) in all.iter_mut().zip(own).zip(graph.fact(x).dims()) {
                let both =
                    all.take().zip(own).filter(|(all, own)| all == own || size.fixed().is_some());
                *all = both.map(|(all, own)| all.start.min(own.start)..all.end.max(own.end));
            }
        }
        computed.extend(part.map(|part| (node.outputs[0], part)));
    }
    computed
}

fn range_of(cut: Cut, size: Dim) -> Option<Range<i64>> {
    match (cut, size.fixed()) {
        (Cut::Index(Bound::Constant(index)), size) => {
            Some(size.map_or(index, |size| index.rem_euclid(size.max(1)))).map(|at| at..at + 1)
        }
        (_, Some(size)) => cut
            .stride(size)
            .filter(|it| it.step == 1 && it.count > 0)
            .map(|it| it.start..it.start + it.count),
        _ => None,
    }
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
    for (axis, range) in wanted.iter_mut().enumerate() {
        let reaches = node.inputs.iter().enumerate().flat_map(|(slot, &x)| {
            map.links(slot).iter().enumerate().map(move |(own, link)| (x, own, *link))
        });
        let mut reaches = reaches
            .filter_map(|(x, own, link)| match link {
                Link::Follows(to, reach) if to == axis => Some((reach, graph.fact(x).dims()[own])),
                _ => None,
            })
            .peekable();
        let is_at_an_end =
            matches!(range, Some(Range { start: -1 | 0, .. })) && sizes[axis].fixed().is_none();
        let follows = reaches.peek().is_some()
            && reaches.all(|(reach, size)| match reach {
                Reach::Same => !is_convolution(node) || axis < 3,
                Reach::Broadcast => size.is(1) || size == sizes[axis] || is_at_an_end,
                Reach::Window(_) => {
                    is_convolution(node)
                        && graph.fact(node.inputs[0]).dims()[1..3]
                            .iter()
                            .all(|size| size.fixed().is_some())
                }
                _ => false,
            });
        range.take_if(|range| {
            !follows || share(&Some(range.clone()), sizes[axis]) > 1.0 - LEAST_LEFT_OUT
        });
    }
    wanted.iter().any(Option::is_some).then_some(wanted)
}

/// What a `part` of the node's result needs of one operand.
fn needed(graph: &Graph, node: &Node, slot: usize, part: &Part) -> Part {
    let (maps, sizes) = (graph.axis_maps(node), graph.fact(node.outputs[0]).dims());
    let range = |(link, size): (&Link, &Dim)| match *link {
        Link::Follows(to, reach @ Reach::Window(_)) => {
            Some(reach.needed(part[to].clone()?, size.fixed()?, sizes[to].fixed()?))
        }
        Link::Follows(to, _) if !size.is(1) => part[to].clone(),
        _ => None,
    };
    maps[0].links(slot).iter().zip(graph.fact(node.inputs[slot]).dims()).map(range).collect()
}

fn rebuilt(graph: &Graph, parts: &HashMap<Value, Part>) -> Result<Graph> {
    let facts = Vec::from_iter(graph.facts(&graph.inputs).iter().cloned());
    let ((mut b, inputs), mut copier) = (Builder::default().subgraph(&facts)?, Copier::new(graph));
    graph.inputs.iter().zip(inputs).for_each(|(&old, new)| copier.bind(&b, old, new));
    let mut narrowed = HashMap::new();
    for node in &graph.nodes {
        b.origin = node.origin.clone();
        let (part, cuts) =
            (node.outputs.first().and_then(|y| parts.get(y)), constant_cuts(graph, node));
        match (part, cuts.filter(|_| parts.contains_key(&node.inputs[0]))) {
            (Some(part), _) => {
                let mut inputs = Vec::new();
                for (slot, &x) in node.inputs.iter().enumerate() {
                    let own = narrowed.get(&x).copied().unwrap_or_else(|| copier.value(&mut b, x));
                    inputs.push(if x == Value::ABSENT {
                        x
                    } else {
                        within(&mut b, own, parts.get(&x), &needed(graph, node, slot, part))?
                    });
                }
                narrowed.insert(
                    node.outputs[0],
                    on_part(&mut b, graph, node, inputs, part, &mut copier)?,
                );
            }
            (_, Some(mut cuts)) => {
                let x = node.inputs[0];
                for ((cut, held), &size) in
                    cuts.iter_mut().zip(&parts[&x]).zip(graph.fact(x).dims())
                {
                    if let Some((held, own)) = held.as_ref().zip(range_of(*cut, size)) {
                        let [start, end] = [own.start, own.end].map(|at| at - held.start);
                        *cut = if matches!(cut, Cut::Index(_)) {
                            Cut::Index(Bound::Constant(start))
                        } else {
                            Cut::between(start, Some(end))
                        };
                    }
                }
                let y = b.cut(narrowed[&x], cuts)?;
                copier.bind(&b, node.outputs[0], y);
            }
            _ => copier.copy(&mut b, node)?,
        }
    }
    let outputs = copier.values(&mut b, &graph.outputs);
    let mut graph = b.finish(outputs);
    prune(&mut graph);
    Ok(graph)
}

/// The `wanted` part of a tensor, of which `x` is the `held` one.
fn within(b: &mut Builder, x: Value, held: Option<&Part>, wanted: &Part) -> Result<Value> {
    let (mut cuts, mut shape) = (vec![Cut::WHOLE; wanted.len()], b.shape(x));
    for (axis, range) in wanted.iter().enumerate() {
        let Some(range) = range else { continue };
        let start =
            range.start - held.and_then(|held| held[axis].as_ref()).map_or(0, |held| held.start);
        let count = range.end - range.start;
        cuts[axis] = if shape[axis].fixed().is_some() {
            Cut::between(start, Some(start + count))
        } else {
            Cut::Index(Bound::Constant(start))
        };
        shape[axis] = Dim::Fixed(count);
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
        let size = |(range, &size): (&Option<Range<i64>>, &Dim)| {
            range.as_ref().map_or(size, |range| Dim::Fixed(range.end - range.start))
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
            let range = part[axis].clone().unwrap_or(0..sizes[axis].fixed().unwrap_or(0));
            let [first, last] = [range.start, range.end - 1]
                .map(|at| at * sliding.stride - sliding.padding_at(size)[0]);
            border[axis] = [(-first).max(0), (last + sliding.extent() - size).max(0)];
        }
        window.padding = Padding::Valid;
        inputs[0] = b.pad(inputs[0], &border, None)?;
    }
    b.push(op, &inputs)
}
