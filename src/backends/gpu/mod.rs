//! LiteRT's WebGPU accelerator.
//!
//! It claims the nodes that it believes it can run, takes the largest connected part of those, and
//! leaves the rest to the CPU. It gets some of what it claims wrong.
//!
//! - `kernels` says what it does with a node.
//! - `faults` and `corner` rewrite nodes that it would get wrong, and `merges` and `lanes` mend what it
//!   gets wrong between nodes. Files for any LiteRT target need those.
//! - `gaps` rewrites what it would leave to the CPU.
//! - `half` makes a program right in float16.
//! - `partition` works out what it takes in the end.

pub mod corner;
mod faults;
mod gaps;
pub mod half;
mod kernels;
mod lanes;
mod merges;
mod partition;

use super::check::Obstacle;
use super::compiled::may_overrun;
use super::on_cpu::{delegated_subgraphs_mut, move_to_cpu};
use super::site::{Site, computed_early};
use super::substitute::first_of;
use crate::ir::operators::{Attention, Reshape, Unique, Where};
use crate::ir::rule::require;
use crate::ir::{Builder, DType, Graph, Node, Pending, Program, Value};
use crate::options::Target;
use crate::support::diagnostic::Result;
use kernels::{Placement, placement};

pub use kernels::lacks_type;
pub use partition::cpu_operators;

/// Mends a node that it would get wrong, if that costs a CPU little.
pub fn mend(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let site = Site::pending(b, node);
    require!(matches!(placement(&site), Placement::Faulty(_)) && !node.op.is::<Attention>());
    if let Some(values) = first_of(faults::AT_ANY_SIZE, b, node)? {
        return Ok(Some(values));
    }
    // With more free sizes, a RESHAPE would make a dynamic tensor.
    require!(
        Site::pending(b, node).tensors().all(|fact| fact
            .dims()
            .iter()
            .filter(|dim| dim.fixed().is_none())
            .count()
            <= 1)
    );
    first_of(faults::REWRITES, b, node)
}

/// Avoids the faults that no rewrite of one node could. It adds nodes that nothing reads.
pub fn guard(program: &mut Program, target: Target) -> Result<()> {
    let is_for_cpu = matches!(target, Target::Interpreter | Target::Compiled);
    if target != Target::Gpu && !(is_for_cpu && may_load(program)) {
        return Ok(());
    }
    let (entries, has_initializer) = (program.entries.len(), program.initializer.is_some());
    let mut graphs = program.graphs_mut().enumerate();
    graphs.try_for_each(|(at, graph)| {
        guard_graph(graph, has_initializer && at < entries, !is_for_cpu)
    })
}

fn guard_graph(graph: &mut Graph, starts_on_cpu: bool, is_for_gpu: bool) -> Result<()> {
    for inner in graph.nodes.iter_mut().flat_map(delegated_subgraphs_mut) {
        guard_graph(inner, false, is_for_gpu)?;
    }
    let mut reasons = lanes::clear(graph, is_for_gpu);
    for (node, reason) in graph.nodes.iter().zip(&mut reasons) {
        // XNNPACK would lose its fast kernel for attention.
        if fault(graph, node).is_some() && !node.op.is::<Attention>() {
            *reason = Some("its kernel gets this form wrong");
        }
    }
    move_to_cpu(graph, &reasons)?;
    merges::keep_apart(graph, starts_on_cpu, is_for_gpu);
    Ok(())
}

/// It refuses variable tensors, and tensors whose sizes depend on contents.
fn may_load(program: &Program) -> bool {
    let has_dynamic_tensor = |graph: &Graph| {
        let early = computed_early(graph);
        graph.nodes.iter().any(|node| {
            let site = Site::of(graph, node);
            let mut sizes = site.computed_sizes().map(|slot| node.inputs[slot]);
            node.op == Where
                || node.op == Unique
                || node.op != Reshape && sizes.any(|size| !early.contains(&size))
        })
    };
    !program.has_variable_tensors()
        && !program
            .entries
            .iter()
            .any(|entry| may_overrun(entry) || has_dynamic_tensor(&entry.graph))
}

/// Gets a node onto the GPU if there is a way, and else makes sure that the CPU runs it.
pub fn improve(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let site = Site::pending(b, node);
    let placement = placement(&site);
    require!(placement != Placement::Gpu);
    let found = if site.has_fixed_shapes() { first_of(gaps::REWRITES, b, node)? } else { None };
    found.map_or_else(|| mend(b, node), |values| Ok(Some(values)))
}

/// What keeps a file from loading, although its shapes are fixed. `is_offered` is false for a node on the CPU.
pub fn obstacle(site: &Site, is_offered: bool) -> Option<Obstacle> {
    // It lays out the result as a constant in one place, and as a computed tensor in another.
    let expands_int8 = site.name() == "DEQUANTIZE" && site.x[0].dtype == DType::I8;
    if is_offered && expands_int8 && site.is_constant(0) && site.rank() == 2 {
        return Obstacle::new(
            "cannot load a matrix that is expanded from int8",
            "use --target gpu",
        );
    }
    let is_dynamic = site.op.subgraphs().next().is_none() && site.makes_dynamic()
        || site.y.is_some_and(|y| y.dtype == DType::String);
    let help = "make its sizes, axes and ids constants, or use --target compiled";
    is_dynamic.then(|| {
        Obstacle::new(format!("refuses the dynamic tensor that {} makes here", site.name()), help)
    })?
}

/// How it would get a node wrong.
pub fn fault(graph: &Graph, node: &Node) -> Option<Obstacle> {
    let site = Site::of(graph, node);
    let Placement::Faulty(case) = placement(&site) else { return None };
    Obstacle::new(
        format!("gets {} wrong {case}", site.name()),
        "use --target compiled, or write this otherwise in the model",
    )
}
