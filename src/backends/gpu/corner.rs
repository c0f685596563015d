//! Its DYNAMIC_UPDATE_SLICE does not move a negative corner to 0, as the CPU's does.

use crate::ir::build::Arithmetic;
use crate::ir::operators::{Binary, DynamicUpdateSlice};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, Node, Pending, Program, Value};
use crate::passes::rewrite;
use crate::support::diagnostic::Result;

/// Only StableHLO's corners reach the operator as the source gives them. Lists have no negative positions.
fn is_unclamped(node: &Node) -> bool {
    node.op == DynamicUpdateSlice && node.origin.op().starts_with("stablehlo.")
}

fn clamp(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == DynamicUpdateSlice);
    let [whole, part, corner] = need!(node.inputs.try_into().ok());
    // The CPU runs one with a constant corner.
    require!(b.tensor(corner).is_none());
    let corner = b.with_scalar(Binary::Maximum, corner, 0.0)?;
    node.pass_on(b, DynamicUpdateSlice, &[whole, part, corner], node.results.to_vec()).map(Some)
}

pub fn clamp_all(program: &mut Program) {
    for graph in program.graphs_mut() {
        let mut has_update = false;
        graph.walk(&mut |_, node| has_update |= is_unclamped(node));
        if has_update {
            rewrite(graph, &[clamp], &is_unclamped);
        }
    }
}
