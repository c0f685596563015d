//! Nodes that cannot be lowered. They stay in the graph, with their reasons, until it is pruned.

use std::collections::HashSet;

use crate::ir::operators::{If, Refused};
use crate::ir::{Builder, DType, Graph, Known, List, Value};
use crate::passes::prune::prune;
use crate::support::diagnostic::{Diagnostic, Result};

/// Appends a refused node. It keeps its operands alive, so that their faults are reported too.
pub fn refuse(
    b: &mut Builder,
    reason: Option<Diagnostic>,
    operands: &[Value],
    effect: bool,
) -> Result<Value> {
    let operands: Vec<Value> = operands.iter().flat_map(|&value| tensors_in(b, value)).collect();
    b.push(Refused { reason, results: vec![DType::Unknown], must_run: effect }, &operands)
}

pub fn any_refused(b: &Builder, values: &[Value]) -> bool {
    values.iter().any(|&value| b.fact(value).is_refused())
}

/// One of the faults that make `value` refused, unless they all lie outside its graph.
pub fn first_reason(b: &Builder, value: Value) -> Option<Diagnostic> {
    let mut pending = vec![value];
    let mut seen = HashSet::new();
    while let Some(value) = pending.pop() {
        let producer = b.producer(value).filter(|_| b.fact(value).is_refused());
        let Some(node) = producer.filter(|_| seen.insert(value)) else { continue };
        match (node.op.get(), node.op.get()) {
            (Some(Refused { reason: Some(reason), .. }), _) => return Some(reason.clone()),
            (_, Some(If { then, otherwise })) => {
                let slot = node.outputs.iter().position(|&output| output == value)?;
                let within = |branch: &Graph| {
                    let mut branch = branch.clone();
                    branch.outputs = vec![branch.outputs[slot]];
                    prune(&mut branch);
                    Refused::reasons([&branch]).into_iter().next()
                };
                if let Some(reason) = within(then).or_else(|| within(otherwise)) {
                    return Some(reason);
                }
            }
            _ => {}
        }
        pending.extend(node.operands());
    }
    None
}

/// The tensors that a value is made of.
pub fn tensors_in(b: &Builder, value: Value) -> Vec<Value> {
    match &b.fact(value).known {
        Known::Variable(_) | Known::Table(_) | Known::Optional(_) => Vec::new(),
        Known::List(list) => match **list {
            List::Blank { length, .. } => vec![length],
            List::Stacked { rows, sizes } => [rows].into_iter().chain(sizes).collect(),
        },
        _ => vec![value],
    }
}
