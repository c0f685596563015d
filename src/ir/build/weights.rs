//! Merges weights that the source computes, such as a kernel plus the product of two adapters.
//!
//! That product alone is not folded, because it is larger than its factors. Once it meets stored
//! weights of its own size, the result takes their place and the file does not grow.

use easy_ext::ext;

use crate::ir::operators::FullyConnected;
use crate::ir::rule::{need, require};
use crate::ir::{Builder, DType, Tensor, Value, element_count, fold_up_to};
use crate::support::diagnostic::Result;

/// Ordinary folding covers anything smaller.
const MIN_ELEMENTS: i64 = 1 << 12;

/// Operators between the stored weights and the constants that they are merged with.
const MAX_DEPTH: u32 = 6;

#[ext(ComputedWeights)]
pub impl Builder {
    /// The operands of an elementwise operator, both as constants if one is stored weights and the
    /// other depends only on constants.
    fn with_weights_merged(&mut self, x: Value, y: Value) -> Result<[Value; 2]> {
        let stored = |value| self.tensor(value).map(Tensor::distinct_len);
        Ok(match (stored(x), stored(y)) {
            (Some(room @ MIN_ELEMENTS..), None) => [x, constant(self, y, room, 0)?.unwrap_or(y)],
            (None, Some(room @ MIN_ELEMENTS..)) => [constant(self, x, room, 0)?.unwrap_or(x), y],
            _ => [x, y],
        })
    }
}

/// `value` as an unread constant, if no step towards it has more than `room` elements.
fn constant(b: &mut Builder, value: Value, room: i64, depth: u32) -> Result<Option<Value>> {
    if value == Value::ABSENT || b.tensor(value).is_some() {
        return Ok(Some(value));
    }
    let result = b.fact(value).clone();
    let fits = element_count(result.dims()).fixed().is_some_and(|count| count <= room);
    let node = need!(b.producer(value).filter(|_| fits && depth < MAX_DEPTH));
    require!(node.op.is_pure() && node.outputs.len() == 1);
    let (op, mut inputs) = (node.op.clone(), node.inputs.clone());
    for input in &mut inputs {
        *input = need!(constant(b, *input, room, depth + 1)?);
    }
    let is_product = op == FullyConnected::PLAIN && result.dtype == DType::F32;
    let tensor = match inputs[..] {
        [left, right, Value::ABSENT] if is_product => {
            need!(b.tensor(left)).product(need!(b.tensor(right)))?
        }
        _ => fold_up_to(room, &op, b.facts(&inputs), &result)?,
    };
    Ok(tensor.map(|tensor| b.constant(tensor)))
}
