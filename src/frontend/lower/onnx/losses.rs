//! Losses over the classes on axis 1.

use super::attributes::Attributes;
use super::indexing::take_along;
use super::sizes::Indices;
use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::build::{Formulas, Gathers, Reductions, Reshapes};
use crate::ir::operators::{Normalize, Reduction};
use crate::ir::{Builder, Value};
use crate::support::diagnostic::Result;

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.NegativeLogLikelihoodLoss", |b, args| loss(b, args, args.operand(0)?)),
    multi("onnx.SoftmaxCrossEntropyLoss", |b, args| {
        let logs =
            b.on_last_axis(args.operand(0)?, 1, |b, x| b.push(Normalize::LogSoftmax, &[x]))?;
        Ok(vec![loss(b, args, logs)?, logs])
    }),
];

fn loss(b: &mut Builder, args: &Args, logs: Value) -> Result<Value> {
    let (labels, ignored) =
        (b.index32(args.operand(1)?)?, args.int("ignore_index", i32::MIN.into())? as f64);
    let counts = b.formula([labels], |[labels]| labels.ne(ignored))?;
    let labels = b.formula([labels, counts], |[labels, counts]| labels.when(counts, 0.0))?;
    let picked = b.expand_dims(labels, 1).and_then(|labels| take_along(b, logs, labels, 1))?;
    let weights = match args.given(2) {
        Some(weights) => b.gather(weights, labels, 0, 0)?,
        None => b.scalar_like(logs, 1.0)?,
    };
    let weights = b.formula([weights, counts], |[weights, counts]| weights.when(counts, 0.0))?;
    let operands = [b.reshape_like(picked, labels)?, weights, counts];
    let losses =
        b.formula(operands, |[picked, weights, counts]| (-picked * weights).when(counts, 0.0))?;
    let sum =
        |b: &mut Builder, x| b.reduce(Reduction::Sum, x, &Vec::from_iter(0..b.rank(x)), false);
    match args.word("reduction", &["mean", "sum", "none"])? {
        "mean" => {
            b.formula([losses, weights], |[losses, weights]| losses.apply(sum) / weights.apply(sum))
        }
        "sum" => sum(b, losses),
        _ => Ok(losses),
    }
}
