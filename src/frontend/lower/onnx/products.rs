//! Matrix products.

use super::attributes::Attributes;
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::frontend::lower::tensorflow::{as_tensorflow, text};
use crate::ir::build::{Arithmetic, Products, Reshapes};
use crate::ir::operators::Binary;
use crate::ir::{Builder, Value};
use crate::support::diagnostic::{Result, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.MatMul", |b, args| matmul(b, args.operands()?, [false; 2])),
    op("onnx.Gemm", |b, args| gemm(b, args, args.first()?, args.given(2))),
    op("onnx.Det", |b, args| as_tensorflow(b, "MatrixDeterminant", args.inputs, [])),
    op("onnx.Einsum", einsum),
];

/// By NumPy's rules, so either operand may be a vector.
pub fn matmul(b: &mut Builder, [x, y]: [Value; 2], [swaps_x, swaps_y]: [bool; 2]) -> Result<Value> {
    let [is_row, is_column] = [x, y].map(|operand| b.rank(operand) == 1);
    ensure!(b.rank(x) > 0 && b.rank(y) > 0, InvalidModel, "an operand is a scalar");
    let (x, y) = (b.with_leading_ones(x, 2)?, if is_column { b.expand_dims(y, 1)? } else { y });
    let product = b.matmul(x, y, swaps_x && !is_row, swaps_y && !is_column)?;
    let rank = b.rank(product);
    b.squeeze(
        product,
        &Vec::from_iter(
            is_row.then_some(rank - 2).into_iter().chain(is_column.then_some(rank - 1)),
        ),
    )
}

pub fn scaled_product(b: &mut Builder, args: &Args, operands: [Value; 2]) -> Result<Value> {
    let product = matmul(b, operands, [args.flag("transA", false)?, args.flag("transB", false)?])?;
    b.with_scalar(Binary::Mul, product, args.float("alpha", 1.0)?)
}

pub fn gemm(
    b: &mut Builder,
    args: &Args,
    operands: [Value; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let (product, beta) = (scaled_product(b, args, operands)?, args.float("beta", 1.0)?);
    let Some(bias) = bias.filter(|_| beta != 0.0) else { return Ok(product) };
    let bias = b.with_scalar(Binary::Mul, bias, beta)?;
    b.add(product, bias)
}

/// Contracts from left to right, and keeps the labels that are still needed.
fn einsum(b: &mut Builder, args: &Args) -> Result<Value> {
    let equation = args.attrs.get::<&str>("equation")?.replace(' ', "");
    let spelled = |source: &str, is_kept: &dyn Fn(char) -> bool| {
        let letters = ('A'..='Z')
            .chain('a'..='z')
            .filter(|&letter| source.contains(letter) && is_kept(letter));
        format!("{}{}", if source.contains("...") { "..." } else { "" }, String::from_iter(letters))
    };
    let implicit = spelled(&equation, &|letter| equation.matches(letter).count() == 1);
    let (inputs, output) = equation.split_once("->").unwrap_or((&equation, &implicit));
    let terms = Vec::from_iter(inputs.split(','));
    ensure!(
        terms.len() == args.inputs.len(),
        InvalidModel,
        "the equation needs {} operands",
        terms.len()
    );
    let (mut labels, mut operands) = (terms[0].to_owned(), vec![args.inputs[0]]);
    for at in 1..terms.len() {
        operands.push(args.inputs[at]);
        labels = format!("{labels},{}", terms[at]);
        if at + 1 < terms.len() {
            let kept = spelled(&labels, &|letter| {
                output.contains(letter) || terms[at + 1..].concat().contains(letter)
            });
            operands = vec![as_tensorflow(
                b,
                "Einsum",
                &operands,
                [("equation", text(&format!("{labels}->{kept}")))],
            )?];
            labels = kept;
        }
    }
    as_tensorflow(b, "Einsum", &operands, [("equation", text(&format!("{labels}->{output}")))])
}
