//! Each rule is shown a graph that it rewrites, and near misses that it must leave.

mod activations;
mod basic;
mod engine;
mod layers;
mod layout;
mod normalization;
mod schedule;
mod spared;

use super::canonicalize::canonicalize;
use super::optimize::optimize;
use crate::ir::build::{Arithmetic, Pads, Products, Reductions, Reshapes, Transposes};
use crate::ir::operators::*;
use crate::ir::testing::*;
use crate::ir::{Builder, DType, Graph, Op, Tensor, Value, shape_of, verify};
use crate::support::diagnostic::Result;

macro_rules! list {
    ($($op:expr),*) => { [$(Op::from($op)),*] };
}
use list;

/// The optimized graph, which has given the same numbers.
#[track_caller]
fn optimized(graph: &Graph) -> Graph {
    let mut after = graph.clone();
    canonicalize(&mut after, true).unwrap();
    verify(&after).unwrap();
    let after = optimize(after).unwrap();
    assert_same(graph, &after);
    after
}

#[track_caller]
fn becomes<const N: usize>(graph: Graph, wanted: [Op; N]) {
    assert_eq!(ops(&optimized(&graph)), wanted.each_ref());
}

#[track_caller]
fn stays(graph: Graph) {
    assert_eq!(optimized(&graph).to_string(), graph.to_string());
}
