//! Computes the layers that set the peak in strips or by groups of channels, so that the arena meets a budget.
//! The results keep their bytes.
//!
//! - `stage` says how one node computes a part, and `region` what a run of them then takes.
//! - `search` proposes regions by those estimates, and `emit` writes them.
//! - This file plans the best proposals, since only that gives their true size.

mod emit;
mod region;
mod search;
mod stage;
#[cfg(test)]
mod tests;

use super::arena::{Build, Usage};
use super::editor::{Editor, Replacement, replace_runs};
use super::{cheaper, faults};
use crate::backends::common::site::Site;
use crate::backends::figures::RamBudget;
use crate::ir::{Node, Program, Value};
use crate::support::diagnostic::Result;
use region::Source;
use search::{Tiling, tilings};

/// For [`RamBudget::Least`], as a share of the model's work.
const MOST_EXTRA_WORK: f64 = 0.25;

/// An estimate may be this much above the true size.
const ESTIMATE_ERROR: f64 = 1.02;

/// The search for the least arena tries so many tilings, or as many as have so many nodes in all.
const MIN_TRIALS: usize = 8;
const MAX_PLANNED_NODES: usize = 1 << 12;

/// Gives the arena of a program once that is finished and planned.
pub type ArenaOf<'a> = &'a dyn Fn(&Program) -> u64;

/// The program with the tiles that meet the budget, or else with those that come nearest, and its arena.
pub fn tile(
    program: &Program,
    budget: RamBudget,
    build: Build,
    arena_of: ArenaOf,
) -> (Program, u64) {
    let untiled = arena_of(program);
    if matches!(budget, RamBudget::Bytes(bytes) if untiled <= bytes) {
        return (program.clone(), untiled);
    }
    let (usage, work) = (Usage::of(program, build), work_of(program));
    let mut tilings = tilings(&program.entries[0].graph, &usage, build, work.max(1.0));
    let tried = |tiling: &Tiling, most: u64| {
        // The direction decides how well the tensors pack.
        let trials = [false, true].into_iter().filter_map(|starts_backward| {
            let tiled = apply(program, tiling, starts_backward, build).ok()?;
            let arena = (Usage::of(&tiled, build).least <= most).then(|| arena_of(&tiled))?;
            (arena <= most).then_some((tiled, arena))
        });
        trials.min_by_key(|&(_, arena)| arena)
    };
    let may_fit = |tiling: &Tiling, bytes: u64| {
        tiling.estimate(&usage) as f64 <= bytes as f64 * ESTIMATE_ERROR
    };
    let mut most_work = f64::INFINITY;
    match budget {
        RamBudget::Bytes(bytes) => {
            tilings.sort_by(|a, b| a.work.total_cmp(&b.work));
            let mut trials = tilings.iter().filter(|it| may_fit(it, bytes));
            if let Some(found) = trials.find_map(|tiling| tried(tiling, bytes)) {
                return found;
            }
        }
        RamBudget::Least => most_work = work * MOST_EXTRA_WORK,
    }
    tilings.retain(|tiling| tiling.work <= most_work);
    tilings.sort_by_key(|tiling| (tiling.estimate(&usage), tiling.work as u64));
    let (mut best, mut least) = (program.clone(), untiled);
    for tiling in tilings.iter().take(MIN_TRIALS.max(MAX_PLANNED_NODES / usage.live.len().max(1))) {
        if may_fit(tiling, least)
            && let Some((tiled, arena)) = tried(tiling, least - 1)
            && work_of(&tiled) - work <= most_work
        {
            (best, least) = (tiled, arena);
        }
    }
    (best, least)
}

fn work_of(program: &Program) -> f64 {
    let mut work = 0.0;
    program.entries[0].graph.walk(&mut |graph, node| work += graph.work(node).total() as f64);
    work
}

fn apply(
    program: &Program,
    tiling: &Tiling,
    starts_backward: bool,
    build: Build,
) -> Result<Program> {
    // A region that consumes the last one's result goes the other way. What it has yet to read and what it has
    // written can then lie at opposite ends of the memory, with all the room in one piece between them.
    let mut last: Option<(Value, bool)> = None;
    let runs = tiling.regions().into_iter().map(|(region, ends)| {
        let mut consumed = region.slabs.iter().filter(|slab| slab.source == Source::Consumed);
        let source = last.filter(|&(result, _)| consumed.any(|slab| slab.value == result));
        let is_backward = source.map_or(starts_backward, |(_, was_backward)| !was_backward);
        last = Some((region.slabs[0].value, is_backward));
        let parts = region.parts(ends, is_backward);
        let write = move |e: &mut Editor, nodes: &[Node]| emit::tiled(e, region, nodes, &parts);
        Replacement { nodes: region.nodes(), write: Box::new(write) }
    });
    let mut tiled = program.clone();
    let form = |site: &Site| cheaper::copy_form(site, build).or_else(|| faults::remedy(site));
    replace_runs(&mut tiled.entries[0].graph, runs.collect(), &form)?;
    Ok(tiled)
}
