//! Matrix products.

use crate::diagnostic::{Result, ensure};
use crate::ir::op::{Activation, Reduction};
use crate::ir::{Builder, DType, Dim, Fact, Op, Shape, Tensor, Value, element_count};
use crate::ops::{Args, Entry, op};

const NOTE: &str = "Types other than float32, float16 and bfloat16 are multiplied and summed \
                    element by element, which holds every partial product in memory.";

pub const ENTRIES: &[Entry] = &[
    op("MatMul", |b, args| {
        for matrix in args.operands::<2>()? {
            b.shape_of_rank::<2>(matrix, "each operand")?;
        }
        product(b, args, ["transpose_a", "transpose_b"])
    })
    .note(NOTE),
    op("BatchMatMul", batched).note(NOTE),
    op("BatchMatMulV2", batched).note(NOTE),
    op("BatchMatMulV3", batched).note(NOTE),
];

/// The highest rank that BATCH_MATMUL takes. FULLY_CONNECTED keeps to it for XNNPACK's sake.
const MAX_KERNEL_RANK: usize = 5;

/// A product of constants that needs more multiplications than this is left to the runtime.
const MAX_FOLDED_PRODUCTS: i64 = 1 << 28;

fn fits_float32(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

fn batched(b: &mut Builder, args: &Args) -> Result<Value> {
    for (operand, flag) in args.operands::<2>()?.into_iter().zip(["adj_x", "adj_y"]) {
        let conjugates = b.dtype(operand).is_complex() && args.attrs.get_or(flag, false)?;
        ensure!(!conjugates, UnsupportedUse, "`{flag}` is not supported for complex numbers");
    }
    product(b, args, ["adj_x", "adj_y"])
}

fn product(b: &mut Builder, args: &Args, flags: [&str; 2]) -> Result<Value> {
    let [mut x, mut y] = args.operands()?;
    if let Some(dtype) = args.attrs.optional("Tout")? {
        (x, y) = (b.cast(x, dtype)?, b.cast(y, dtype)?);
    }
    b.matmul(x, y, args.attrs.get_or(flags[0], false)?, args.attrs.get_or(flags[1], false)?)
}

impl Builder {
    /// Multiplies the last axis of `x` by `weights` of shape `[out, in]`, and adds `bias`.
    pub fn fully_connected(
        &mut self,
        x: Value,
        weights: Value,
        bias: Option<Value>,
    ) -> Result<Value> {
        let [units, depth] = self.shape_of_rank(weights, "the weights")?;
        let mut shape = self.shape(x);
        let fits = shape.pop().is_some_and(|last| last.may_equal(depth));
        ensure!(fits, InvalidModel, "cannot multiply {} by {depth} rows", self.fact(x));
        let result = [&shape[..], &[units]].concat();
        let fused = bias.filter(|&bias| {
            let plain = self.dtype(bias) == DType::F32 && self.shape(bias) == [units];
            plain && self.tensor(bias).is_some() && self.tensor(x).is_none() && !depth.is(0)
        });
        let y = if result.len() > MAX_KERNEL_RANK {
            let rows = self.merge_leading_axes(x, shape.len())?;
            let rows = self.fully_connected(rows, weights, fused)?;
            self.reshape_to(rows, &result)?
        } else if fits_float32(self.dtype(x)) && !depth.is(0) {
            self.widened([x, weights], &[DType::F32], |b, [x, weights]| {
                b.dense(x, weights, fused, result)
            })?
        } else {
            let rows = self.expand_dims(x, shape.len())?;
            self.sum_of_products(rows, weights)?
        };
        match bias {
            Some(bias) if fused.is_none() => self.add(y, bias),
            _ => Ok(y),
        }
    }

    /// The product of the matrices on the last two axes. The other axes broadcast.
    pub fn matmul(&mut self, a: Value, b: Value, adj_x: bool, adj_y: bool) -> Result<Value> {
        let (a_batch, [rows, depth]) = self.matrices(a, adj_x)?;
        let (b_batch, [b_depth, columns]) = self.matrices(b, adj_y)?;
        let (left, right) = (self.fact(a), self.fact(b));
        ensure!(depth.may_equal(b_depth), InvalidModel, "cannot multiply {left} by {right}");
        let one_matrix = element_count(&b_batch).is(1) && b_batch.len() <= a_batch.len();
        if one_matrix && self.tensor(b).is_some() {
            let x = self.swap_last_axes(a, adj_x)?;
            let weights = self.squeeze(b, &Vec::from_iter(0..b_batch.len()))?;
            let weights = self.swap_last_axes(weights, !adj_y)?;
            return self.fully_connected(x, weights, None);
        }
        if !fits_float32(self.dtype(a)) || depth.is(0) || b_depth.is(0) {
            let (a, b) = (self.swap_last_axes(a, adj_x)?, self.swap_last_axes(b, !adj_y)?);
            let (a, b) =
                (self.expand_dims(a, a_batch.len() + 1)?, self.expand_dims(b, b_batch.len())?);
            return self.sum_of_products(a, b);
        }
        if a_batch.len().max(b_batch.len()) + 2 > MAX_KERNEL_RANK {
            return self.matmul_with_one_batch_axis([a, b], [adj_x, adj_y], [rows, columns]);
        }
        let batches = [a_batch, b_batch].map(|batch| self.value(Fact::new(DType::F32, batch)));
        let shape = [self.broadcast_shape(&batches)?, vec![rows, columns]].concat();
        self.widened([a, b], &[DType::F32], |builder, operands| {
            builder.push(Op::BatchMatMul { adj_x, adj_y }, &operands, Fact::new(DType::F32, shape))
        })
    }

    fn dense(&mut self, x: Value, weights: Value, bias: Option<Value>, to: Shape) -> Result<Value> {
        let products = element_count(&to) * self.shape(weights)[1];
        let result = Fact::new(DType::F32, to);
        if products.fixed().is_some_and(|products| products <= MAX_FOLDED_PRODUCTS)
            && let Some(folded) = self.fold(&[x, weights], &result, multiply_rows)?
        {
            return Ok(folded);
        }
        let op = Op::FullyConnected { activation: Activation::None, keep_dims: true };
        self.push(op, &[x, weights, bias.unwrap_or(Value::ABSENT)], result)
    }

    fn sum_of_products(&mut self, a: Value, b: Value) -> Result<Value> {
        let products = self.mul(a, b)?;
        self.reduce(Reduction::Sum, products, &[self.rank(products) - 1], false)
    }

    fn matmul_with_one_batch_axis(
        &mut self,
        mut operands: [Value; 2],
        [adj_x, adj_y]: [bool; 2],
        matrix: [Dim; 2],
    ) -> Result<Value> {
        let mut batches = operands;
        for batch in &mut batches {
            *batch = self.zeros(DType::F32, &self.matrices(*batch, false)?.0)?;
        }
        let both = self.add(batches[0], batches[1])?;
        let batch = self.shape(both);
        for operand in &mut operands {
            let (_, [rows, columns]) = self.matrices(*operand, false)?;
            let sizes = self.dims_vector(&[&batch[..], &[rows, columns]].concat())?;
            let full = self.broadcast_to(*operand, sizes)?;
            *operand = self.merge_leading_axes(full, batch.len())?;
        }
        let product = self.matmul(operands[0], operands[1], adj_x, adj_y)?;
        self.reshape_to(product, &[&batch[..], &matrix].concat())
    }

    /// The batch sizes of an operand, and the rows and columns of its matrices.
    fn matrices(&self, x: Value, transposed: bool) -> Result<(Shape, [Dim; 2])> {
        let mut batch = self.shape(x);
        ensure!(batch.len() >= 2, InvalidModel, "{} is not a matrix", self.fact(x));
        let matrix = batch.split_off(batch.len() - 2);
        Ok((batch, [matrix[usize::from(transposed)], matrix[usize::from(!transposed)]]))
    }

    fn swap_last_axes(&mut self, x: Value, swap: bool) -> Result<Value> {
        if !swap {
            return Ok(x);
        }
        let rank = self.rank(x);
        self.transpose(x, &Vec::from_iter((0..rank - 2).chain([rank - 1, rank - 2])))
    }
}

/// The dot product of each row of one constant with each row of another.
fn multiply_rows(inputs: &[Tensor], shape: &[i64]) -> Result<Tensor> {
    let depth = inputs[1].shape()[1] as usize;
    let (x, weights) = (inputs[0].floats()?, inputs[1].floats()?);
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum();
    let sums = x.chunks(depth).flat_map(|row| weights.chunks(depth).map(move |w| dot(row, w)));
    Tensor::from_floats(DType::F32, shape, sums)
}
