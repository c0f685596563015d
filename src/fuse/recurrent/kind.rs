//! Tells recurrent layers from other loops, which the report leaves out.

use super::scan::{Role, Scan};
use crate::ir::operators::{BatchMatMul, Conv2d, Conv3d, FullyConnected, ShapeOf};
use crate::ir::{DType, Node, Op};

pub fn is_convolution(op: &Op) -> bool {
    op.is::<Conv2d>() || op.is::<Conv3d>()
}

/// Whether a carried variable passes through a matrix product or a convolution.
pub fn is_recurrent(scan: &Scan) -> bool {
    let from_state = reached(scan, is_state);
    let is_product = |node: &&Node| {
        node.op.is::<FullyConnected>() || node.op.is::<BatchMatMul>() || is_convolution(&node.op)
    };
    let mut products = scan.step.nodes.iter().filter(is_product);
    products.any(|node| node.operands().any(|operand| from_state[operand.index()]))
}

/// A layer takes a new input at each step. An iteration does not, and a decoder picks its next
/// input itself, as a token.
pub fn is_layer(scan: &Scan) -> bool {
    let step = &scan.step;
    let from_state = reached(scan, is_state);
    let from_counter = reached(scan, |_, dtype| dtype.is_integer());
    let picks_tokens =
        step.outputs.iter().any(|&y| from_state[y.index()] && step.fact(y).dtype.is_integer());
    let takes_input =
        step.outputs.iter().any(|&y| from_state[y.index()] && from_counter[y.index()]);
    takes_input && !picks_tokens
}

fn is_state(role: Role, dtype: DType) -> bool {
    role == Role::Carried && dtype.is_float()
}

/// For each value of the step, whether its elements depend on those of a chosen variable.
fn reached(scan: &Scan, is_chosen: fn(Role, DType) -> bool) -> Vec<bool> {
    let mut reached = vec![false; scan.step.value_count()];
    for (input, &role) in scan.step.inputs.iter().zip(&scan.roles) {
        reached[input.index()] = is_chosen(role, scan.step.fact(*input).dtype);
    }
    for node in scan.step.nodes.iter().filter(|node| node.op != ShapeOf) {
        let is_reached = node.operands().any(|operand| reached[operand.index()]);
        node.outputs.iter().for_each(|output| reached[output.index()] = is_reached);
    }
    reached
}
