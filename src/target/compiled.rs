//! What LiteRT's CompiledModel refuses, on any accelerator. Its kernels are the Interpreter's.

use std::collections::HashSet;

use super::check::Obstacle;
use super::site::{Site, computed_early};
use crate::ir::DType::{Bool, F16, F32, I8, I32, I64, U8};
use crate::ir::{DType, Dim, EntryPoint, Program, Role, fixed_dims};
use crate::schema::BuiltinOperator as B;
use crate::target::Graph;

const MAX_RANK: usize = 8;

/// The types that its buffers can be read and written in.
const END_TYPES: &[DType] = &[F32, F16, I8, U8, I32, I64, Bool];

pub fn obstacle(site: &Site) -> Option<Obstacle> {
    if site.op.slot(Role::State).is_some() {
        let help = "leave out --rnn, or pass --rnn loop or --rnn unrolled";
        return Obstacle::new(format!("refuses the variable tensors of {}", site.name()), help);
    }
    let reason = || format!("takes at most {MAX_RANK} dimensions, not {}", site.rank());
    (site.rank() > MAX_RANK).then(|| Obstacle::new(reason(), "merge axes in the model"))?
}

pub fn obstacles_at_ends(program: &Program) -> Vec<Obstacle> {
    let mut obstacles = Vec::new();
    for entry @ EntryPoint { inputs, outputs, graph, .. } in &program.entries {
        for (name, &value) in
            inputs.iter().zip(&graph.inputs).chain(outputs.iter().zip(&graph.outputs))
        {
            let (fact, help) = (
                graph.fact(value),
                "cast or reshape it in the model, or pin it with --input-shape",
            );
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
        obstacles.extend(unsized_outputs(entry).filter_map(|name| {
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

/// The runtime works out sizes from those of the inputs, but not past an operator whose contents or
/// whose loop decide one.
fn unsized_outputs(entry: &EntryPoint) -> impl Iterator<Item = &String> {
    let graph = &entry.graph;
    let is_free = |value: &_| graph.fact(*value).dims().iter().any(|dim| dim.fixed().is_none());
    let mut late = HashSet::new();
    let has_free = graph.outputs.iter().any(is_free);
    let early = if has_free { computed_early(graph) } else { HashSet::new() };
    for node in graph.nodes.iter().take_while(|_| has_free) {
        let is_early = |value| early.contains(&value) || graph.fact(value).tensor().is_some();
        let site = Site::of(graph, node);
        let is_late = node.operands().any(|x| late.contains(&x))
            || site.computed_sizes().any(|slot| !is_early(node.inputs[slot]))
            || super::kernels::Kernel::of(&node.op, site.x).is_dynamic;
        if is_late {
            late.extend(node.outputs.iter().copied());
        }
    }
    let given: Vec<Dim> =
        graph.facts(&graph.inputs).iter().flat_map(|input| input.dims().to_vec()).collect();
    let is_unknown = move |value| {
        let mut dims = graph.fact(value).dims().iter();
        (late.contains(&value) || fixed_dims(&given).is_some())
            && dims.any(|dim| dim.fixed().is_none() && !given.contains(dim))
    };
    entry
        .outputs
        .iter()
        .zip(&graph.outputs)
        .filter(move |&(_, &value)| is_unknown(value))
        .map(|(name, _)| name)
}
