//! Which frames of each value a call needs, and so which it computes and which it keeps.

use std::collections::HashMap;
use std::ops::Range;

use super::flow::{Flow, Flows};
use crate::ir::{Graph, Value};

/// What a call does for one value.
#[derive(Clone, Default)]
pub struct Frames {
    /// In ascending order. If some are kept, the last of these starts where those end.
    pub computed: Vec<Range<i64>>,
    /// Those that earlier calls have computed.
    pub kept: Range<i64>,
}

/// `outputs` has the frames that are wanted of each output that streams.
pub fn frames(
    graph: &Graph,
    flows: &Flows,
    outputs: &[(Value, Range<i64>)],
) -> HashMap<Value, Frames> {
    let mut wanted = HashMap::<Value, Vec<Range<i64>>>::new();
    outputs.iter().for_each(|(y, frames)| wanted.entry(*y).or_default().push(frames.clone()));
    let mut all = HashMap::new();
    for (node, rule) in graph.nodes.iter().zip(&flows.rules).rev() {
        let Some(rule) = rule else {
            for (x, flow) in node.operands().filter_map(|x| Some((x, flows.get(x)?))) {
                wanted.entry(x).or_default().push(0..flow.length);
            }
            continue;
        };
        let results = Vec::from_iter(node.outputs.iter().filter_map(|&y| Some((y, flows.get(y)?))));
        let whole_blocks = |frames: &Range<i64>| {
            let blocks = rule.blocks(frames);
            blocks.start * rule.block..blocks.end * rule.block
        };
        let of_all = results.iter().filter_map(|(y, _)| wanted.get(y)).flatten();
        let of_all = merged(of_all.map(whole_blocks).collect());
        let shared = match rule.only_moves() {
            true => Frames { computed: of_all, kept: 0..0 },
            false => with_memory(results[0].1, &of_all, rule.has_memory()),
        };
        for (frames, follower) in
            shared.computed.iter().flat_map(|it| rule.followers.iter().map(move |x| (it, x)))
        {
            let (x, mut needed) =
                (node.inputs[follower.slot], follower.span.needed(&rule.blocks(frames)));
            if let Some(flow) = flows.get(x).filter(|_| !flows.is_sequence) {
                needed = needed.start.max(0)..needed.end.min(flow.length);
            }
            wanted.entry(x).or_default().extend(Some(needed).filter(|needed| !needed.is_empty()));
        }
        for (y, flow) in results {
            // Each result keeps only what its own readers want.
            let own = with_memory(flow, wanted.get(&y).map_or(&[][..], Vec::as_slice), false).kept;
            let kept = if rule.only_moves() { 0..0 } else { own };
            all.insert(y, Frames { computed: shared.computed.clone(), kept });
        }
    }
    for (x, flow) in graph.inputs.iter().filter_map(|&x| Some((x, flows.get(x)?))) {
        all.insert(x, with_memory(flow, wanted.get(&x).map_or(&[][..], Vec::as_slice), true));
    }
    all
}

/// Joins the ranges that touch.
fn merged(mut ranges: Vec<Range<i64>>) -> Vec<Range<i64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        last.end = if touches { last.end.max(next.end) } else { last.end };
        touches
    });
    ranges
}

/// The steady frames are computed once, when they are the newest, and the edges in each call.
fn with_memory(flow: &Flow, wanted: &[Range<i64>], takes_every_frame: bool) -> Frames {
    let hull = |from: i64, to: i64| {
        let parts = wanted.iter().map(|range| range.start.max(from)..range.end.min(to));
        parts.filter(|part| !part.is_empty()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    };
    let Range { start, end } = flow.steady;
    let (left, steady, right) = (hull(i64::MIN, start), hull(start, end), hull(end, i64::MAX));
    let newest = start.max(end - flow.rate)..end;
    let kept = steady.as_ref().map_or(0..0, |steady| steady.start.min(newest.start)..newest.start);
    let steady = if kept.is_empty() && !takes_every_frame { steady } else { Some(newest) };
    let tail = steady.into_iter().chain(right).reduce(|a, b| a.start..b.end);
    Frames { computed: merged(left.into_iter().chain(tail).collect()), kept }
}
