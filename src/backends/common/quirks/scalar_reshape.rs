//! An empty tensor does not count as a constant, so a RESHAPE to a scalar would make a dynamic tensor.
//! CompiledModel refuses that as an output, and the GPU accelerator anywhere. So it gets no shape.

use crate::ir::Graph;
use crate::ir::operators::Reshape;

pub fn drop_empty_shapes(graph: &mut Graph) {
    for index in 0..graph.nodes.len() {
        let node = &graph.nodes[index];
        let to_scalar = node.op == Reshape && graph.fact(node.outputs[0]).rank() == Some(0);
        let node = &mut graph.nodes[index];
        if to_scalar {
            node.inputs.truncate(Reshape::SHAPE);
        }
        node.op.subgraphs_mut().for_each(drop_empty_shapes);
    }
}
