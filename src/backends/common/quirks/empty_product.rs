//! BATCH_MATMUL of TensorFlow Lite 2.14 leaves its result unwritten if it has nothing to sum. So
//! each sum gets one more term, which is zero.

use crate::ir::build::Pads;
use crate::ir::operators::BatchMatMul;
use crate::ir::rule::{need, require};
use crate::ir::{Builder, Pending, Value, may_be_empty};
use crate::support::diagnostic::Result;

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&op, &[left, right]) = (need!(node.op.get::<BatchMatMul>()), node.inputs) else {
        return Ok(None);
    };
    let summed = [(left, !op.adj_x), (right, op.adj_y)]
        .map(|(x, is_last)| (x, b.rank(x) - if is_last { 1 } else { 2 }));
    let depths = summed.map(|(x, axis)| b.shape(x)[axis]);
    // In self-attention the result is empty too.
    require!(
        depths
            .iter()
            .all(|depth| may_be_empty(&[*depth]) && !node.results[0].dims().contains(depth))
    );
    let mut inputs = Vec::new();
    for (x, axis) in summed {
        let mut border = vec![[0; 2]; b.rank(x)];
        border[axis][1] = 1;
        inputs.push(b.pad(x, &border, None)?);
    }
    node.pass_on(b, op, &inputs, node.results.to_vec()).map(Some)
}
