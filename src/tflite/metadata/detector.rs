//! The roles of a detector's outputs.

use super::tensors::{Role, TensorInfo, Units};
use crate::ir::operators::{Binary, DetectionPostProcess, Quantize, Reshape};
use crate::ir::{DType, Dim, Graph, Node, Value};
use crate::support::diagnostic::{Result, ensure};

/// Gives the results of the fused operator their roles, and checks all roles. Returns the count of
/// classes, if that operator gives them.
pub fn fill_roles(graph: &Graph, outputs: &mut [TensorInfo]) -> Result<Option<i64>> {
    let producers = graph.producers();
    let found = Vec::from_iter(graph.outputs.iter().map(|&y| detected(graph, &producers, y)));
    let mut nodes = Vec::from_iter(found.iter().flatten().map(|(node, _)| *node));
    nodes.dedup_by(|a, b| std::ptr::eq(*a, *b));

    let mut classes = None;
    for (index, &found) in found.iter().enumerate() {
        let Some((node, role)) = found else { continue };
        // With several detectors in one model, only the user can say which one is meant.
        if nodes.len() == 1 && outputs.iter().all(|output| output.role != Some(role)) {
            outputs[index].role.get_or_insert(role);
        }
        let TensorInfo { name, role: Some(given), .. } = outputs[index] else { continue };
        ensure!(
            given == role,
            InvalidOption,
            "`{name}` has the {role} of {}, not its {given}",
            DetectionPostProcess::NAME
        );
        if let (Role::Classes, Some(&DetectionPostProcess { num_classes, .. })) =
            (role, node.op.get())
        {
            classes = Some(num_classes.into());
        }
    }
    Role::ALL.into_iter().try_for_each(|role| check(role, outputs))?;
    Ok(classes)
}

/// The fused operator whose result `value` is, or is a copy of.
fn detected<'a>(
    graph: &'a Graph,
    producers: &[Option<usize>],
    mut value: Value,
) -> Option<(&'a Node, Role)> {
    loop {
        let node = &graph.nodes[producers[value.index()]?];
        if node.op.is::<DetectionPostProcess>() {
            return Some((node, Role::ALL[node.outputs.iter().position(|&y| y == value)?]));
        }
        let is_copy = node.op == Reshape
            || node.op.is::<Quantize>()
            || node.op == Binary::Maximum.plain() && node.inputs[0] == node.inputs[1];
        value = *node
            .inputs
            .first()
            .filter(|&&x| is_copy && graph.fact(x).rank() == graph.fact(value).rank())?;
    }
}

fn check(role: Role, outputs: &[TensorInfo]) -> Result<()> {
    let mut holders = outputs.iter().filter(|output| output.role == Some(role));
    let Some(TensorInfo { name, fact, .. }) = holders.next() else { return Ok(()) };
    ensure!(holders.next().is_none(), InvalidOption, "two outputs have the role `{role}`");
    let (fits, shape) = match role {
        Role::Boxes => (matches!(fact.dims(), [_, _, Dim::Fixed(4)]), "[batch, detections, 4]"),
        Role::Classes | Role::Scores => (fact.rank() == Some(2), "[batch, detections]"),
        Role::Count => (fact.rank() == Some(1), "[batch]"),
    };
    ensure!(fits, InvalidOption, "`{name}` is {fact}, and the role `{role}` needs {shape}");
    Ok(())
}

pub fn note(outputs: &[TensorInfo]) -> Option<String> {
    let is_read = |output: &TensorInfo| {
        output.role.is_some()
            && output.units == Units::Ratio
            && output.fact.stored_type() == DType::F32
    };
    let is_whole = outputs.len() == Role::ALL.len() && outputs.iter().all(is_read);
    let note = "The Task Library takes a detector with just four outputs, all float32: \
                boxes as ratios, classes, scores and count.";
    (outputs.iter().any(|output| output.role.is_some()) && !is_whole).then(|| note.into())
}
