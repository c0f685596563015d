//! Given no images, XNNPACK's convolutions, pools and block moves leave the height and width of their
//! result unset. No element is wrong, but an output has the wrong shape. A RESHAPE restores it.

use std::collections::HashSet;

use crate::ir::operators::{
    Conv2d, DepthToSpace, DepthwiseConv2d, Pool, Reshape, SpaceToDepth, TransposeConv2d,
};
use crate::ir::{Fact, Graph, Node, Tensor, fixed_dims, may_be_empty};
use crate::support::diagnostic::Origin;

pub fn restore_shapes(graph: &mut Graph) {
    let mut unset = HashSet::new();
    for node in graph.nodes.iter().filter(|node| node.op != Reshape) {
        let op = &node.op;
        let is_source = op.is::<Conv2d>()
            || op.is::<DepthwiseConv2d>()
            || op.is::<TransposeConv2d>()
            || op.is::<Pool>()
            || op.is::<SpaceToDepth>()
            || op.is::<DepthToSpace>();
        let may_be_none =
            |image: &Fact| image.rank() == Some(4) && may_be_empty(&image.dims()[..1]);
        let images = node.outputs.iter().filter(|&&result| may_be_none(graph.fact(result)));
        if is_source || !unset.is_empty() && node.operands().any(|x| unset.contains(&x)) {
            unset.extend(images.copied());
        }
    }
    for slot in 0..graph.outputs.len() {
        let (output, fact) = (graph.outputs[slot], graph.fact(graph.outputs[slot]).clone());
        let Some(image) = unset.contains(&output).then(|| fixed_dims(&fact.dims()[1..])).flatten()
        else {
            continue;
        };
        let sizes =
            graph.add_value(Fact::constant(Tensor::from_i32s(&[4], &[&[-1], &image[..]].concat())));
        graph.outputs[slot] = graph.add_value(fact);
        let (inputs, outputs) = (vec![output, sizes], vec![graph.outputs[slot]]);
        graph.nodes.push(Node { op: Reshape.into(), inputs, outputs, origin: Origin::default() });
    }
}
