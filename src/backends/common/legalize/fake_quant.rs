//! Fake quantization in float32 builtins, step for step as its operators evaluate it.

use crate::ir::build::{Formulas, Term};
use crate::ir::operators::{FakeQuant, Rounding, SymmetricFakeQuant, Unary};
use crate::ir::rule::{need, one};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

pub fn expand(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let operands = need!(node.inputs.try_into().ok());
    match node.op.get() {
        Some(&op) => one(shifted(b, op, operands)),
        None => one(symmetric(b, *need!(node.op.get()), operands)),
    }
}

fn shifted(
    b: &mut Builder,
    FakeQuant { limits, rounding }: FakeQuant,
    operands: [Value; 3],
) -> Result<Value> {
    let [first, last] = limits.map(f64::from);
    b.formula(operands, |[x, low, high]| {
        if let Rounding::ToEven(step) = rounding {
            return (x.min(high).max(low) / f64::from(step)).unary(Unary::Round) * f64::from(step);
        }
        // A range from 0 to 0 gives zeros.
        let set = low.ne(0.0).or(high.ne(0.0));
        let width = (high - low).when(set, 1.0);
        let (step, inverse) = (width / (last - first), (last - first) / width);
        // The range is moved so that 0 is one of its quantized values.
        let zero = round_half_up((first - low / step).min(last).max(first));
        let (low, high) = ((first - zero) * step, (last - zero) * step);
        let shifted = x.min(high).max(low) - low;
        let integers =
            if rounding == Rounding::Divide { shifted / step } else { shifted * inverse };
        round_half_up(integers - round_half_up(-low * inverse)) * step.when(set, 0.0)
    })
}

fn symmetric(b: &mut Builder, op: SymmetricFakeQuant, operands: [Value; 3]) -> Result<Value> {
    let (SymmetricFakeQuant { clamps, half_up, .. }, [first, last]) =
        (op, op.limits.map(f64::from));
    b.formula(operands, |[x, low, high]| {
        let (from_low, from_high) = (scale_to(first, low), scale_to(last, high));
        // The end that needs the smaller scale stays, and the other moves to its last quantized value.
        let by_low = from_low.lt(from_high);
        let step = (low / first).when(by_low, high / last);
        let (low, high) = (low.when(by_low, first * step), (last * step).when(by_low, high));
        let integers = if clamps { x.min(high).max(low) } else { x } * from_low.min(from_high);
        (if half_up { round_half_up(integers) } else { integers.unary(Unary::Round) }) * step
    })
}

fn round_half_up(x: Term) -> Term {
    (x + 0.5).floor()
}

/// The scale that takes one end of the range to this quantized value, if both are on the same side of 0.
fn scale_to(integer: f64, end: Term) -> Term {
    (integer / end).when((end * integer).gt(0.0), f64::from(f32::MAX))
}
