//! From early 2025 to May 2026, CMSIS-NN reads four sizes for an int8 PAD of any rank, and takes a
//! vector for one number in an int8 MAXIMUM or MINIMUM.

use super::fault::{Fault, Remedy, gives};
use crate::backends::micro::editor::Editor;
use crate::ir::operators::Pad;
use crate::ir::rule::{need, one};
use crate::ir::{DType, Dim, Fact, Node, Value};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

pub const PAD: Fault = Fault {
    case: "at this rank in int8, on CMSIS-NN",
    is_met: |site| *site.op == Pad && gives(site, DType::I8) && site.x[0].dims().len() < 4,
    remedy: Remedy::Form(pad_images),
    is_silent: true,
};

pub const EXTREME: Fault = Fault {
    is_met: |site| {
        matches!(site.code, B::MAXIMUM | B::MINIMUM)
            && gives(site, DType::I8)
            && site.x.iter().any(is_vector)
    },
    remedy: Remedy::Form(compare_rows),
    ..PAD
};

fn is_vector(fact: &Fact) -> bool {
    matches!(fact.dims(), [Dim::Fixed(2..)])
}

fn pad_images(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (mut inputs, border) = (node.inputs.clone(), need!(e.fact(node.inputs[1]).ints()));
    inputs[Pad::INPUT] = e.with_leading_ones(inputs[Pad::INPUT], 4)?;
    inputs[Pad::BORDER] = e.ints(&[4, 2], &[vec![0; 8 - border.len()], border].concat());
    let y = e.repeat(node, &inputs)?;
    one(e.as_result(node, y))
}

fn compare_rows(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let mut inputs = node.inputs.clone();
    for input in &mut inputs {
        if is_vector(e.fact(*input)) {
            *input = e.with_leading_ones(*input, 2)?;
        }
    }
    let y = e.repeat(node, &inputs)?;
    one(e.as_result(node, y))
}
