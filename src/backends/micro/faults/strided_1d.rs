//! On Helium, CMSIS-NN has a routine for int8 images of one row. With a stride it is right only if the
//! windows end where the input does. An image of one column takes the general routine.

use super::convolution::Convolution;
use super::fault::{Fault, Remedy, gives};
use crate::backends::micro::editor::Editor;
use crate::ir::operators::window_mut;
use crate::ir::rule::{need, one};
use crate::ir::{DType, Node, Value};
use crate::support::diagnostic::Result;

pub const FAULT: Fault = Fault {
    case: "for a strided image of one row, on CMSIS-NN with Helium",
    is_met: |site| gives(site, DType::I8) && Convolution::of(site).is_some_and(|c| is_faulty(&c)),
    remedy: Remedy::Form(as_column),
    is_silent: true,
};

fn is_faulty(c: &Convolution) -> bool {
    let stride = c.window.strides[1];
    // A depthwise convolution of one channel runs as a plain one.
    let takes_routine = (!c.is_depthwise || c.input_channels == 1)
        && (c.input[0], c.filter[0], c.window.dilations[1]) == (1, 1, 1)
        && c.filter[1] > 1
        && stride * c.input_channels % 4 == 0;
    takes_routine && (stride > 1 && c.overhang(1) != 0 || c.input[1] < c.filter[1])
}

fn as_column(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (mut op, mut inputs) = (node.op.clone(), node.inputs.clone());
    let window = need!(window_mut(&mut op));
    window.strides.reverse();
    window.dilations.reverse();
    for operand in &mut inputs[..2] {
        let mut dims = e.dims(*operand);
        dims.swap(1, 2);
        *operand = e.reshaped(*operand, &dims)?;
    }
    let y = e.add(op, &inputs, node.outputs[0])?;
    one(e.as_result(node, y))
}
