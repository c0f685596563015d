//! Activations other than the plain builtins of `unary`, their gradients, and losses.

use super::arithmetic::lower;
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::build::{Arithmetic, Broadcasts, Fills, Formulas, Reductions, Reshapes, Sizes};
use crate::ir::operators::{LeakyRelu, Normalize, Reduction, Unary};
use crate::ir::{Builder, Dim, Value};
use crate::support::diagnostic::{Result, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("EluGrad", |b, args| lower(b, args, |[dy, y]| (dy * (y + 1.0)).when(y.lt(0.0), dy))),
    op("InvGrad", |b, args| lower(b, args, |[y, dy]| -(dy * y.square()))),
    op("LeakyRelu", |b, args| {
        let [x] = args.operands()?;
        b.push(LeakyRelu { alpha: args.attrs.get_or("alpha", 0.2)? }, &[x])
    }),
    op("LeakyReluGrad", |b, args| {
        let alpha = f64::from(args.attrs.get_or("alpha", 0.2f32)?);
        b.formula(args.operands()?, |[dy, x]| dy.when(x.gt(0.0), dy * alpha))
    }),
    op("LogSoftmax", |b, args| {
        let [x] = args.operands()?;
        b.push(Normalize::LogSoftmax, &[x])
    }),
    op("ReciprocalGrad", |b, args| lower(b, args, |[y, dy]| -(dy * y.square()))),
    op("Relu6Grad", |b, args| lower(b, args, |[dy, x]| dy.when(x.gt(0.0).and(x.lt(6.0)), 0.0))),
    op("ReluGrad", |b, args| lower(b, args, |[dy, x]| dy.when(x.gt(0.0), 0.0))),
    op("RsqrtGrad", |b, args| lower(b, args, |[y, dy]| dy * y * y.square() * -0.5)),
    op("Selu", |b, args| {
        lower(b, args, |[x]| {
            x.unary(Unary::Elu).apply(|b, elu| b.push(LeakyRelu { alpha: SELU_ALPHA }, &[elu]))
                * SELU_SCALE
        })
    }),
    op("SeluGrad", |b, args| {
        lower(b, args, |[dy, y]| {
            dy * (y + f64::from(SELU_ALPHA) * SELU_SCALE).when(y.lt(0.0), SELU_SCALE)
        })
    }),
    op("SigmoidGrad", |b, args| lower(b, args, |[y, dy]| dy * y * (1.0 - y))),
    op("Softmax", |b, args| {
        let [x] = args.operands()?;
        b.push(Normalize::Softmax, &[x])
    }),
    multi("SoftmaxCrossEntropyWithLogits", cross_entropy).outputs(&["loss", "backprop"]),
    op("SoftplusGrad", |b, args| lower(b, args, |[dy, x]| dy * x.unary(Unary::Logistic))),
    op("Softsign", |b, args| lower(b, args, |[x]| x / (x.abs() + 1.0))),
    op("SoftsignGrad", |b, args| lower(b, args, |[dy, x]| dy / (x.abs() + 1.0).square())),
    multi("SparseSoftmaxCrossEntropyWithLogits", sparse_cross_entropy)
        .outputs(&["loss", "backprop"])
        .note("A label that is no class, which TensorFlow rejects, gives a loss of 0."),
    op("SqrtGrad", |b, args| lower(b, args, |[y, dy]| dy * 0.5 / y)),
    op("TanhGrad", |b, args| lower(b, args, |[y, dy]| dy * (1.0 - y.square()))),
];

const SELU_ALPHA: f32 = 1.673_263_2;
const SELU_SCALE: f64 = 1.050_700_987_355_480_5;

fn cross_entropy(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [logits, labels] = args.operands()?;
    let [logits, labels] = b.stretch_together(logits, labels)?;
    let [_, _] = b.shape_of_rank(logits, "the logits")?;
    let (logs, probabilities) =
        (b.push(Normalize::LogSoftmax, &[logits])?, b.push(Normalize::Softmax, &[logits])?);
    let terms = b.formula([logs, labels], |[logs, labels]| -(logs * labels))?;
    Ok(vec![b.reduce(Reduction::Sum, terms, &[1], false)?, b.sub(probabilities, labels)?])
}

fn sparse_cross_entropy(b: &mut Builder, args: &Args) -> Result<Vec<Value>> {
    let [logits, labels] = args.operands()?;
    let ([rows, _], [count]) =
        (b.shape_of_rank(logits, "the logits")?, b.shape_of_rank(labels, "the labels")?);
    ensure!(rows.may_equal(count), InvalidModel, "{rows} rows have {count} labels");
    let (labels, classes) = (b.int32(labels)?, b.dim(logits, 1)?);
    let operands = [b.reshape_to(labels, &[rows, Dim::Fixed(1)])?, b.iota(classes)?];
    let is_label = b.formula(operands, |[label, class]| label.eq(class))?;
    let (logs, probabilities) =
        (b.push(Normalize::LogSoftmax, &[logits])?, b.push(Normalize::Softmax, &[logits])?);
    let terms = b.formula([logs, is_label], |[logs, is_label]| (-logs).when(is_label, 0.0))?;
    let gradient =
        b.formula([probabilities, is_label], |[p, is_label]| p - is_label.cast(p.dtype()))?;
    Ok(vec![b.reduce(Reduction::Sum, terms, &[1], false)?, gradient])
}
