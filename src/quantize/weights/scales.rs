//! Tells the scales with which a graph expands integer weights from weights that stayed float32.

use std::collections::{HashMap, HashSet};

use crate::ir::operators::{Concat, Gather, Reshape};
use crate::ir::{DType, Effect, Graph, Value};

/// The constants that have one number for each row of some quantized weights, and that go into the
/// arithmetic on those, whole or as the rows that are looked up.
pub fn row_scales(graph: &Graph) -> HashSet<Value> {
    let (mut scales, mut expanded, mut picked) = (HashSet::new(), HashSet::new(), HashMap::new());
    for node in &graph.nodes {
        let &[y] = &node.outputs[..] else { continue };
        let is_quantized = |x: Value| {
            let is_bytes = matches!(graph.fact(x).dtype, DType::I8 | DType::U8);
            expanded.contains(&x) || is_bytes && graph.fact(x).tensor().is_some()
        };
        let constant = |x: Value| graph.fact(x).tensor().map(|_| x).or(picked.get(&x).copied());
        let is_expanded = if node.op.is::<Gather>() || node.op == Reshape {
            let source = node.inputs[0];
            picked.extend(constant(source).map(|table| (y, table)));
            is_quantized(source)
        } else if node.op.effect() == Effect::ELEMENTWISE
            || node.op.is::<Concat>()
            || node.operands().count() == 1
        {
            let expands = node.operands().any(is_quantized)
                && node.operands().all(|x| is_quantized(x) || constant(x).is_some());
            let is_column = |&x: &Value| graph.fact(x).dims().last().is_some_and(|size| size.is(1));
            let columns = node.operands().filter(is_column).filter(|_| expands);
            scales.extend(columns.filter_map(constant));
            expands
        } else {
            false
        };
        expanded.extend(is_expanded.then_some(y));
    }
    scales
}
