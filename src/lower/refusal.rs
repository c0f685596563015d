//! Nodes that cannot be lowered. They stay in the graph, with their reasons, until it is pruned.

use std::collections::HashSet;

use indexmap::IndexSet;

use super::form;
use crate::diagnostic::{Diagnostic, Result};
use crate::ir::{Builder, DType, Fact, Graph, Op, Program, Value};
use crate::passes::prune;

/// Appends a refused node. It keeps its operands alive, so that their faults are reported too.
pub fn refuse(
    b: &mut Builder,
    reason: Option<Diagnostic>,
    operands: &[Value],
    effect: bool,
) -> Result<Value> {
    let operands: Vec<Value> =
        operands.iter().flat_map(|&value| form::tensors_in(b, value)).collect();
    b.push(Op::Refused { reason, effect }, &operands, Fact::unranked(DType::Unknown))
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
        match &node.op {
            Op::Refused { reason: Some(reason), .. } => return Some(reason.clone()),
            Op::If { then, otherwise } => {
                let slot = node.outputs.iter().position(|&output| output == value)?;
                let within = |branch: &Graph| {
                    let mut branch = branch.clone();
                    branch.outputs = vec![branch.outputs[slot]];
                    prune(&mut branch);
                    reasons([&branch]).into_iter().next()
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

/// Why the program cannot be written: one diagnostic for each source node at fault.
pub fn refusals(program: &Program) -> Vec<Diagnostic> {
    reasons(program.graphs())
}

fn reasons<'a>(graphs: impl IntoIterator<Item = &'a Graph>) -> Vec<Diagnostic> {
    let mut reasons = IndexSet::new();
    for graph in graphs {
        graph.walk(&mut |_, node| {
            if let Op::Refused { reason: Some(reason), .. } = &node.op {
                reasons.insert(reason.clone());
            }
        });
    }
    reasons.into_iter().collect()
}
