//! Matrix products.

use easy_ext::ext;

use crate::ir::build::{Arithmetic, Reductions, Reshapes, Transposes};
use crate::ir::operators::{BatchMatMul, FullyConnected, Reduction, last_axes_order};
use crate::ir::{Builder, DType, Value, element_count};
use crate::support::diagnostic::{Result, ensure};

#[ext(Products)]
pub impl Builder {
    /// Multiplies the last axis of `x` by `weights` of shape `[out, in]`, and adds `bias`.
    fn fully_connected(&mut self, x: Value, weights: Value, bias: Option<Value>) -> Result<Value> {
        let [units, depth] = self.shape_of_rank(weights, "the weights")?;
        let fits = self.shape(x).last().is_some_and(|last| last.may_equal(depth));
        ensure!(fits, InvalidModel, "cannot multiply {} by {depth} rows", self.fact(x));
        let fused = bias.filter(|&bias| {
            let plain = self.dtype(bias) == DType::F32 && self.shape(bias) == [units];
            plain && self.tensor(bias).is_some() && self.tensor(x).is_none() && !depth.is(0)
        });
        let y = if self.dtype(x).is_complex() {
            let rows = self.expand_dims(x, self.rank(x) - 1)?;
            self.sum_of_products(rows, weights)?
        } else {
            self.push(FullyConnected::PLAIN, &[x, weights, fused.unwrap_or(Value::ABSENT)])?
        };
        match bias {
            Some(bias) if fused.is_none() => self.add(y, bias),
            _ => Ok(y),
        }
    }

    /// The product of the matrices on the last two axes. The other axes broadcast.
    fn matmul(&mut self, a: Value, b: Value, adj_x: bool, adj_y: bool) -> Result<Value> {
        let op = BatchMatMul { adj_x, adj_y };
        op.result_shape(self.fact(a), self.fact(b))?;
        let batch = Vec::from_iter(0..self.rank(b) - 2);
        let one_matrix =
            element_count(&self.shape(b)[..batch.len()]).is(1) && self.rank(b) <= self.rank(a);
        if one_matrix && self.tensor(b).is_some() {
            let x = self.swap_last_axes(a, adj_x)?;
            let weights = self.squeeze(b, &batch)?;
            let weights = self.swap_last_axes(weights, !adj_y)?;
            return self.fully_connected(x, weights, None);
        }
        if self.dtype(a).is_complex() {
            self.matmul_by_elements(op, a, b)
        } else {
            self.push(op, &[a, b])
        }
    }

    /// The same product in any type, with every partial product in memory.
    fn matmul_by_elements(&mut self, op: BatchMatMul, a: Value, b: Value) -> Result<Value> {
        let (a, b) = (self.swap_last_axes(a, op.adj_x)?, self.swap_last_axes(b, !op.adj_y)?);
        let (a, b) =
            (self.expand_dims(a, self.rank(a) - 1)?, self.expand_dims(b, self.rank(b) - 2)?);
        self.sum_of_products(a, b)
    }

    fn sum_of_products(&mut self, a: Value, b: Value) -> Result<Value> {
        let products = self.mul(a, b)?;
        self.reduce(Reduction::Sum, products, &[self.rank(products) - 1], false)
    }

    fn swap_last_axes(&mut self, x: Value, swap: bool) -> Result<Value> {
        if swap { self.transpose(x, &last_axes_order(self.rank(x), true)) } else { Ok(x) }
    }
}
