//! What a runtime accepts in a file, although the results are not what an app would expect.

use std::collections::{BTreeSet, HashSet};

use super::node::Node;
use crate::ir::DType;
use crate::ir::operators::Lstm;
use crate::support::schema::BuiltinOperator as B;
use crate::tflite::read::model::Model;

pub fn of(model: &Model) -> Vec<String> {
    let mut warnings = carried_state(model);
    warnings.extend(model.nodes().filter_map(lstm_quant_gap).reduce(f64::max).map(|levels| {
        format!(
            "An int8 LSTM's state and result have different scales or zero points, and the kernel \
             does not rescale between them. Its values can be off by {levels:.0} of 255 levels."
        )
    }));
    warnings
}

/// The kernel copies an int8 LSTM's state to its result. Without a projection, LiteRT's also writes
/// that state on the quantization of the last intermediate.
fn lstm_quant_gap(node: Node) -> Option<f64> {
    let is_lstm = node.code.builtin == B::UNIDIRECTIONAL_SEQUENCE_LSTM;
    let state =
        node.input(Lstm::OUTPUT_STATE).filter(|h| is_lstm && h.kind.dtype() == DType::I8)?;
    let hidden = node.operator.intermediates.last().map(|&index| &node.graph.tensors[index]);
    let hidden = hidden.filter(|_| node.input(Lstm::PROJECTION).is_none());
    node.outputs().chain(hidden).filter_map(|other| state.quant_gap(other)).reduce(f64::max)
}

/// A warning for each kind of operator that reads a variable tensor which nothing has set before.
fn carried_state(model: &Model) -> Vec<String> {
    let mut codes = BTreeSet::new();
    for graph in &model.subgraphs {
        let mut set = HashSet::new();
        for node in model.nodes_of(graph) {
            let mut inputs = node.operator.inputs.iter().flatten();
            if inputs.any(|&input| graph.tensors[input].is_variable && set.insert(input)) {
                codes.insert(node.operator.code);
            }
            set.extend(&node.operator.outputs);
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
