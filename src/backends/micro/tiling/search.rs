//! Finds the regions to tile.
//!
//! For each of many limits on the live bytes, dynamic programming over the nodes finds the cheapest way to stay
//! below it. Regions have a bounded length, so the time grows with the number of nodes.

use std::collections::HashSet;
use std::rc::Rc;

use super::region::{Context, Region, Tile, Tiles};
use super::stage::Stage;
use crate::backends::common::lifetimes::bytes_of;
use crate::backends::micro::arena::{Build, Usage};
use crate::ir::Graph;
use crate::support::cancel;

const MAX_REGION: usize = 20;

/// Each limit is this share of the next, down to a share of the peak.
const LIMIT_STEP: f64 = 0.975;
const LEAST_LIMIT: f64 = 1.0 / 64.0;

/// More tiles mean more work, and more copies of what operators keep. These are the shares of the model's work
/// that it would give for as many bytes as the limit.
const PRICES: [f64; 2] = [0.1, 10.0];

/// Regions with their tiles.
#[derive(Clone, Default)]
pub struct Tiling {
    last: Option<Rc<Choice>>,
    peak: u64,
    kept: u64,
    /// Beyond the model's own.
    pub work: f64,
}

struct Choice {
    region: Rc<Region>,
    ends: Vec<i64>,
    earlier: Option<Rc<Choice>>,
}

impl Tiling {
    /// In the order of the graph, each with the ends of its tiles.
    pub fn regions(&self) -> Vec<(&Region, &[i64])> {
        let choices = std::iter::successors(self.last.as_deref(), |it| it.earlier.as_deref());
        let mut all = Vec::from_iter(choices.map(|it| (&*it.region, &it.ends[..])));
        all.reverse();
        all
    }

    /// The arena, if the plan leaves no gaps.
    pub fn estimate(&self, usage: &Usage) -> u64 {
        usage.least - usage.peak() + self.peak + self.kept
    }
}

/// The tilings that are the cheapest for some limit. `work` is that of the graph.
pub fn tilings(graph: &Graph, usage: &Usage, build: Build, work: f64) -> Vec<Tiling> {
    let shares = std::iter::successors(Some(LIMIT_STEP), |share| Some(share * LIMIT_STEP));
    let shares = shares.take_while(|&share| share >= LEAST_LIMIT);
    let mut limits = Vec::from_iter(shares.map(|share| (share * usage.peak() as f64) as u64));
    limits.reverse();
    let (cx, mut tile) = (context(graph, build), Tile::default());
    let mut stages = std::collections::HashMap::new();
    let mut stage = |node: usize, axis: usize| {
        let new = || Stage::of(graph, node, axis, build).map(Rc::new);
        stages.entry((node, axis)).or_insert_with(new).clone()
    };
    // By the number of nodes that are done, by limit, and by price.
    let mut best = vec![vec![Some(PRICES.map(|_| Tiling::default())); limits.len()]];
    for (node, &live) in usage.live.iter().enumerate() {
        cancel::checkpoint();
        let untiled = best[node].iter().zip(&limits).map(|(before, &limit)| {
            let before = before.clone().filter(|_| live <= limit)?;
            Some(before.map(|tiling| Tiling { peak: tiling.peak.max(live), ..tiling }))
        });
        let mut now = Vec::from_iter(untiled);
        for region in regions_to(node, &cx, &mut stage) {
            let untiled = usage.live[region.nodes()].iter().copied().max().unwrap_or(0);
            let mut tiles: Option<Tiles> = None;
            for (level, &limit) in limits.iter().enumerate().filter(|&(_, &limit)| limit < untiled)
            {
                let Some(before) = &best[region.nodes().start][level] else { continue };
                // Tiles that are no fewer than under a lower limit would only be harder to pack.
                let count = tiles.as_ref().map_or(usize::MAX, |tiles| tiles.ends.len());
                let fewer = (count > 2).then(|| region.tiles(limit, &mut tile)).flatten();
                tiles = fewer.filter(|fewer| fewer.ends.len() < count).or(tiles);
                let Some(tiles) = &tiles else { continue };
                let cost = |price: f64, more: f64, kept: u64| {
                    more / work + price * kept as f64 / limit as f64
                };
                now[level] = Some(std::array::from_fn(|at| {
                    let Tiling { last, peak, kept, work } = &before[at];
                    let (kept, work) = (kept + tiles.kept, work + tiles.work);
                    match now[level].as_ref().map(|known| &known[at]) {
                        Some(it)
                            if cost(PRICES[at], it.work, it.kept)
                                <= cost(PRICES[at], work, kept) =>
                        {
                            it.clone()
                        }
                        _ => {
                            let (region, ends) = (region.clone(), tiles.ends.clone());
                            let last =
                                Some(Rc::new(Choice { region, ends, earlier: last.clone() }));
                            Tiling { last, peak: tiles.peak.max(*peak), kept, work }
                        }
                    }
                }));
            }
        }
        best.push(now);
        if let Some(unreachable) = node.checked_sub(MAX_REGION) {
            best[unreachable] = Vec::new();
        }
    }
    let (all, mut seen) = (best.pop().into_iter().flatten().flatten().flatten(), HashSet::new());
    all.filter(|tiling| seen.insert((tiling.peak, tiling.kept, tiling.work.to_bits()))).collect()
}

/// The regions that end with this node.
fn regions_to(
    node: usize,
    cx: &Context,
    stage: &mut impl FnMut(usize, usize) -> Option<Rc<Stage>>,
) -> Vec<Rc<Region>> {
    let &[y] = &cx.graph.nodes[node].outputs[..] else { return Vec::new() };
    let dims = cx.graph.fact(y).dims();
    let mut long = (0..dims.len()).filter(|&axis| dims[axis].fixed() > Some(1));
    let mut regions = Vec::new();
    for axis in long.next().into_iter().chain(long.next_back()) {
        let Some(mut region) = stage(node, axis).map(|last| Region::new(cx, last)) else {
            continue;
        };
        regions.push(Rc::new(region.clone()));
        while region.steps.len() < MAX_REGION && region.extend(cx, stage).is_some() {
            regions.push(Rc::new(region.clone()));
        }
    }
    regions
}

fn context(graph: &Graph, build: Build) -> Context<'_> {
    let last_uses = graph.last_uses();
    let bytes = |value| bytes_of(graph.fact(value));
    let mut ending = vec![0; graph.nodes.len() + 1];
    let computed = graph.nodes.iter().flat_map(|node| &node.outputs).chain(&graph.inputs);
    computed.for_each(|&value| ending[last_uses[value.index()]] += bytes(value));
    let mut live: u64 = graph.inputs.iter().map(|&x| bytes(x)).sum();
    let left = graph.nodes.iter().zip(ending).map(|(node, ending)| {
        live = live + node.outputs.iter().map(|&y| bytes(y)).sum::<u64>() - ending;
        live
    });
    Context { graph, build, left: left.collect(), last_uses }
}
