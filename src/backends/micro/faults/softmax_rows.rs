//! ESP-NN sizes the buffer of an int8 SOFTMAX by the second axis, and fills it along the last.

use super::fault::{Fault, Remedy, gives};
use crate::backends::micro::editor::{Editor, declared};
use crate::ir::operators::Normalize;
use crate::ir::rule::{need, one};
use crate::ir::{DType, Node, Value, element_count};
use crate::support::diagnostic::Result;

pub const FAULT: Fault = Fault {
    case: "at this rank in int8, on ESP-NN",
    is_met: |site| {
        *site.op == Normalize::Softmax && gives(site, DType::I8) && {
            let sizes = declared(&site.x[Normalize::INPUT]);
            sizes.get(1) < sizes.last()
        }
    },
    remedy: Remedy::Form(of_matrix),
    is_silent: true,
};

fn of_matrix(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let dims = e.dims(node.inputs[Normalize::INPUT]);
    let (&width, rows) = need!(dims.split_last());
    let matrix = e.reshaped(node.inputs[Normalize::INPUT], &[element_count(rows), width])?;
    let y = e.repeat(node, &[matrix])?;
    one(e.as_result(node, y))
}
