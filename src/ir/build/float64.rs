//! Tells the float64 that Python makes of sizes, as in `12 / height`, from true float64 tensors.

use std::collections::HashSet;

use easy_ext::ext;

use crate::ir::operators::{Bitcast, Cast};
use crate::ir::{Builder, DType, Value, element_count};
use crate::support::limits::MAX_RANK;

/// A number, or a height and a width, counts as size arithmetic wherever it comes from.
const MAX_LOOSE: i64 = 2;

/// Looking no further back keeps the time linear in the size of the graph.
const MAX_VISITED: usize = 256;

/// What float64 values may be made of, besides constants.
#[derive(Clone, Copy, PartialEq)]
pub enum Ingredients {
    /// Integer tensors that are as small as shapes.
    Sizes,
    /// Integer tensors of any size, and single reals or pairs of them.
    Integers,
}

#[ext(Float64Origins)]
pub impl Builder {
    /// Whether each float64 among `values` is computed from nothing but these `ingredients`.
    fn is_float64_of(&self, ingredients: Ingredients, values: &[Value]) -> bool {
        let is_wide = |x: &Value| *x != Value::ABSENT && self.dtype(*x) == DType::F64;
        let (mut pending, mut seen) =
            (Vec::from_iter(values.iter().copied().filter(is_wide)), HashSet::new());
        while let Some(value) = pending.pop() {
            if self.tensor(value).is_some() || !seen.insert(value) {
                continue;
            }
            let has_at_most = |most| {
                let shape = self.fact(value).shape.as_deref();
                shape.and_then(|shape| element_count(shape).fixed()).is_some_and(|n| n <= most)
            };
            let node = self.producer(value).filter(|node| node.op.subgraphs().next().is_none());
            let fits = match node {
                Some(node) if node.op.is::<Cast>() || node.op.is::<Bitcast>() => {
                    match (ingredients, self.dtype(node.inputs[0]).is_float()) {
                        (Ingredients::Sizes, is_real) => !is_real && has_at_most(MAX_RANK as i64),
                        (Ingredients::Integers, is_real) => !is_real || has_at_most(MAX_LOOSE),
                    }
                }
                Some(node) if node.inputs.iter().any(is_wide) => {
                    pending.extend(node.inputs.iter().copied().filter(is_wide));
                    true
                }
                _ => has_at_most(MAX_LOOSE),
            };
            if !fits || seen.len() > MAX_VISITED {
                return false;
            }
        }
        true
    }
}
