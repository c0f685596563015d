//! Activations other than the plain builtins of `unary`, and the gradients that models export.

use super::arithmetic::lower;
use super::evaluate;
use super::reduce::MAX_XNNPACK_RANK;
use crate::diagnostic::{Result, ensure};
use crate::ir::op::{Reduction, Unary};
use crate::ir::{Builder, DType, Op, Value};
use crate::ops::{Args, Entry, multi, op};

pub const ENTRIES: &[Entry] = &[
    op("EluGrad", |b, args| lower(b, args, |[dy, y]| (dy * (y + 1.0)).when(y.lt(0.0), dy))),
    op("LeakyRelu", |b, args| {
        let [x] = args.operands()?;
        b.leaky_relu(x, args.attrs.get_or("alpha", 0.2)?)
    }),
    op("LogSoftmax", |b, args| {
        let [x] = args.operands()?;
        b.log_softmax(x)
    }),
    op("ReciprocalGrad", |b, args| lower(b, args, |[y, dy]| -(dy * y.square()))),
    op("Relu6Grad", |b, args| lower(b, args, |[dy, x]| dy.when(x.gt(0.0).and(x.lt(6.0)), 0.0))),
    op("ReluGrad", |b, args| lower(b, args, |[dy, x]| dy.when(x.gt(0.0), 0.0))),
    op("RsqrtGrad", |b, args| lower(b, args, |[y, dy]| dy * y * y.square() * -0.5)),
    op("Selu", |b, args| {
        lower(b, args, |[x]| {
            x.unary(Unary::Elu).apply(|b, elu| b.leaky_relu(elu, SELU_ALPHA)) * SELU_SCALE
        })
    }),
    op("SigmoidGrad", |b, args| lower(b, args, |[y, dy]| dy * y * (1.0 - y))),
    op("Softmax", |b, args| {
        let [x] = args.operands()?;
        b.softmax(x)
    }),
    multi("SoftmaxCrossEntropyWithLogits", cross_entropy).outputs(&["loss", "backprop"]),
    op("SoftplusGrad", |b, args| lower(b, args, |[dy, x]| dy * x.unary(Unary::Logistic))),
    op("Softsign", |b, args| lower(b, args, |[x]| x / (x.abs() + 1.0))),
    op("SqrtGrad", |b, args| lower(b, args, |[y, dy]| dy * 0.5 / y)),
    op("TanhGrad", |b, args| lower(b, args, |[y, dy]| dy * (1.0 - y.square()))),
];

const SELU_ALPHA: f32 = 1.673_263_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

fn cross_entropy(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [logits, labels] = args.operands()?;
    let [logits, labels] = b.stretch_together(logits, labels)?;
    let [_, _] = b.shape_of_rank(logits, "the logits")?;
    let (logs, probabilities) = (b.log_softmax(logits)?, b.softmax(logits)?);
    let terms = b.formula([logs, labels], |[logs, labels]| -(logs * labels))?;
    Ok(vec![b.reduce(Reduction::Sum, terms, &[1], false)?, b.sub(probabilities, labels)?])
}

impl Builder {
    pub fn leaky_relu(&mut self, x: Value, alpha: f32) -> Result<Value> {
        let result = self.fact(x).without_value();
        ensure!(result.dtype.is_float(), InvalidModel, "takes real numbers, not {}", result.dtype);
        let leak = move |x: f64| if x > 0.0 { x } else { x * f64::from(alpha) };
        let compute = move |x: &[_], shape: &[i64]| evaluate::map_floats(&x[0], shape, leak);
        if let Some(folded) = self.fold_elementwise(&[x], &result, compute)? {
            return Ok(folded);
        }
        self.widened([x], &[DType::F32], |b, [x]| b.push_same(Op::LeakyRelu { alpha }, x))
    }

    /// Over the last axis.
    pub fn softmax(&mut self, x: Value) -> Result<Value> {
        self.normalize_logits(Op::Softmax, x)
    }

    /// Over the last axis.
    pub fn log_softmax(&mut self, x: Value) -> Result<Value> {
        self.normalize_logits(Op::LogSoftmax, x)
    }

    fn normalize_logits(&mut self, op: Op, x: Value) -> Result<Value> {
        let (dtype, shape) = (self.dtype(x), self.shape(x));
        let fits = dtype.is_float() && !shape.is_empty();
        ensure!(fits, InvalidModel, "the logits cannot be {}", self.fact(x));
        let last = shape.len() - 1;
        if self.tensor(x).is_some() {
            // Spelled out, so that it folds.
            return self.formula([x], |[x]| {
                let shifted = x - x.apply(|b, x| b.reduce(Reduction::Max, x, &[last], true));
                let total = shifted.exp().apply(|b, x| b.reduce(Reduction::Sum, x, &[last], true));
                if op == Op::Softmax { shifted.exp() / total } else { shifted - total.log() }
            });
        }
        self.widened([x], &[DType::F32], |b, [x]| {
            if shape.len() <= MAX_XNNPACK_RANK {
                return b.push_same(op, x);
            }
            let rows = b.merge_axes(x, &[0..last, last..last + 1])?;
            let rows = b.push_same(op, rows)?;
            b.reshape_like(rows, x)
        })
    }
}
