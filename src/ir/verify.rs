//! Checks the invariants of a graph. Debug builds run it between passes.

use super::{Graph, Op, Value};

/// The first broken invariant, if any.
pub fn verify(graph: &Graph) -> Result<(), String> {
    let mut defined = vec![false; graph.value_count()];
    let define = |defined: &mut [bool], value: &Value| {
        let again = std::mem::replace(&mut defined[value.index()], true);
        let sound = !again && graph.fact(*value).tensor().is_none();
        sound.then_some(()).ok_or_else(|| format!("{value:?} is defined twice"))
    };
    let check_use = |defined: &[bool], value: Value| {
        let sound = defined[value.index()] || graph.fact(value).tensor().is_some();
        sound.then_some(()).ok_or_else(|| format!("{} is used undefined", graph.fact(value)))
    };
    graph.inputs.iter().try_for_each(|input| define(&mut defined, input))?;
    for node in &graph.nodes {
        let at = |fault| format!("{fault} at {}", node.origin);
        node.operands().try_for_each(|value| check_use(&defined, value)).map_err(at)?;
        node.outputs.iter().try_for_each(|output| define(&mut defined, output)).map_err(at)?;
        let agrees = |outer: &[Value], inner: &Graph, values: &[Value]| {
            let dtypes = values.iter().map(|&value| inner.fact(value).dtype);
            dtypes.eq(outer.iter().map(|&value| graph.fact(value).dtype))
        };
        let fits = match &node.op {
            Op::If { .. } => node.op.subgraphs().all(|branch| {
                agrees(&node.inputs[1..], branch, &branch.inputs)
                    && agrees(&node.outputs, branch, &branch.outputs)
            }),
            Op::While { cond, body } => {
                agrees(&node.inputs, cond, &cond.inputs)
                    && agrees(&node.inputs, body, &body.inputs)
                    && agrees(&node.inputs, body, &body.outputs)
                    && agrees(&node.inputs, graph, &node.outputs)
            }
            _ => true,
        };
        if !fits {
            return Err(at("a subgraph's types differ from its node's".into()));
        }
        node.op.subgraphs().try_for_each(verify)?;
    }
    graph.outputs.iter().try_for_each(|&value| check_use(&defined, value))
}
