//! LiteRT's `CompiledModel`, beyond what holds for the `Interpreter`.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::Findings;
use crate::backends::by_code;
use crate::ir::DType;
use crate::tflite::inspect::node::Node;
use crate::tflite::read::model::{Model, Subgraph, Tensor};

pub fn judge(model: &Model, mut found: Findings) -> Findings {
    if model.tensors().any(|tensor| tensor.is_variable) {
        found.fail("it has variable tensors, as a fused LSTM does");
    }
    if model.tensors().any(|tensor| tensor.shape.len() > by_code::MAX_COMPILED_RANK) {
        found.doubt(format!("a tensor has over {} dimensions", by_code::MAX_COMPILED_RANK));
    }
    let is_dynamic = model.nodes().any(may_make_dynamic);
    let entries = model.signatures.iter().map(|signature| signature.subgraph).chain([0]);
    for graph in IndexSet::<_>::from_iter(entries).into_iter().map(|at| &model.subgraphs[at]) {
        for end in graph.inputs.iter().chain(&graph.outputs).map(|&end| &graph.tensors[end]) {
            if !by_code::COMPILED_END_TYPES.contains(&end.kind.dtype()) {
                found.doubt(format!("it may have no buffer for {}", end.kind.name()));
            }
        }
        if HashSet::<&usize>::from_iter(&graph.outputs).len() < graph.outputs.len() {
            found.doubt("two outputs are one tensor, and it finds only one of them by name");
        }
        if !outputs_are_sized(model, graph, is_dynamic) {
            found.doubt("it makes each buffer before it runs, and an output may have no size then");
        }
    }
    found
}

fn may_make_dynamic(node: Node) -> bool {
    let is_free = |tensor: &Tensor| tensor.has_free_size() || tensor.kind.dtype() == DType::String;
    let has_free_result = node.outputs().any(is_free);
    node.computed_sizes().next().is_some()
        || has_free_result && !node.inputs().any(is_free)
        || match node.builtin() {
            "CUSTOM" | "WHERE" | "UNIQUE" => true,
            "NON_MAX_SUPPRESSION_V4" | "NON_MAX_SUPPRESSION_V5" => true,
            "SLICE" | "TOPK_V2" | "IF" | "WHILE" => has_free_result,
            _ => false,
        }
}

/// Whether each output is computed from the inputs' values, in a tensor that is not dynamic.
fn outputs_are_sized(model: &Model, graph: &Subgraph, model_is_dynamic: bool) -> bool {
    let mut late: HashSet<_> = graph.inputs.iter().copied().collect();
    let mut sized = HashSet::new();
    for node in model.nodes_of(graph) {
        let reads_late = node.operator.inputs.iter().flatten().any(|input| late.contains(input));
        if reads_late && !matches!(node.builtin(), "SHAPE" | "RANK") {
            late.extend(&node.operator.outputs);
            let is_nested = matches!(node.builtin(), "IF" | "WHILE");
            let is_static = !(may_make_dynamic(node) || is_nested && model_is_dynamic);
            sized.extend(node.operator.outputs.iter().filter(|_| is_static).copied());
        }
    }
    let is_sized = |&output: &usize| {
        sized.contains(&output) && !(model_is_dynamic && graph.tensors[output].has_free_size())
    };
    graph.outputs.iter().all(is_sized)
}
