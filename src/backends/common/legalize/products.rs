//! The kernels of matrix products take only float32, and rows that are not empty.

use crate::ir::build::{Products, Reshapes};
use crate::ir::operators::{BatchMatMul, FullyConnected, fits_float32, matrices};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

pub fn dense(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == FullyConnected::PLAIN);
    require!(b.facts(node.inputs).get(FullyConnected::BIAS).is_none());
    let (x, weights) = (node.inputs[FullyConnected::INPUT], node.inputs[FullyConnected::WEIGHTS]);
    require!(!fits_float32(b.dtype(x)) || b.shape(weights)[1].is(0));
    let rows = b.expand_dims(x, b.rank(x) - 1)?;
    one(b.sum_of_products(rows, weights))
}

pub fn batched(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&op, &[left, right]) = (need!(node.op.get::<BatchMatMul>()), node.inputs) else {
        return Ok(None);
    };
    let ((_, [_, depth]), (_, [rows, _])) =
        (matrices(b.fact(left), op.adj_x)?, matrices(b.fact(right), op.adj_y)?);
    require!(!fits_float32(b.dtype(left)) || depth.is(0) || rows.is(0));
    one(b.matmul_by_elements(op, left, right))
}
