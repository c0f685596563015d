//! Trained ranges. A range does not pass through a variable or a join, so what the stream puts together is marked again.

use std::collections::HashMap;

use crate::ir::operators::{FakeQuant, Quantize};
use crate::ir::{Graph, Node, Scaling, Value};

/// For each value that holds only numbers of one trained range, the node that rounded them.
pub fn marks(graph: &Graph) -> HashMap<Value, &Node> {
    let mut marks = HashMap::<Value, &Node>::new();
    for node in &graph.nodes {
        let is_scalar = |x: Value| graph.fact(x).tensor().is_some_and(|it| it.len() == 1);
        let rounds = node.op.is::<Quantize>() || node.op.is::<FakeQuant>();
        let reals = node.operands().filter(|&x| graph.fact(x).dtype.is_float());
        let mut reals = reals.map(|x| marks.get(&x).copied());
        let first = reals.next().flatten();
        let is_alike = |other: Option<&Node>| {
            first.zip(other).is_some_and(|(a, b)| a.op == b.op && a.inputs[1..] == b.inputs[1..])
        };
        let mark = match node.op.integers().scaling {
            _ if rounds && node.operands().skip(1).all(is_scalar) => Some(node),
            Scaling::Moves | Scaling::Orders => first.filter(|_| reals.all(is_alike)),
            _ => None,
        };
        marks.extend(node.outputs.iter().filter_map(|&y| Some((y, mark?))));
    }
    marks
}
