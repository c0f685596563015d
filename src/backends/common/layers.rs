//! What each operator of a finished program costs.

use std::collections::HashSet;

use super::lifetimes::{Buffer, Lifetimes, Step, bytes_of, live_bytes};
use super::site::Site;
use crate::backends::figures::LayerCost;
use crate::ir::{Fact, Program};

/// For a runtime whose plan and scratch memory are not known.
pub fn layer_costs(program: &Program) -> Vec<LayerCost> {
    let lifetimes = Lifetimes::of(program);
    layer_costs_with(&lifetimes, &lifetimes.buffers)
}

/// `buffers` are all that the runtime holds.
pub fn layer_costs_with(lifetimes: &Lifetimes, buffers: &[Buffer]) -> Vec<LayerCost> {
    let (live, mut counted) = (live_bytes(buffers, lifetimes.clock), HashSet::new());
    let cost = |&Step { graph, node, scope, first, .. }: &Step| {
        let constants = node.operands().filter(|&x| graph.fact(x).tensor().is_some());
        let constants = constants.filter(|&x| counted.insert((scope, x)));
        LayerCost {
            operator: Site::of(graph, node).name().into(),
            origin: node.origin.clone(),
            live_bytes: live[first as usize],
            flash_bytes: constants.map(|x| stored_bytes(graph.fact(x))).sum(),
            work: graph.work(node).total() as u64,
        }
    };
    lifetimes.steps.iter().map(cost).collect()
}

/// The elements of a constant and its scales.
fn stored_bytes(fact: &Fact) -> u64 {
    let Some(tensor) = fact.tensor() else { return 0 };
    let scales = tensor.scales().map_or(0, |scales| 4 * scales.values.len() as u64);
    match tensor.blocks() {
        Some(blocks) => blocks.integers.byte_len() + blocks.scales.byte_len(),
        None if tensor.is_int4() => bytes_of(fact).div_ceil(2) + scales,
        None => bytes_of(fact) + scales,
    }
}
