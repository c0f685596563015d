//! Finds the longest run of layers that float16 can carry, in an entry that failed its trial whole.

use std::collections::HashSet;
use std::ops::Range;

use super::exact::Kept;
use super::trial::Trial;
use crate::backends::common::on_cpu::Reason;
use crate::backends::gpu::kernels::sums_products;
use crate::support::diagnostic::Origin;

const LOSSY: Reason = "in float16 the outputs were too far off, in a trial";

/// The GPU takes one part of a graph, so the run starts at the first layer or ends at the last. It
/// holds none of the `steps` of a recurrent cell, where the error depends much on the inputs.
pub fn most_on_gpu(trial: &Trial, kept: Kept, steps: &HashSet<Origin>) -> Kept {
    let nodes = &trial.entry.graph.nodes;
    let only = |run: Range<usize>| {
        let mut kept = kept.clone();
        for (at, node) in nodes.iter().enumerate() {
            if !run.contains(&at) || steps.contains(&node.origin) {
                kept.add(node, LOSSY);
            }
        }
        kept
    };
    let is_layer = |&at: &usize| sums_products(&nodes[at].op) && !steps.contains(&nodes[at].origin);
    let layers = Vec::from_iter((0..nodes.len()).filter(is_layer));
    let (Some(&first), Some(&last)) = (layers.first(), layers.last()) else { return only(0..0) };
    let passes = |run: &Range<usize>| trial.run(&only(run.clone())).passes(trial);
    if passes(&(first..last + 1)) {
        return only(first..last + 1);
    }
    let fronts = Vec::from_iter(layers.iter().map(|&end| first..end + 1));
    let backs = Vec::from_iter(layers.iter().rev().map(|&start| start..last + 1));
    // A bisection ends next to a run that it has seen pass.
    let longest = |runs: Vec<Range<usize>>| {
        let count = runs[..runs.len() - 1].partition_point(passes);
        count.checked_sub(1).map(|at| (count, runs[at].clone()))
    };
    let best =
        [longest(backs), longest(fronts)].into_iter().flatten().max_by_key(|(count, _)| *count);
    only(best.map_or(0..0, |(_, run)| run))
}
