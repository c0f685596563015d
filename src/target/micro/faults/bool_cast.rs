//! Before February 2024, a CAST of bools writes nothing and reports success.

use super::{Fault, Remedy};
use crate::diagnostic::Result;
use crate::ir::{DType, Fact, Node, Tensor, Value};
use crate::operators::{Cast, Select};
use crate::rule::one;
use crate::schema::BuiltinOperator as B;
use crate::target::micro::editor::Editor;

pub const FAULT: Fault = Fault {
    case: "for bools, on older releases",
    is_met: |site| site.code == B::CAST && site.x[Cast::INPUT].dtype == DType::Bool,
    remedy: Remedy::Form(select),
    is_silent: true,
};

fn select(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (x, result) = (node.inputs[Cast::INPUT], e.fact(node.outputs[0]).stored_type());
    let dtype = if result == DType::F32 { result } else { DType::I8 };
    let [yes, no] = [1.0, 0.0].map(|number| Tensor::from_floats(dtype, &[], [number]));
    let [yes, no] = [yes?, no?].map(|number| e.constant(Fact::constant(number)));
    let numbers = e.add(Select, &[x, yes, no], yes)?;
    one(if dtype == result { Ok(numbers) } else { e.repeat(node, &[numbers]) })
}
