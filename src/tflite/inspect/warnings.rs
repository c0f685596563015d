//! What a runtime accepts in a file, although the results are not what an app would expect.

use std::collections::{BTreeSet, HashSet};

use crate::ir::DType;
use crate::ir::operators::Lstm;
use crate::support::schema::BuiltinOperator as B;
use crate::tflite::read::computed;
use crate::tflite::read::model::{Model, Operator, Subgraph};

pub fn of(model: &Model) -> Vec<String> {
    let mut warnings = carried_state(model);
    let layers = model
        .operators()
        .filter(|(_, op)| model.codes[op.code].builtin == B::UNIDIRECTIONAL_SEQUENCE_LSTM);
    warnings.extend(layers.filter_map(|(graph, lstm)| lstm_quant_gap(graph, lstm)).reduce(f32::max).map(|steps| {
        format!(
            "An int8 LSTM's state and result have different scales or zero points, and the kernel \
             does not rescale between them. Its values can be off by {steps:.0} of 255 steps."
        )
    }));
    warnings
}

/// The kernel copies an int8 LSTM's state to its result. Without a projection, LiteRT's also writes
/// that state on the quantization of the last intermediate.
fn lstm_quant_gap(graph: &Subgraph, lstm: &Operator) -> Option<f32> {
    let input = |slot: usize| lstm.inputs.get(slot).copied().flatten();
    let quant = |tensor: usize| computed(&graph.tensors[tensor]).ok()?.quant;
    let state = quant(input(Lstm::OUTPUT_STATE)?).filter(|h| h.dtype == DType::I8)?;
    let hidden = lstm.intermediates.last().filter(|_| input(Lstm::PROJECTION).is_none());
    let others = lstm.outputs.iter().chain(hidden);
    others.filter_map(|&other| state.gap(quant(other)?)).reduce(f32::max)
}

/// A warning for each kind of operator that reads a variable tensor which nothing has set before.
fn carried_state(model: &Model) -> Vec<String> {
    let mut codes = BTreeSet::new();
    for graph in &model.subgraphs {
        let mut set = HashSet::new();
        for operator in &graph.operators {
            let mut inputs = operator.inputs.iter().flatten();
            if inputs.any(|&input| graph.tensors[input].is_variable && set.insert(input)) {
                codes.insert(operator.code);
            }
            set.extend(&operator.outputs);
        }
    }
    let warning = |name| {
        format!(
            "The state of {name} carries over from one call to the next. Unless that is meant, \
             the app must reset the variable tensors before each call."
        )
    };
    let names = BTreeSet::from_iter(codes.into_iter().map(|code| &model.codes[code].name));
    names.into_iter().map(warning).collect()
}
