//! A float file that was made for LiteRT on a CPU is right on the accelerator, or does not load there.

use super::guard::guard;
use super::{corner, faults, half, nodes, unchecked_types};
use crate::backends::backend::Evidence;
use crate::backends::common::compiled_model::may_overrun;
use crate::backends::common::quirks::{self, OutputBuffers, guard_memory};
use crate::backends::common::rules::{self, Rules};
use crate::backends::common::site::{Site, computed_early};
use crate::backends::figures::Precision;
use crate::ir::operators::{Attention, Reshape, Unique, Where};
use crate::ir::{Graph, Program};
use crate::support::diagnostic::Result;

const CRASHES: &str =
    "LiteRT's GPU accelerator crashes as it loads fused attention. For it, use --target gpu.";

static PLAIN: Rules = Rules::new(|| rules::for_any_shapes(&[]));
static MENDING: Rules = Rules::new(|| {
    rules::for_any_shapes(&[
        quirks::OF_GPU,
        &[faults::beside_computed_weights, faults::hide_constant, nodes::mend],
    ])
});

pub fn legalize_for_cpu(program: &mut Program, is_integer: bool) {
    // Variable tensors keep the accelerator from loading a file at all.
    if is_integer || program.has_variable_tensors() {
        return rules::apply(program, &PLAIN);
    }
    corner::clamp_all(program);
    rules::apply(program, &MENDING);
}

/// The checks that were made for the GPU serve XNNPACK's float16 too.
pub fn fit_precision_for_cpu(program: &mut Program, evidence: &Evidence) -> Result<Precision> {
    match evidence.wants_float16 {
        true => half::fit(program, evidence, half::Delegate::Xnnpack),
        false => Ok(Precision::default()),
    }
}

/// Gives notes.
pub fn guard_for_cpu(
    program: &mut Program,
    is_integer: bool,
    buffers: OutputBuffers,
) -> Result<Vec<String>> {
    if !is_integer && may_load(program) {
        guard(program, false)?;
    }
    guard_memory(program, buffers, unchecked_types::expose);
    let mut has_attention = false;
    for graph in program.graphs() {
        graph.walk(&mut |_, node| has_attention |= node.op.is::<Attention>());
    }
    Ok(Vec::from_iter(has_attention.then(|| CRASHES.into())))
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
