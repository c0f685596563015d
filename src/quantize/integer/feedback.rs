//! State that the app hands from an output to an input of the next call.
//!
//! It copies integers, so both need one scale. Nothing in a model marks such a pair. It has the same
//! shape, the output depends on the input, and their names or their ranges are alike.

use std::collections::HashSet;

use crate::ir::{Graph, Value};
use crate::options::IoType;
use crate::quantize::analysis::Analysis;
use crate::quantize::analysis::values::{Id, activations};
use crate::quantize::calibration::measure::Measurements;
use crate::quantize::calibration::ranges::Ranges;

/// The words of a name that say on which side of a call a state is.
const SIDES: [&str; 13] = [
    "in", "input", "old", "prev", "previous", "past", "initial", "out", "output", "new", "next",
    "present", "final",
];

/// Outputs within this factor of an input's range all share its scale. Otherwise the nearest does,
/// up to the second factor.
const ALIKE: [f32; 2] = [2.0, 4.0];

/// The classes of inputs and of outputs that share their quantization parameters.
pub fn pairs(analysis: &Analysis, found: &Measurements, ranges: &Ranges) -> Vec<[Id; 2]> {
    let (options, mut pairs) = (analysis.options, Vec::new());
    if options.input_type.unwrap_or_default() == IoType::Float32
        || options.input_type != options.output_type
    {
        return pairs;
    }
    // A state comes beside the data.
    for entry in analysis.program.entries.iter().filter(|entry| entry.inputs.len() > 1) {
        let graph = &entry.graph;
        let real = |value: &Value| activations(graph, &[*value]).next().is_some();
        let width = |x| ranges[analysis.class(graph, x)].map_or(0.0, |[narrow, _]| narrow.width());
        for (name, &x) in entry.inputs.iter().zip(&graph.inputs).filter(|(_, x)| real(x)) {
            let mut outputs =
                Vec::from_iter(entry.outputs.iter().zip(graph.outputs.iter().copied()));
            outputs.retain(|(_, y)| real(y) && graph.fact(*y).dims() == graph.fact(x).dims());
            let is_taken = |other: &str| entry.inputs.iter().any(|input| are_alike(input, other));
            outputs.retain(|(other, _)| are_alike(name, other) || !is_taken(other));
            let reached = if outputs.is_empty() { continue } else { dependents(graph, x) };
            outputs.retain(|(_, y)| reached.contains(y));
            let factor = |y| (width(x) / width(y)).max(width(y) / width(x));
            let nearest = outputs.iter().map(|&(_, y)| factor(y)).fold(ALIKE[1], f32::min);
            if outputs.iter().any(|(other, _)| are_alike(name, other)) {
                outputs.retain(|(other, _)| are_alike(name, other));
            } else if graph.outputs.len() < 2 {
                continue;
            } else if width(x) > 0.0 || found.calls == 0 {
                outputs.retain(|&(_, y)| factor(y) <= nearest.max(ALIKE[0]));
            }
            pairs.extend(
                outputs.iter().map(|&(_, y)| [x, y].map(|value| analysis.class(graph, value))),
            );
        }
    }
    pairs
}

fn dependents(graph: &Graph, input: Value) -> HashSet<Value> {
    let mut reached = HashSet::from([input]);
    for node in &graph.nodes {
        if node.operands().any(|x| reached.contains(&x)) {
            reached.extend(node.outputs.iter().copied());
        }
    }
    reached
}

/// A number alone, as in `input_1` and `output_1`, is no sign.
fn are_alike(input: &str, output: &str) -> bool {
    let [input, output] = [input, output].map(|name| {
        let name = name.to_lowercase();
        let words = name.split(|c: char| !c.is_alphanumeric());
        String::from_iter(words.filter(|word| !SIDES.contains(word)))
    });
    input == output && input.contains(char::is_alphabetic)
}
