//! Finds bodies that are placeholders.

use crate::ir::Graph;
use crate::ir::operators::{Binary, ShapeOf};

pub const REASON: &str = "its body is a stub, whose results do not depend on its arguments";

/// Whether the graph has inputs, and no element of any reaches an output or an effect.
pub fn ignores_inputs(graph: &Graph) -> bool {
    let mut reached = vec![false; graph.value_count()];
    graph.inputs.iter().for_each(|input| reached[input.index()] = true);
    for node in &graph.nodes {
        let zeroed =
            || graph.facts(&node.inputs).iter().any(|factor| factor.uniform() == Some(0.0));
        let erases = node.op == ShapeOf || node.op == Binary::Mul.plain() && zeroed();
        let depends = !erases && node.operands().any(|operand| reached[operand.index()]);
        if depends && node.has_effect() {
            return false;
        }
        node.outputs.iter().for_each(|output| reached[output.index()] = depends);
    }
    !graph.inputs.is_empty() && !graph.outputs.iter().any(|output| reached[output.index()])
}
