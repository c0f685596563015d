//! Older releases have room for two axes of a SUM or a MEAN, and write a third past it.

use super::fault::{Fault, Remedy};
use crate::backends::micro::editor::Editor;
use crate::ir::operators::{Reduce, resolve_axes};
use crate::ir::rule::{need, one};
use crate::ir::{Dim, Node, Value, element_count};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

pub const FAULT: Fault = Fault {
    case: "over more than two axes, on older releases",
    is_met: |site| {
        matches!(site.code, B::SUM | B::MEAN)
            && site.x[Reduce::AXES].ints().is_some_and(|axes| axes.len() > 2)
    },
    remedy: Remedy::Form(merged_axes),
    is_silent: true,
};

fn merged_axes(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (mut x, &op) = (node.inputs[Reduce::INPUT], need!(node.op.get::<Reduce>()));
    let (dims, axes) = (e.dims(x), need!(e.fact(node.inputs[Reduce::AXES]).ints()));
    let axes = resolve_axes(&axes, dims.len())?;
    let marked = Vec::from_iter((0..dims.len()).map(|at| (dims[at], axes.contains(&at))));
    let merge = |run: &[(Dim, bool)]| {
        (element_count(&Vec::from_iter(run.iter().map(|one| one.0))), run[0].1)
    };
    let mut runs = Vec::from_iter(marked.chunk_by(|a, b| a.1 == b.1).map(merge));
    // Only at rank 5 do three runs lie apart. The first then moves next to the second.
    if let [first, kept, second, ..] = runs[..]
        && runs.len() == 5
        && first.1
    {
        x = e.reshaped(x, &[first.0, kept.0, merge(&runs[2..]).0])?;
        x = e.transposed(x, &[1, 0, 2])?;
        runs.splice(..3, [kept, merge(&[first, second])]);
    }
    let x = e.reshaped(x, &Vec::from_iter(runs.iter().map(|run| run.0)))?;
    let axes = e.vector(&Vec::from_iter((0..runs.len() as i64).filter(|&at| runs[at as usize].1)));
    let y = e.add(Reduce { keep_dims: true, ..op }, &[x, axes], node.outputs[0])?;
    one(e.as_result(node, y))
}
