//! State that only shifts, as that of a streamed convolution does. Rounding a number again leaves it as it is, so
//! float16 loses no more there than in any other tensor.

use crate::ir::operators::{AssignVariable, Concat, ReadVariable, Reshape, Slice, StridedSlice};
use crate::ir::{Graph, Node, Value};

/// What a value has of the variables, which go by the positions of the nodes that read them.
#[derive(Clone, Copy, Default)]
struct History {
    /// The last whose elements it holds as they are, and its handle.
    held: Option<(usize, Value)>,
    /// The last that arithmetic has gone into.
    computed: Option<usize>,
}

fn only_moves(node: &Node) -> bool {
    let op = &node.op;
    op.is::<Concat>() || op.is::<StridedSlice>() || *op == Slice || *op == Reshape
}

/// Whether each real variable gets its own elements, and new ones from variables that are read before it.
/// No error can then go round.
pub fn only_shifts(graph: &Graph) -> bool {
    let mut histories = vec![History::default(); graph.value_count()];
    for (at, node) in graph.nodes.iter().enumerate() {
        let of_operands = || node.operands().map(|x| histories[x.index()]);
        let held = of_operands().filter_map(|it| it.held).max_by_key(|held| held.0);
        let computed = of_operands().filter_map(|it| it.computed).max();
        let has_effects = !node.op.is_pure() && node.op.subgraphs().next().is_some();
        let is_real = node.operands().any(|x| graph.fact(x).dtype.is_float());
        let shifts =
            || held.is_some_and(|(read, it)| it == node.inputs[0] && computed < Some(read));
        if has_effects || node.op.is::<AssignVariable>() && is_real && !shifts() {
            return false;
        }
        let history = match () {
            () if node.op.is::<ReadVariable>() => {
                History { held: Some((at, node.inputs[0])), computed: None }
            }
            () if only_moves(node) => History { held, computed },
            () => History { held: None, computed: computed.max(held.map(|held| held.0)) },
        };
        node.outputs.iter().for_each(|y| histories[y.index()] = history);
    }
    true
}
