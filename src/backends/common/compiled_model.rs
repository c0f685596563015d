//! What LiteRT's CompiledModel refuses, on any accelerator. Its kernels are the Interpreter's.

use std::collections::HashSet;

use super::kernels::Kernel;
use super::largest::LargestSizes;
use super::obstacle::Obstacle;
use super::on_cpu::OnCpu;
use super::site::{Site, computed_early, interface};
use crate::ir::DType::{Bool, F16, F32, I8, I32, I64, U8};
use crate::ir::Graph;
use crate::ir::operators::While;
use crate::ir::{DType, EntryPoint, Fact, Program, Role, Value, fixed_dims};
use crate::support::schema::BuiltinOperator as B;

pub const MAX_RANK: usize = 8;

/// The types that its buffers can be read and written in.
pub const END_TYPES: &[DType] = &[F32, F16, I8, U8, I32, I64, Bool];

/// The kernels that run while the graph is prepared, if their operands are known by then.
const RUN_EARLY: &[B] = &[
    B::BROADCAST_ARGS,
    B::CONCATENATION,
    B::GATHER,
    B::MUL,
    B::RANGE,
    B::REDUCE_PROD,
    B::RESHAPE,
    B::STRIDED_SLICE,
    B::TILE,
];

pub fn obstacle(site: &Site) -> Option<Obstacle> {
    if site.op.slot(Role::State).is_some() {
        let help = "leave out --rnn, or pass --rnn loop or --rnn unrolled";
        return Obstacle::new(format!("refuses the variable tensors of {}", site.name()), help);
    }
    let reason = || format!("takes at most {MAX_RANK} dimensions, not {}", site.rank());
    (site.rank() > MAX_RANK).then(|| Obstacle::new(reason(), "merge axes in the model"))?
}

pub fn obstacles_of_signatures(program: &Program) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    for entry @ EntryPoint { outputs, graph, .. } in &program.entries {
        for (name, fact) in interface(entry) {
            let help = "cast or reshape it in the model, or pin it with --input-shape";
            if !END_TYPES.contains(&fact.dtype) || fact.rank().is_none_or(|rank| rank > MAX_RANK) {
                obstacles.extend(Obstacle::new(
                    format!("has no buffer for `{name}`, which is {fact}"),
                    help,
                ));
            }
        }
        obstacles.extend(unbindable_outputs(graph).into_iter().filter_map(|slot| {
            Obstacle::new(
                format!("cannot bind a buffer to `{}`", outputs[slot]),
                "use --target compiled",
            )
        }));
        obstacles.extend(unsized_outputs(entry).filter_map(|(name, _)| {
            let help = "pin the inputs with --input-shape; if their contents decide the size, pad the output in the model";
            Obstacle::new(format!("makes each buffer before it runs, and the size of `{name}` is not known then"), help)
        }));
    }
    obstacles
}

/// The places of the outputs that cannot be given a buffer, although their shapes are fixed: dynamic
/// tensors, and those that are computed while the graph is prepared.
pub fn unbindable_outputs(graph: &Graph) -> Vec<usize> {
    let (producers, early) = (graph.producers(), computed_early(graph));
    let is_unbindable = |&slot: &usize| {
        let output = graph.outputs[slot];
        let Some(site) =
            producers[output.index()].map(|index| Site::of(graph, &graph.nodes[index]))
        else {
            return false;
        };
        let is_early = early.contains(&output) && site.code != B::MAXIMUM;
        fixed_dims(graph.fact(output).dims()).is_some() && (is_early || site.makes_dynamic())
    };
    (0..graph.outputs.len()).filter(is_unbindable).collect()
}

/// The runtime works out sizes from those of the inputs, but stops at the first dynamic tensor. A later
/// output keeps the size that it had, and overruns its buffer. A delegate may reorder the nodes, so
/// any output may be a later one.
fn unsized_outputs(entry: &EntryPoint) -> impl Iterator<Item = (&String, &Value)> {
    let graph = &entry.graph;
    let is_free = |value: &Value| fixed_dims(graph.fact(*value).dims()).is_none();
    let stops = graph.outputs.iter().any(is_free)
        && (!graph.inputs.iter().any(is_free) || has_dynamic_tensor(graph));
    let outputs = entry.outputs.iter().zip(&graph.outputs);
    outputs.filter(move |&(_, value)| stops && is_free(value))
}

/// Whether an output can outgrow the size that the file declares for it, unknown to the runtime.
pub fn may_overrun(entry: &EntryPoint) -> bool {
    let largest = LargestSizes::of_outputs(&entry.graph);
    let mut sizes = unsized_outputs(entry).flat_map(|(_, &y)| entry.graph.fact(y).dims());
    sizes.any(|&size| largest.get(size).is_none())
}

fn has_dynamic_tensor(graph: &Graph) -> bool {
    let is_free = |fact: &Fact| fixed_dims(fact.dims()).is_none();
    let mut early = HashSet::new();
    graph.nodes.iter().any(|node| {
        let (site, results) = (Site::of(graph, node), graph.facts(&node.outputs));
        let is_early = |value| early.contains(&value) || graph.fact(value).tensor().is_some();
        let is_dynamic = if node.op.is::<While>() || node.op.is::<OnCpu>() {
            node.op.subgraphs().any(has_dynamic_tensor)
        } else {
            let has_sizes = site.computed_sizes().next().is_some();
            let follows_operands = has_sizes || site.x.iter().any(is_free);
            site.computed_sizes().any(|slot| !is_early(node.inputs[slot]))
                || !has_sizes && node.op.subgraphs().next().is_none() && site.makes_dynamic()
                || node.op.subgraphs().any(has_dynamic_tensor)
                || Kernel::of(&node.op, site.x).is_dynamic && !site.has_fixed_shapes()
                || results
                    .iter()
                    .any(|y| y.dtype == DType::String || is_free(y) && !follows_operands)
        };
        if site.code == B::SHAPE || RUN_EARLY.contains(&site.code) && node.operands().all(is_early)
        {
            early.extend(node.outputs.iter().copied());
        }
        is_dynamic
    })
}
