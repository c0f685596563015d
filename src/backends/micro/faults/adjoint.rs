//! If one right matrix serves several left ones, BATCH_MATMUL stacks those. Before April 2026 it does
//! so even if they are to be transposed.

use super::fault::{Fault, Remedy};
use crate::backends::micro::editor::{Editor, declared};
use crate::ir::operators::BatchMatMul;
use crate::ir::rule::{need, one};
use crate::ir::{Node, Value};
use crate::support::diagnostic::Result;

pub const FAULT: Fault = Fault {
    case: "with a transposed left operand here, on older releases",
    is_met: |site| {
        let count = |slot: usize| declared(&site.x[slot]).into_iter().nth_back(2);
        site.op.get().is_some_and(|op: &BatchMatMul| op.adj_x)
            && count(BatchMatMul::RIGHT) == Some(1)
            && count(BatchMatMul::LEFT) > Some(1)
    },
    remedy: Remedy::Form(transpose_first),
    is_silent: true,
};

fn transpose_first(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (&op, &[left, right]) = (need!(node.op.get()), &node.inputs[..]) else { return Ok(None) };
    let rank = e.dims(left).len();
    let mut order = Vec::from_iter(0..rank as i64);
    order.swap(rank - 2, rank - 1);
    let left = e.transposed(left, &order)?;
    one(e.add(BatchMatMul { adj_x: false, ..op }, &[left, right], node.outputs[0]))
}
