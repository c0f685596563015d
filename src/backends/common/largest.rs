//! The largest sizes that dynamic outputs can have.
//!
//! CompiledModel sizes an output's buffer from the shape in the file, and writes past a buffer that
//! is too small.

use std::collections::HashMap;

use crate::ir::Value;
use crate::ir::operators::{
    Binary, CountUp, Cut, NonMaxSuppression, Reshape, Slice, StridedSlice, TopK, Unique, Where,
};
use crate::ir::{Dim, Fact, Graph, Node, Shape, element_count, fixed_dims};

#[derive(Default)]
pub struct LargestSizes(HashMap<u64, i64>);

impl LargestSizes {
    pub fn of_outputs(graph: &Graph) -> Self {
        let mut largest = Self::default();
        let is_free = |fact: &Fact| fixed_dims(fact.dims()).is_none();
        if !graph.facts(&graph.outputs).iter().any(is_free) {
            return largest;
        }
        // The app sets the sizes of inputs, so what is computed from those has no bound.
        let given = graph.facts(&graph.inputs);
        let given = Vec::from_iter(given.iter().flat_map(Fact::dims));
        // Each count of selected boxes, and the length of its list.
        let selections = graph.nodes.iter().filter(|node| node.op == NonMaxSuppression);
        let (mut counts, mut slots) = (HashMap::new(), HashMap::new());
        for node in selections {
            let length = graph.fact(node.outputs[0]).dims()[0];
            counts.extend(node.outputs.last().map(|&count| (count, length)));
            slots.insert(node.inputs[NonMaxSuppression::SLOTS], length);
        }
        // Soft NMS caps a count of its own at the kernel's slots.
        for node in graph.nodes.iter().filter(|node| node.op == Binary::Minimum.plain()) {
            counts.extend(slots.get(&node.inputs[1]).map(|&length| (node.outputs[0], length)));
        }
        for node in graph.nodes.iter().filter(|node| graph.facts(&node.outputs).iter().any(is_free))
        {
            let bounds = largest.results(graph, node, &counts).unwrap_or_default();
            for (result, bounds) in graph.facts(&node.outputs).iter().zip(bounds) {
                for (dim, bound) in result.dims().iter().zip(bounds) {
                    if let (&Dim::Symbol(symbol), Some(size)) = (dim, largest.get(bound))
                        && !given.contains(&dim)
                    {
                        largest.0.entry(symbol).or_insert(size);
                    }
                }
            }
        }
        largest
    }

    pub fn get(&self, dim: Dim) -> Option<i64> {
        match dim {
            Dim::Symbol(symbol) => self.0.get(&symbol).copied(),
            _ => dim.fixed(),
        }
    }

    /// The shapes of a node's results when its operands are at their largest.
    fn results(
        &self,
        graph: &Graph,
        node: &Node,
        counts: &HashMap<Value, Dim>,
    ) -> Option<Vec<Shape>> {
        let widest = |&dim: &Dim| self.get(dim).map_or(dim, Dim::Fixed);
        let at_largest = |fact: &Fact| Fact {
            shape: fact.shape.as_ref().map(|shape| shape.iter().map(widest).collect()),
            ..fact.clone()
        };
        let x = graph.facts(&node.inputs);
        let first = at_largest(x.get(0)?).shape?;
        let shape = if let Some(slice) = node.op.get::<StridedSlice>() {
            let kept = slice.cuts(x).ok()?.into_iter().zip(first);
            kept.filter(|(cut, _)| matches!(cut, Cut::Span { .. })).map(|(_, size)| size).collect()
        } else if node.op == Slice || node.op == TopK || node.op == Unique {
            first
        } else if let (Some(CountUp), &[start, limit, delta]) = (node.op.get(), &node.inputs[..])
            && let Some(&most) = counts.get(&limit)
            && [start, delta].map(|x| graph.fact(x).uniform()) == [Some(0.0), Some(1.0)]
        {
            vec![most]
        } else if node.op == Where {
            vec![element_count(&first)]
        } else if node.op == Reshape {
            let result = graph.fact(node.outputs[0]).dims();
            let rest = result.iter().filter_map(|dim| dim.fixed()).fold(1, i64::saturating_mul);
            let dynamic = result.iter().filter(|dim| dim.fixed().is_none()).count();
            let size = element_count(&first).fixed().filter(|_| dynamic == 1)?.checked_div(rest)?;
            vec![Dim::Fixed(size); result.len()]
        } else {
            let mut scratch = Graph::default();
            let copy = |slot: usize| {
                x.get(slot).map_or(Value::ABSENT, |x| scratch.add_value(at_largest(x)))
            };
            let inputs = Vec::from_iter((0..x.len()).map(copy));
            let results = node.op.infer(scratch.facts(&inputs)).ok()?;
            return Some(results.iter().map(|result| result.dims().to_vec()).collect());
        };
        Some(vec![shape; node.outputs.len()])
    }
}
