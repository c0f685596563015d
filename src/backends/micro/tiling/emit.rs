//! Writes a region as its tiles.

use std::ops::Range;

use super::region::{Region, Source, Step, Tile};
use super::stage::{Rule, Stage};
use crate::backends::micro::editor::Editor;
use crate::backends::micro::faults::Convolution;
use crate::ir::operators::*;
use crate::ir::{Dim, Node, Value};
use crate::support::diagnostic::{Result, ensure, error};

/// A tensor that holds these indices of a slab.
type Part = (Value, Range<i64>);

/// Gives the region's result. `nodes` are its own, and the tiles compute these `ranges` in turn.
pub fn tiled(
    e: &mut Editor,
    region: &Region,
    nodes: &[Node],
    ranges: &[Range<i64>],
) -> Result<Value> {
    let node_of = |step: &Step| &nodes[step.stage.node - region.nodes().start];
    let mut given = Vec::from_iter(region.slabs.iter().map(|slab| slab.value));
    for step in &region.steps {
        let pairs = step.stage.followers.iter().zip(&step.operands);
        pairs.for_each(|(follower, &slab)| given[slab] = node_of(step).inputs[follower.slot]);
    }
    // All tiles take their parts at the start. A given tensor then ends, and its memory is free part by part.
    let mut tiles = Vec::new();
    e.set_origin(&nodes[0]);
    for range in ranges {
        let (mut tile, mut parts) = (Tile::default(), Vec::new());
        region.trace(range.clone(), &mut tile).ok_or_else(|| error!(Limit, "a tile is empty"))?;
        for ((slab, wanted), &x) in region.slabs.iter().zip(&tile.wanted).zip(&given) {
            let whole = (x, 0..e.sizes(x)[slab.axis]);
            parts.push(match slab.source {
                Source::Consumed => (cut(e, &whole, slab.axis, wanted)?, wanted.clone()),
                _ => whole,
            });
        }
        tiles.push((tile.wanted, parts));
    }
    let (axis, mut results) = (region.slabs[0].axis, Vec::new());
    for (wanted, mut parts) in tiles {
        for step @ Step { stage, result, operands } in region.steps.iter().rev() {
            let (mut node, wanted) = (node_of(step).clone(), &wanted[*result]);
            e.set_origin(&node);
            let padding = Convolution::of(&e.site(&node)).map(|whole| whole.padding());
            for (follower, &slab) in stage.followers.iter().zip(operands) {
                let read = stage.read(follower, wanted);
                node.inputs[follower.slot] = cut(e, &parts[slab], follower.axis, &read)?;
            }
            parts[*result] = (compute(e, stage, node, wanted, padding)?, stage.computed(wanted));
        }
        results.push(cut(e, &parts[0], axis, &wanted[0])?);
    }
    if ranges[0].start > 0 {
        results.reverse();
    }
    e.joined(results, axis)
}

fn cut(e: &mut Editor, (x, held): &Part, axis: usize, wanted: &Range<i64>) -> Result<Value> {
    e.part(*x, axis, wanted.start - held.start..wanted.end - held.start)
}

/// `node` has the parts as its operands. `padding` is that of the whole, if it is a convolution.
fn compute(
    e: &mut Editor,
    stage: &Stage,
    mut node: Node,
    wanted: &Range<i64>,
    padding: Option<[[i64; 2]; 2]>,
) -> Result<Value> {
    let (computed, mut dims) = (stage.computed(wanted), e.dims(node.outputs[0]));
    dims[stage.axis] = Dim::Fixed(computed.end - computed.start);
    match stage.rule {
        Rule::Plain | Rule::Same(_) => {}
        Rule::Reshape => return e.reshaped(node.inputs[Reshape::INPUT], &dims),
        Rule::Pad => {
            let mut border = e.fact(node.inputs[Pad::BORDER]).ints().unwrap_or_default();
            border[2 * stage.axis..][..2].copy_from_slice(&stage.padding(wanted));
            if border.iter().all(|&count| count == 0) {
                return Ok(node.inputs[Pad::INPUT]);
            }
            node.inputs[Pad::BORDER] = e.ints(&[dims.len() as i64, 2], &border);
        }
        Rule::Crop => {
            let (mut starts, mut sizes) = (stage.starts.clone(), e.sizes(node.outputs[0]));
            (starts[stage.axis], sizes[stage.axis]) = (0, computed.end - computed.start);
            if e.dims(node.inputs[0]) == dims {
                return Ok(node.inputs[0]);
            }
            (node.op, node.inputs) =
                (Slice.into(), vec![node.inputs[0], e.vector(&starts), e.vector(&sizes)]);
        }
        Rule::Resize(_) => {
            node.inputs[ResizeNearest::SIZE] =
                e.vector(&[1, 2].map(|at| dims[at].fixed().unwrap_or(1)))
        }
        Rule::Valid(_) => {
            if let Some(mut padding) = padding {
                padding[stage.axis - 1] = stage.padding(wanted);
                node.inputs[0] = e.padded(node.inputs[0], padding)?;
            }
            window_mut(&mut node.op).into_iter().for_each(|window| window.padding = Padding::Valid);
        }
    }
    let y = e.repeat(&node, &node.inputs)?;
    ensure!(e.dims(y) == dims, UnsupportedUse, "a tile of it is {}", e.fact(y));
    Ok(y)
}
