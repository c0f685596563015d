use crate::ir::build::{Arithmetic, Reductions};
use crate::ir::operators::{Reduction, Unary};
use crate::ir::testing::graph;
use crate::ir::{Graph, Value, element_count};
use crate::passes::schedule::{Memory, schedule};

fn order(graph: &Graph) -> Option<Vec<usize>> {
    let bytes = |x: Value| element_count(graph.fact(x).dims()).fixed().unwrap() as u64;
    schedule(graph, &Memory { bytes: &bytes, works_in_place: &|_| false })
}

#[test]
fn a_branch_ends_before_the_next_starts() {
    let mut graph = graph([&[100]], |b, [x]| {
        let wide = [Unary::Sin, Unary::Cos, Unary::Tanh].map(|kind| b.unary(kind, x).unwrap());
        let [first, second, third] =
            wide.map(|y| b.reduce(Reduction::Sum, y, &[0], false).unwrap());
        let sum = b.add(first, second)?;
        b.add(sum, third)
    });
    let found = order(&graph).unwrap();
    let place = |node: usize| found.iter().position(|&other| other == node).unwrap();
    let mut branches = [0, 1, 2].map(|node| [place(node), place(node + 3)]);
    branches.sort_unstable();
    assert!(branches.as_flattened().is_sorted(), "{found:?}");
    graph.nodes = found.iter().map(|&node| graph.nodes[node].clone()).collect();
    assert_eq!(order(&graph), None);
}
