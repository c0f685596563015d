//! Notes on fused recurrent layers, which only the Interpreter takes.

use crate::ir::operators::{Lstm, Steps};
use crate::ir::{DType, Program};

pub fn variable_tensors(program: &Program) -> Option<String> {
    let note = "The file has variable tensors, which LiteRT's CompiledModel API refuses. \
                For that API, convert with --target compiled.";
    program.has_variable_tensors().then(|| note.into())
}

/// From this many weights on, XNNPACK runs a loop faster than the kernel runs the fused LSTM.
const LARGE_LSTM: i64 = 1 << 16;

pub fn faster_form(program: &Program) -> Option<String> {
    let mut largest = None;
    for graph in program.graphs() {
        graph.walk(&mut |graph, node| {
            if node.op.get().is_some_and(|lstm: &Lstm| lstm.steps != Steps::One)
                && let Some(weights) = graph.fact(node.inputs[Lstm::INPUT_TO_FORGET]).tensor()
                && graph.fact(node.outputs[0]).quant.is_none()
                && let (DType::F32, &[units, features]) = (weights.dtype(), weights.shape())
                && 4 * units * (units + features) >= LARGE_LSTM
            {
                largest = largest.max(Some(units));
            }
        });
    }
    largest.map(|units| {
        format!("For an LSTM of {units} units, --rnn loop is faster than the fused operator on a CPU with XNNPACK.")
    })
}
