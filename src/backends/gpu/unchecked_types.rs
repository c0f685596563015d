//! The GPU accelerator checks the types of only those tensors that lie in the arena. The inputs of a
//! loop's body or a branch do not, and neither do a branch's outputs. It claims a node whose int64
//! tensors are all among those, and then fails to load or to run. A copy puts one in the arena.

use std::collections::HashSet;

use super::kernels::lacks_type;
use crate::backends::common::editor::Editor;
use crate::backends::common::on_cpu::delegated_subgraphs_mut;
use crate::backends::common::site::{Site, computed_early};
use crate::ir::operators::While;
use crate::ir::{Graph, Value};

pub fn expose(graph: &mut Graph) {
    for node in &mut graph.nodes {
        let is_loop = node.op.is::<While>();
        for (index, inner) in delegated_subgraphs_mut(node).enumerate() {
            expose(inner);
            let is_condition = is_loop && index == 0;
            if !is_condition {
                add_copies(inner, !is_loop);
            }
        }
    }
}

/// Whether [`expose`] would change a finished graph.
pub fn has_any(graph: &Graph) -> bool {
    let mut exposed = graph.clone();
    expose(&mut exposed);
    let [mut before, mut after] = [0; 2];
    graph.walk(&mut |_, _| before += 1);
    exposed.walk(&mut |_, _| after += 1);
    after > before
}

fn add_copies(graph: &mut Graph, is_branch: bool) {
    let mut unchecked: HashSet<Value> = computed_early(graph);
    unchecked.extend(&graph.inputs);
    unchecked.extend(graph.outputs.iter().filter(|_| is_branch));
    for mut node in std::mem::take(&mut graph.nodes) {
        let site = Site::of(graph, &node);
        let tensors = node.operands().chain(node.outputs.iter().copied());
        let odd = Vec::from_iter(tensors.filter(|&value| lacks_type(&site, graph.fact(value))));
        // It refuses a branch with a dynamic dimension anyway.
        if is_branch && !site.has_fixed_shapes() || !odd.iter().all(|x| unchecked.contains(x)) {
            graph.nodes.push(node);
            continue;
        }
        let origin = node.origin.clone();
        let mut editor = Editor { graph, origin: &origin };
        let is_result = |y: &Value| is_branch && node.outputs.contains(y) && odd.contains(y);
        if let Some(slot) = editor.graph.outputs.iter().position(is_result) {
            editor.graph.nodes.push(node);
            editor.graph.outputs[slot] = editor.copy(editor.graph.outputs[slot]);
            continue;
        }
        let is_given = |x: &&mut Value| odd.contains(x) && editor.graph.inputs.contains(x);
        if let Some(operand) = node.inputs.iter_mut().find(is_given) {
            *operand = editor.copy(*operand);
        }
        graph.nodes.push(node);
    }
}
