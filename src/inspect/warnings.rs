//! What a runtime accepts in a file, although the results are not what an app would expect.

use std::collections::{BTreeSet, HashSet};

use super::model::{Model, Tensor};
use super::node::Node;
use crate::ir::DType;
use crate::operators::Lstm;
use crate::schema::BuiltinOperator as B;

/// Two grids that are this few steps apart differ by little more than rounding.
const HARMLESS_STEPS: f64 = 2.0;

pub fn of(model: &Model) -> Vec<String> {
    let mut warnings = carried_state(model);
    let widest = model.nodes().filter_map(lstm_grid_gap).fold(0.0, f64::max);
    warnings.extend((widest > HARMLESS_STEPS).then(|| {
        format!(
            "An int8 LSTM's state and result have different scales or zero points, and the kernel \
             does not rescale between them. Its values can be off by {widest:.0} steps of 255."
        )
    }));
    warnings
}

/// How many steps the grids of an int8 LSTM's h are apart, at the ends of the range. The kernel
/// copies the state to the result. Without a projection, LiteRT's also writes the state on the grid
/// of the last intermediate.
fn lstm_grid_gap(node: Node) -> Option<f64> {
    let int8_grid =
        |tensor: &Tensor| tensor.first_scale.filter(|_| tensor.kind.dtype() == DType::I8);
    let is_lstm = node.code.builtin == B::UNIDIRECTIONAL_SEQUENCE_LSTM;
    let state = node.input(Lstm::OUTPUT_STATE).filter(|_| is_lstm).and_then(int8_grid)?;
    let hidden = node.operator.intermediates.last().map(|&index| &node.graph.tensors[index]);
    let hidden = hidden.filter(|_| node.input(Lstm::PROJECTION).is_none());
    let real = |(scale, zero): (f32, i64), level: f64| f64::from(scale) * (level - zero as f64);
    let gaps = |grid| [-128.0, 127.0].map(|level| (real(grid, level) - real(state, level)).abs());
    let widest =
        node.outputs().chain(hidden).filter_map(int8_grid).flat_map(gaps).fold(0.0, f64::max);
    Some(widest / f64::from(state.0))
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
