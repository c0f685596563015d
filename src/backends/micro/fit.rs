//! Fits a program that Micro can run to a device: cheaper forms, the order of its nodes, and tiles.

use super::arena::{Arena, Build, Effort, Sharing, Usage, plan_memory, sharing_of};
use super::editor::{Form, replace_runs, rewrite};
use super::faults::Convolution;
use super::{cheaper, faults, tiling};
use crate::backends::common::lifetimes::bytes_of;
use crate::backends::common::quirks::{OutputBuffers, guard_memory};
use crate::backends::common::site::Site;
use crate::backends::figures::{Device, LayerCost, RamBudget};
use crate::ir::operators::window_mut;
use crate::ir::rule::{need, one};
use crate::ir::{Graph, Node, Program, Value};
use crate::passes::schedule::{Memory, schedule};
use crate::support::diagnostic::{Diagnostic, Result, error};

/// Without a budget, faster forms may raise the peak by this many bytes, or by this part of it.
const SPARE_BYTES: u64 = 4096;
const SPARE_PART: u64 = 16;

pub fn guard(program: &mut Program) {
    guard_memory(program, OutputBuffers::OfRuntime, |_| {});
}

/// Gives the size of the arena.
pub fn plan(program: &mut Program, device: &Device) -> u64 {
    let effort = if device.max_ram.is_some() { Effort::Thorough } else { Effort::Quick };
    plan_memory(program, device.kernels.into(), effort)
}

pub fn fit(program: &mut Program, device: &Device) -> Result<()> {
    let (build, arena_of) = (Build::from(device.kernels), |it: &Program| finished(it, device).1);
    if device.may_round_otherwise {
        let instructions = cheaper::instructions(program, build);
        let form =
            |site: &Site| cheaper::sum_form(site, instructions).or_else(|| faults::remedy(site));
        program.graphs_mut().for_each(|graph| rewrite(graph, &form));
    }
    let mut ordered = program.clone();
    // Once the highest peak is tiled, lower ones count.
    let tie = u64::from(device.max_ram.is_some());
    if reorder(&mut ordered.entries[0].graph) && arena_of(&ordered) < arena_of(program) + tie {
        *program = ordered;
    }
    let most = match device.max_ram {
        Some(budget) => meet(program, budget, device)?,
        None => u64::MAX,
    };
    if device.optimizes {
        let usage = Usage::of(program, build);
        let spare =
            SPARE_BYTES.max(usage.peak() / SPARE_PART).min(most.saturating_sub(usage.least) / 2);
        let forms =
            cheaper::roomy_forms(&program.entries[0].graph, &usage, usage.peak() + spare, build);
        if !forms.is_empty() {
            let mut faster = program.clone();
            replace_runs(&mut faster.entries[0].graph, forms, &faults::remedy)?;
            if device.max_ram.is_none() || arena_of(&faster) <= most {
                *program = faster;
            }
        }
    }
    Ok(())
}

/// A copy that is ready to be written, and its arena.
fn finished(program: &Program, device: &Device) -> (Program, u64) {
    let mut finished = program.clone();
    guard(&mut finished);
    let arena = plan(&mut finished, device);
    (finished, arena)
}

/// Gives the bytes that the arena may have.
fn meet(program: &mut Program, budget: RamBudget, device: &Device) -> Result<u64> {
    let (build, arena_of) = (Build::from(device.kernels), |it: &Program| finished(it, device).1);
    let is_met = |arena: u64| matches!(budget, RamBudget::Bytes(bytes) if arena <= bytes);
    let mut best = tiling::tile(program, budget, build, &arena_of);
    if !is_met(best.1) && sample_shortcuts(&mut program.entries[0].graph) {
        reorder(&mut program.entries[0].graph);
        best =
            std::cmp::min_by_key(best, tiling::tile(program, budget, build, &arena_of), |it| it.1);
    }
    *program = best.0;
    match budget {
        RamBudget::Least => Ok(best.1),
        RamBudget::Bytes(bytes) if is_met(best.1) => Ok(bytes),
        RamBudget::Bytes(bytes) => Err(over_budget(&finished(program, device).0, bytes, build)),
    }
}

/// A strided 1x1 convolution, as on a ResNet's shortcut, reads few of its pixels. Those are less to keep than its
/// operand or its result. Says whether there was one.
fn sample_shortcuts(graph: &mut Graph) -> bool {
    let operand = |site: &Site| {
        Convolution::of(site)
            .filter(|c| c.taps() == 1 && c.window.strides != [1, 1])
            .map(|_| bytes_of(&site.x[0]))
    };
    let largest = graph.nodes.iter().filter_map(|node| operand(&Site::of(graph, node))).max();
    let form = |site: &Site| -> Option<Form> {
        // The others are far from the peak, and each new operator takes room.
        operand(site).filter(|&bytes| Some(2 * bytes) > largest)?;
        Some(|e, node| {
            let (mut node, sizes) = (node.clone(), e.sizes(node.inputs[0]));
            let strides = std::mem::replace(&mut need!(window_mut(&mut node.op)).strides, [1, 1]);
            let cuts = [1, 2].map(|axis| (axis, [0, sizes[axis], strides[axis - 1]]));
            node.inputs[0] = e.sliced(node.inputs[0], &cuts)?;
            one(e.repeat(&node, &node.inputs))
        })
    };
    let count = graph.nodes.len();
    rewrite(graph, &form);
    graph.nodes.len() > count
}

/// `program` is the one that needs least.
fn over_budget(program: &Program, budget: u64, build: Build) -> Diagnostic {
    let arena = Arena::of(program, build);
    let (least, layers) = (arena.bytes(), arena.layer_costs());
    let error = error!(
        OverBudget,
        "--max-ram is {budget} bytes, and the least arena that was found has {least}"
    );
    let Some(peak) = LayerCost::peak(&layers) else { return error };
    let (operator, live, rest) =
        (&peak.operator, peak.live_bytes, least.saturating_sub(peak.live_bytes));
    let help = format!(
        "{live} bytes live at this {operator}, and Micro needs {rest} more; allow that much, or make the model smaller there"
    );
    error.at(&peak.origin).with_help(help)
}

/// Says whether it changed the order, here or in a subgraph.
fn reorder(graph: &mut Graph) -> bool {
    let inner = graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut());
    let has_changed = inner.fold(false, |so_far, inner| so_far | reorder(inner));
    let bytes = |value: Value| {
        Some(graph.fact(value)).filter(|it| it.tensor().is_none()).map_or(0, bytes_of)
    };
    let works_in_place = |node: &Node| !matches!(sharing_of(graph, node), Sharing::None);
    let memory = Memory { bytes: &bytes, works_in_place: &works_in_place };
    let Some(order) = schedule(graph, &memory) else { return has_changed };
    let mut nodes = Vec::from_iter(graph.nodes.drain(..).map(Some));
    graph.nodes.extend(order.into_iter().filter_map(|index| nodes[index].take()));
    true
}
