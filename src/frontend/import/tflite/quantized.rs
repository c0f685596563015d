//! Tells a file whose activations are quantized from one in which only the weights are.

use crate::ir::operators::{Gather, Reshape};
use crate::ir::{Graph, Program};
use crate::support::diagnostic::{Result, error};

pub fn refuse(program: &Program) -> Result<()> {
    if program.graphs().any(has_quantized_activations) {
        let error = error!(UnsupportedUse, "its activations are quantized");
        return Err(error.with_help("convert the float model that it was made from"));
    }
    Ok(())
}

/// Rows that are looked up in a quantized table are still weights.
fn has_quantized_activations(graph: &Graph) -> bool {
    let mut is_looked_up = vec![false; graph.value_count()];
    let mut found = graph.facts(&graph.inputs).iter().any(|input| input.quant.is_some());
    for node in &graph.nodes {
        let moves_weights = (node.op.is::<Gather>() || node.op == Reshape)
            && node
                .operands()
                .take(1)
                .all(|x| is_looked_up[x.index()] || graph.fact(x).tensor().is_some());
        for &result in &node.outputs {
            is_looked_up[result.index()] = moves_weights;
            found |= graph.fact(result).quant.is_some() && !moves_weights;
        }
        found |= node.op.subgraphs().any(has_quantized_activations);
    }
    found || graph.facts(&graph.outputs).iter().any(|output| output.quant.is_some())
}
