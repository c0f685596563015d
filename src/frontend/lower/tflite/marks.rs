//! Quantized activations. An operator on them is lowered as it is in float32, and a `Quantize` marks each of
//! its tensors. `crate::quantize::prequantized` then makes an integer model of that, or a float one.

use crate::ir::build::Arithmetic;
use crate::ir::operators::{Binary, Concat, Fill, KeptState, Quantize, Reduce};
use crate::ir::source::{Attr, Attrs, Node};
use crate::ir::{Builder, DType, Effect, Op, QuantParams, Role, Scaling, Value};
use crate::support::diagnostic::Result;

const QUANTS: &str = "_operand_quants";

/// Past this many operators that only move a tensor it is marked again, which does no harm.
const MAX_MOVES: usize = 16;

pub fn set_operand_quants(attrs: &mut Attrs, quants: Vec<Option<QuantParams>>) {
    let attr = |quant: &Option<QuantParams>| {
        quant.map_or(Attr::Bool(false), |quant| Attr::Operator(Quantize(quant).into()))
    };
    if quants.iter().any(Option::is_some) {
        attrs.set(QUANTS, Attr::List(quants.iter().map(attr).collect()));
    }
}

/// By position, with those that are left out. It is empty if none is quantized.
pub fn operand_quants(attrs: &Attrs) -> Vec<Option<QuantParams>> {
    let Some(Attr::List(all)) = attrs.raw(QUANTS) else { return Vec::new() };
    let quant = |attr: &Attr| match attr {
        Attr::Operator(op) => op.get().map(|&Quantize(quant)| quant),
        _ => None,
    };
    all.iter().map(quant).collect()
}

pub fn mark_operands(b: &mut Builder, node: &Node, op: &Op, inputs: &mut [Value]) -> Result<()> {
    for (slot, (x, quant)) in inputs.iter_mut().zip(operand_quants(&node.attrs)).enumerate() {
        if *x != Value::ABSENT && op.role(slot) != Role::State {
            *x = mark(b, *x, quant)?;
        }
    }
    Ok(())
}

/// Marks the only operand of a node that is no decoded operator, if a loop, a branch or a variable has carried it.
pub fn mark_carried(b: &mut Builder, attrs: &Attrs, x: Value) -> Result<Value> {
    let is_carried = b.tensor(x).is_none()
        && b.producer(x).is_none_or(|node| node.op.integers().scaling == Scaling::Carries);
    mark(b, x, operand_quants(attrs).pop().flatten().filter(|_| is_carried))
}

pub fn mark_results(
    b: &mut Builder,
    node: &Node,
    op: &Op,
    mut results: Vec<Value>,
) -> Result<Vec<Value>> {
    let reals = Vec::from_iter(operand_quants(&node.attrs).into_iter().flatten());
    let zipped = results.iter_mut().zip(&node.results).filter(|_| copies_bytes(op));
    for (y, declared) in zipped {
        if let (&[from], Some(to)) = (&reals[..], declared.quant)
            && from != to
        {
            *y = reinterpreted(b, *y, from, to)?;
        }
    }
    results.into_iter().zip(&node.results).map(|(y, declared)| mark(b, y, declared.quant)).collect()
}

fn copies_bytes(op: &Op) -> bool {
    let is_arithmetic =
        op.effect() == Effect::ELEMENTWISE || op.is::<Reduce>() || op.is::<Concat>();
    op.integers().scaling == Scaling::Moves && !is_arithmetic
}

/// A kernel that copies the integers ignores their parameters. TensorFlow's converter may declare others for
/// the result, as behind the backward half of an LSTM.
fn reinterpreted(b: &mut Builder, y: Value, from: QuantParams, to: QuantParams) -> Result<Value> {
    let mut y = mark(b, y, Some(from))?;
    if from.scale != to.scale {
        let scaled = b.with_scalar(Binary::Mul, y, f64::from(to.scale / from.scale))?;
        y = mark(b, scaled, Some(QuantParams { zero: from.zero, ..to }))?;
    }
    match from.zero - to.zero {
        0 => Ok(y),
        shift => b.with_scalar(Binary::Add, y, f64::from(shift) * f64::from(to.scale)),
    }
}

/// An int32 holds more than float32 tells apart, so it needs no mark.
fn mark(b: &mut Builder, x: Value, quant: Option<QuantParams>) -> Result<Value> {
    let quant = quant.filter(|quant| quant.dtype != DType::I32 && b.dtype(x) == DType::F32);
    match quant.map(|quant| quant.in_bytes_of(DType::I8)) {
        Some(quant) if !is_marked(b, x, quant) => b.push(Quantize(quant), &[x]),
        _ => Ok(x),
    }
}

fn is_marked(b: &Builder, mut x: Value, quant: QuantParams) -> bool {
    for _ in 0..MAX_MOVES {
        let Some(node) = b.producer(x) else { break };
        if node.op == Quantize(quant) || node.op.is::<KeptState>() || node.op == Fill {
            return true;
        }
        match Vec::from_iter(node.operands().filter(|&x| b.dtype(x) == DType::F32))[..] {
            [only] if copies_bytes(&node.op) && b.tensor(only).is_none() => x = only,
            _ => break,
        }
    }
    b.tensor(x).is_some_and(|tensor| tensor.narrow_source().is_some())
}
