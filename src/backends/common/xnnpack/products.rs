//! Products of two computed tensors, as in attention.

use super::forms::MAX_RANK;
use crate::ir::build::{Arithmetic, Products, Reductions, Reshapes, Transposes};
use crate::ir::operators::{
    BatchMatMul, Binary, Normalize, Reduction, Reshape, Transpose, inverse_order,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Op, Pending, Value, fixed_dims};
use crate::passes::patterns::{Patterns, is_large};
use crate::passes::readers::Readers;
use crate::support::diagnostic::Result;

/// With a shorter last axis, each row's call of a kernel costs more than its elements do.
const LEAST_ROW: i64 = 32;

/// How many operators may lie between a softmax and its product.
const MAX_DISTANCE: usize = 4;

/// ```text
/// BATCH_MATMUL(a vector, TRANSPOSE(matrix))  =>  SUM(matrix * vector)
/// ```
/// XNNPACK packs a computed matrix on each call, which one vector does not pay for. This form takes a half to a
/// third of the time, and reads a cache of keys or values in whatever order its axes have.
pub fn by_elements(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let &BatchMatMul { adj_x, adj_y } = need!(site.op.get());
    let (result, rank) = (site.result().dims(), site.result().dims().len());
    require!(site.result().dtype == DType::F32 && rank <= MAX_RANK && fixed_dims(result).is_some());
    let (vector, matrix, is_summed_last) = match result[rank - 2..] {
        [Dim::Fixed(1), _] => (site.inputs[0], site.inputs[1], adj_y),
        [_, Dim::Fixed(1)] => (site.inputs[1], site.inputs[0], !adj_x),
        _ => return Ok(None),
    };
    let [summed, kept] = if is_summed_last { [rank - 1, rank - 2] } else { [rank - 2, rank - 1] };
    let mut shape = b.shape(matrix);
    require!(is_large(b.fact(matrix)) && b.tensor(matrix).is_none());
    require!(
        [matrix, vector]
            .iter()
            .all(|&x| b.rank(x) == rank && b.shape(x).starts_with(&result[..rank - 2]))
    );
    let transposed = b.transposed(matrix).filter(|_| b.readers(matrix) <= 1);
    let (stored, order) = transposed.unwrap_or((matrix, Vec::from_iter(0..rank)));
    require!(b.shape(stored)[rank - 1].fixed() >= Some(LEAST_ROW));
    shape[kept] = Dim::Fixed(1);
    let back = inverse_order(&order);
    let vector = b.reshape_to(vector, &shape).and_then(|vector| b.transpose(vector, &back))?;
    let terms = b.mul(stored, vector)?;
    let sums = b.reduce(Reduction::Sum, terms, &[order[summed]], true)?;
    one(b.transpose(sums, &order).and_then(|sums| b.reshape_to(sums, result)))
}

/// ```text
/// BATCH_MATMUL(values, SOFTMAX(x))  =>  TRANSPOSE(BATCH_MATMUL(SOFTMAX(x), values)), with both flags flipped
/// ```
/// In int8 it takes only a right operand whose zero point is 0, which would cost a softmax half of its steps.
pub fn softmax_on_the_left(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let &BatchMatMul { adj_x, adj_y } = need!(site.op.get());
    let earlier = |&x: &Value| {
        let keeps_sign = |op: &Op| *op == Reshape || *op == Transpose || *op == Binary::Mul.plain();
        b.producer(x).filter(|node| keeps_sign(&node.op)).map(|node| node.inputs[0])
    };
    let mut sources = std::iter::successors(Some(site.inputs[1]), earlier).take(MAX_DISTANCE);
    require!(
        is_large(b.fact(site.inputs[1]))
            && sources.any(|x| b.operands_of::<1>(x, Normalize::Softmax).is_some())
    );
    let swapped =
        b.push(BatchMatMul { adj_x: !adj_y, adj_y: !adj_x }, &[site.inputs[1], site.inputs[0]])?;
    one(b.swap_last_axes(swapped, true))
}
