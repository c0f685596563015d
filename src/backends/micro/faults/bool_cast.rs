//! Before February 2024, a CAST of bools writes nothing and reports success. A CAST to bools came in 2026.

use super::fault::{Fault, Remedy, gives};
use crate::backends::micro::editor::Editor;
use crate::ir::operators::{Binary, Cast, Select};
use crate::ir::rule::one;
use crate::ir::{DType, Fact, Node, Tensor, Value, element_count};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

pub const FROM: Fault = Fault {
    case: "for bools, on older releases",
    is_met: |site| site.code == B::CAST && site.x[Cast::INPUT].dtype == DType::Bool,
    remedy: Remedy::Form(select),
    is_silent: true,
};

pub const TO: Fault = Fault {
    case: "for bools, on older releases",
    is_met: |site| site.code == B::CAST && gives(site, DType::Bool),
    remedy: Remedy::Form(compare),
    is_silent: true,
};

fn compare(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let mut x = node.inputs[Cast::INPUT];
    if !matches!(e.fact(x).dtype, DType::F32 | DType::I32) {
        x = e.add(Cast { to: DType::I32 }, &[x], x)?;
    }
    // Comparisons broadcast over four axes at most.
    if e.dims(x).len() > 4 {
        x = e.reshaped(x, &[element_count(&e.dims(x))])?;
    }
    let zero = e.constant(Fact::constant(Tensor::from_floats(e.fact(x).dtype, &[], [0.0])?));
    let y = e.add(Binary::NotEqual.plain(), &[x, zero], node.outputs[0])?;
    one(e.as_result(node, y))
}

fn select(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (x, result) = (node.inputs[Cast::INPUT], e.fact(node.outputs[0]).stored_type());
    let dtype = if result == DType::F32 { result } else { DType::I8 };
    let [yes, no] = [1.0, 0.0].map(|number| Tensor::from_floats(dtype, &[], [number]));
    let [yes, no] = [yes?, no?].map(|number| e.constant(Fact::constant(number)));
    let numbers = e.add(Select, &[x, yes, no], yes)?;
    one(if dtype == result { Ok(numbers) } else { e.repeat(node, &[numbers]) })
}
