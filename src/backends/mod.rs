//! What a runtime needs, as opposed to what operators mean.
//!
//! - `kernels` says which types and ranks each builtin's kernel takes.
//! - `float64` computes in integers, or in float32, what the source computes in float64.
//! - `legalize` writes virtual operators, and those that their kernel does not take, in others.
//! - `quirks` avoids faults: cases that a kernel accepts and then gets wrong.
//! - `compiled`, `gpu` and `micro` have the tables and the rewrites of the other targets, and
//!   `substitute` the rewrites that they share.
//! - `on_cpu` keeps nodes from every delegate, and `editor` adds nodes to a finished graph.
//! - `npu` has what Vela puts on an Ethos-U.
//! - `integer` says how each target computes on quantized reals.
//! - `check` holds the finished program against each target, and `by_code` lends the tables to `inspect`.

pub mod by_code;
mod check;
mod compiled;
mod editor;
mod float64;
mod gpu;
pub mod integer;
mod kernels;
mod largest;
mod legalize;
pub mod micro;
mod npu;
mod on_cpu;
mod quirks;
mod site;
mod substitute;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use crate::ir::build::Reshapes;
use crate::ir::operators::{Refused, Reshape};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Graph, Node, Pending, Program, Rewrite, Value, fixed_dims, fold};
use crate::options::Target;
use crate::passes::prune::prune;
use crate::report::CpuOperator;
use crate::support::diagnostic::Result;

pub use check::{Fit, check, micro_refusal};
pub use float64::replace_float64;
pub use gpu::guard as guard_gpu;
pub use gpu::half::fit as fit_float16;
pub use largest::LargestSizes;
pub use on_cpu::OnCpu;
pub use quirks::{guard_memory, keep_off_compiled_model};
pub use site::Site;

type Rewrites = LazyLock<Vec<Rewrite>>;

/// Every file must be right on the Interpreter too, where its author will try it first.
fn rewrites(first: &[Rewrite], last: &[&[Rewrite]]) -> Vec<Rewrite> {
    [first, legalize::REWRITES, quirks::REWRITES, &last.concat()].concat()
}

const FIRST: &[Rewrite] = &[fold_constants, merge_reshapes];

static LITERT: Rewrites = LazyLock::new(|| rewrites(&[], &[]));
static MENDED: Rewrites = LazyLock::new(|| rewrites(&[], &[quirks::OF_GPU, &[gpu::mend]]));
static GPU: Rewrites = LazyLock::new(|| rewrites(FIRST, &[quirks::OF_GPU, &[gpu::improve]]));
static MICRO: Rewrites = LazyLock::new(|| rewrites(FIRST, &[&[micro::replace]]));
static NPU: Rewrites = LazyLock::new(|| rewrites(FIRST, &[&[npu::improve]]));

/// Leaves only nodes that LiteRT runs rightly, and [`Refused`] ones. Those that `target` cannot run are
/// replaced where there is a way, and else left for [`check`].
pub fn legalize(program: &mut Program, target: Target, is_integer: bool) {
    let rewrites = match target {
        Target::Interpreter | Target::Compiled if is_integer => &LITERT,
        // Variable tensors keep the GPU accelerator from loading a file at all.
        Target::Interpreter | Target::Compiled if program.has_variable_tensors() => &LITERT,
        Target::Interpreter | Target::Compiled => &MENDED,
        Target::Gpu => &GPU,
        Target::Micro => &MICRO,
        Target::Npu => &NPU,
    };
    let is_mended = std::ptr::eq(rewrites, &MENDED) || target == Target::Gpu;
    for graph in program.graphs_mut() {
        let mut has_update = false;
        graph.walk(&mut |_, node| has_update |= gpu::corner::is_unclamped(node));
        if is_mended && has_update {
            rewrite(graph, &[gpu::corner::clamp], &gpu::corner::is_unclamped);
        }
        for forms in gpu::half::SAFE_FORMS.into_iter().filter(|_| target == Target::Gpu) {
            rewrite(graph, forms, &|_| true);
        }
        rewrite(graph, rewrites, &|_| true);
    }
}

/// The operators that the accelerator of `target` leaves to the CPU, if it has one.
pub fn cpu_operators(program: &Program, target: Target) -> Option<Vec<CpuOperator>> {
    match target {
        Target::Gpu => Some(gpu::cpu_operators(program)),
        Target::Npu => Some(npu::cpu_operators(program)),
        _ => None,
    }
}

/// Unrolling leaves operators on constants, if optimization is off.
fn fold_constants(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(node.results.len() == 1 && b.facts(node.inputs).iter().all(|x| x.tensor().is_some()));
    let folded = fold(node.op, b.facts(node.inputs), &node.results[0])?;
    Ok(folded.map(|tensor| vec![b.constant(tensor)]))
}

/// Rewrites reshape their results back, often to a rank that the target lacks.
fn merge_reshapes(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Reshape);
    let (x, shape) = (node.inputs[Reshape::INPUT], node.results[0].dims());
    let [source, _] = need!(b.operands_of(x, Reshape));
    require!(fixed_dims(shape).is_some() && b.fact(source).shape.is_some() && b.shape(x) != shape);
    one(b.reshape_to(x, shape))
}

type Filter<'a> = &'a dyn Fn(&Node) -> bool;

/// Offers each node that passes the filter to `rewrites`, also in loops and branches.
pub fn rewrite(graph: &mut Graph, rewrites: &'static [Rewrite], is_offered: Filter) {
    if rewrite_nested(graph, rewrites, is_offered) {
        prune(graph);
    }
}

/// Says whether anything changed.
fn rewrite_nested(graph: &mut Graph, rewrites: &'static [Rewrite], is_offered: Filter) -> bool {
    let subgraphs = graph.nodes.iter_mut().flat_map(|node| node.op.subgraphs_mut());
    let inner_changed = subgraphs
        .fold(false, |changed, inner| rewrite_nested(inner, rewrites, is_offered) | changed);
    let before = (graph.value_count(), graph.nodes.len());
    let (rewritten, failures) = Builder::rewritten(std::mem::take(graph), rewrites, is_offered);
    *graph = rewritten;
    let changed =
        inner_changed || !failures.is_empty() || before != (graph.value_count(), graph.nodes.len());
    for (index, reason) in failures {
        let node = &graph.nodes[index];
        let reason = Some(reason.within(node.origin.op()).at(&node.origin));
        let results = graph.facts(&node.outputs).iter().map(|result| result.dtype).collect();
        graph.nodes[index].op = Refused { reason, results, must_run: node.has_effect() }.into();
    }
    changed
}
