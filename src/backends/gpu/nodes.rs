//! Decides on one node: what to rewrite, and what keeps a file from the accelerator.

use super::kernels::{Placement, placement};
use super::{faults, gaps};
use crate::backends::common::obstacle::Obstacle;
use crate::backends::common::site::Site;
use crate::backends::common::substitute::first_of;
use crate::ir::operators::{Attention, TopK};
use crate::ir::rule::require;
use crate::ir::{Builder, DType, Graph, Node, Pending, Value};
use crate::support::diagnostic::Result;

/// Mends a node that it would get wrong, if that costs a CPU little.
pub fn mend(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let site = Site::pending(b, node);
    // All get it, so that the versions in a finished file show that none is left.
    if *node.op == TopK {
        return faults::top_k::later_version(b, node);
    }
    require!(matches!(placement(&site), Placement::Faulty(_)) && !node.op.is::<Attention>());
    if let Some(values) = first_of(faults::AT_ANY_SIZE, b, node)? {
        return Ok(Some(values));
    }
    // With more dynamic dimensions, a RESHAPE would make a dynamic tensor.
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
