//! Ops that make a tensor from a few numbers, or at random.

use super::attributes::Attributes;
use super::sizes::{Indices, on_sizes};
use super::slices::diagonals;
use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::frontend::lower::tensorflow::as_tensorflow;
use crate::ir::build::{Casts, Fills, Formulas, Reshapes, Sizes};
use crate::ir::source::{Attr, FromAttr};
use crate::ir::{Builder, DType, Tensor, Value};
use crate::support::diagnostic::{Result, bail, error};

const OTHER_NUMBERS: &str =
    "The distribution is ONNX Runtime's, but the numbers are not, even with a seed.";

pub const ENTRIES: &[SourceOp] = &[
    op("onnx.Constant", constant).note("Not a sparse one."),
    op("onnx.ConstantOfShape", |b, args| {
        let element: Option<&Tensor> = args.attrs.optional("value")?;
        let element =
            element.map_or_else(|| Tensor::zeros(DType::F32, &[]), |it| it.reshape(&[])?.load())?;
        let (shape, element) = (b.bounds(args.operand(0)?)?, b.constant(element));
        if b.dtype(element) != DType::I64 || !b.comes_from_shapes(element) {
            return b.fill(shape, element);
        }
        let filled = b.narrowed(element).and_then(|element| b.fill(shape, element))?;
        b.cast(filled, DType::I64)
    }),
    op("onnx.Range", |b, args| {
        on_sizes(b, args, |b, args| {
            let [start, limit, step] = args.operands()?;
            // LiteRT rejects a limit that lies behind the start.
            let limit = b.formula([start, limit, step], |[start, limit, step]| {
                limit.max(start).when(step.gt(0.0), limit.min(start))
            })?;
            b.range(start, limit, step)
        })
    }),
    op("onnx.EyeLike", |b, args| {
        let x = args.operand(0)?;
        b.shape_of_rank::<2>(x, "the input")?;
        let (dtype, wanted, own) =
            (args.dtype("dtype", b.dtype(x))?, args.int("k", 0)? as f64, diagonals(b, x)?);
        b.formula([own], |[own]| own.eq(wanted).cast(dtype))
    }),
    op("onnx.RandomNormal", normal).note(OTHER_NUMBERS),
    op("onnx.RandomNormalLike", normal).note(OTHER_NUMBERS),
    op("onnx.RandomUniform", uniform).note(OTHER_NUMBERS),
    op("onnx.RandomUniformLike", uniform).note(OTHER_NUMBERS),
    op("onnx.Bernoulli", |b, args| {
        let x = args.operand(0)?;
        let (dtype, drawn) = (args.dtype("dtype", b.dtype(x))?, drawn(b, args, "RandomUniform")?);
        b.formula([drawn, x], |[drawn, x]| drawn.lt(x.cast(DType::F32)).cast(dtype))
    })
    .note(OTHER_NUMBERS),
    op("onnx.Multinomial", |b, args| {
        let operands = [args.operand(0)?, b.int(args.int("sample_size", 1)?)];
        as_tensorflow(
            b,
            "Multinomial",
            &operands,
            [("output_dtype", Attr::Type(args.dtype("dtype", DType::I32)?)), seed(args)?],
        )
    })
    .note(OTHER_NUMBERS),
];

/// The reader has taken those whose value is a tensor.
fn constant(b: &mut Builder, args: &Args) -> Result<Value> {
    let (_, value) = args
        .attrs
        .iter()
        .find(|(name, _)| name.starts_with("value_"))
        .ok_or_else(|| error!(UnsupportedUse, "it has no dense value"))?;
    let (items, shape) = match value {
        Attr::List(items) => (&items[..], vec![items.len() as i64]),
        _ => (std::slice::from_ref(value), Vec::new()),
    };
    let [ints, floats] = ["value_int", "value_float"]
        .map(|name| args.attrs.iter().any(|(own, _)| own.starts_with(name)));
    let tensor = match () {
        () if ints => {
            Tensor::from_ints(DType::I64, &shape, items.iter().filter_map(FromAttr::from_attr))?
        }
        () if floats => Tensor::from_f32s(
            DType::F32,
            &shape,
            items.iter().filter_map(FromAttr::from_attr).collect(),
        )?,
        () => bail!(UnsupportedUse, "its value must be numbers, or a tensor"),
    };
    Ok(b.constant(tensor))
}

/// 0 means none.
fn seed(args: &Args) -> Result<(&'static str, Attr)> {
    Ok((
        "seed",
        Attr::Int(
            args.attrs.optional("seed")?.map_or(0, |seed: f32| i64::from(seed.to_bits()) + 1),
        ),
    ))
}

fn drawn(b: &mut Builder, args: &Args, op: &str) -> Result<Value> {
    let shape = match args.given(0) {
        Some(like) => b.shape_tensor(like)?,
        None => b.int_vector(&args.ints("shape")?.unwrap_or_default()),
    };
    let shape = b.flatten(shape)?;
    as_tensorflow(b, op, &[shape], [("dtype", Attr::Type(DType::F32)), seed(args)?])
}

fn scaled(b: &mut Builder, args: &Args, op: &str, [scale, offset]: [f64; 2]) -> Result<Value> {
    let (dtype, drawn) = (
        args.dtype("dtype", args.given(0).map_or(DType::F32, |x| b.dtype(x)))?,
        drawn(b, args, op)?,
    );
    b.formula([drawn], |[x]| (x * scale + offset).cast(dtype))
}

fn normal(b: &mut Builder, args: &Args) -> Result<Value> {
    scaled(b, args, "RandomStandardNormal", [args.float("scale", 1.0)?, args.float("mean", 0.0)?])
}

fn uniform(b: &mut Builder, args: &Args) -> Result<Value> {
    let low = args.float("low", 0.0)?;
    scaled(b, args, "RandomUniform", [args.float("high", 1.0)? - low, low])
}
