//! Arithmetic and tests that are a few builtins.

use crate::frontend::lower::list::ListValues;
use crate::frontend::lower::source_op::{Args, SourceOp, check_data, op};
use crate::ir::build::{
    Arithmetic, Casts, Formula, Formulas, Gathers, Reductions, Reshapes, Term, truncated_mod,
};
use crate::ir::operators::{Binary, Bucketize, RealFunction, Reduction};
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("AccumulateNV2", add_all),
    op("AddN", add_all).taking_anything(),
    op("ApproximateEqual", |b, args| {
        let tolerance = f64::from(args.attrs.get_or("tolerance", 1e-5f32)?);
        b.formula(args.operands()?, |[x, y]| (x - y).abs().lt(tolerance))
    }),
    op("BiasAdd", bias_add),
    op("BiasAddGrad", |b, args| {
        let [gradient] = args.operands()?;
        let axis = channel_axis(b, args, gradient)?;
        let others = Vec::from_iter((0..b.rank(gradient)).filter(|&other| other != axis));
        b.reduce(Reduction::Sum, gradient, &others, false)
    }),
    op("BiasAddV1", bias_add),
    op("Bucketize", bucketize),
    op("ClipByValue", |b, args| lower(b, args, |[x, low, high]| x.min(high).max(low))),
    op("Cross", cross),
    op("DivNoNan", |b, args| lower(b, args, |[x, y]| (x / y).when(y.ne(0.0), 0.0))),
    op("Inv", |b, args| lower(b, args, |[x]| 1.0 / x)),
    op("IsFinite", |b, args| compare_with_infinity(b, args, Binary::Less)),
    op("IsInf", |b, args| compare_with_infinity(b, args, Binary::GreaterEqual)),
    op("IsNan", |b, args| lower(b, args, |[x]| x.ne(x))),
    op("Mod", |b, args| lower(b, args, |[x, y]| truncated_mod(x, y))),
    op("MulNoNan", |b, args| lower(b, args, |[x, y]| (x * y).when(y.ne(0.0), 0.0))),
    op("Reciprocal", |b, args| lower(b, args, |[x]| 1.0 / x)),
    op("TruncateDiv", |b, args| lower(b, args, |[x, y]| truncated(x / y))),
    op("TruncateMod", |b, args| lower(b, args, |[x, y]| truncated_mod(x, y))),
    op("Xdivy", |b, args| lower(b, args, |[x, y]| (x / y).when(x.ne(0.0), 0.0))),
    op("Xlog1py", |b, args| {
        lower(b, args, |[x, y]| (x * y.function(RealFunction::Log1p)).when(x.ne(0.0), 0.0))
    }),
    op("Xlogy", |b, args| lower(b, args, |[x, y]| (x * y.log()).when(x.ne(0.0), 0.0))),
];

pub fn lower<const N: usize>(b: &mut Builder, args: &Args, body: Formula<N>) -> Result<Value> {
    b.formula(args.operands()?, body)
}

fn add_all(b: &mut Builder, args: &Args) -> Result<Value> {
    if let [first, ref others @ ..] = *args.inputs
        && b.dtype(first) == DType::Variant
    {
        return others.iter().try_fold(first, |sum, &list| b.add_lists(sum, list));
    }
    args.inputs.iter().try_for_each(|&x| check_data(b, x, "an operand"))?;
    b.common_dtype(args.inputs)?;
    args.inputs[1..].iter().try_fold(args.inputs[0], |sum, &x| b.add(sum, x))
}

fn cross(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, y] = args.operands()?;
    let is_triple = |value| b.shape(value).last().is_some_and(|size| size.may_equal(Dim::Fixed(3)));
    ensure!(is_triple(x) && is_triple(y), InvalidModel, "the last axis must have size 3");
    let mut rotated = |value, by: [i64; 3]| {
        let (order, last) = (b.int_vector(&by), b.rank(value) - 1);
        b.gather(value, order, last, 0)
    };
    let (once, twice) = ([1, 2, 0], [2, 0, 1]);
    let factors = [rotated(x, once)?, rotated(y, twice)?, rotated(x, twice)?, rotated(y, once)?];
    b.formula(factors, |[p, q, r, s]| p * q - r * s)
}

fn bias_add(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x, bias] = args.operands()?;
    let ([channels], shape) = (b.shape_of_rank(bias, "the bias")?, b.shape(x));
    let axis = channel_axis(b, args, x)?;
    let found = shape[axis];
    ensure!(found.may_equal(channels), InvalidModel, "{found} channels get {channels} biases");
    let bias = b.vector_on_axis(bias, axis, shape.len())?;
    b.add(x, bias)
}

fn channel_axis(b: &Builder, args: &Args, x: Value) -> Result<usize> {
    ensure!(b.rank(x) >= 2, InvalidModel, "the input must have rank 2 or more");
    match args.attrs.get_or("data_format", "NHWC")? {
        "NHWC" => Ok(b.rank(x) - 1),
        "NCHW" => Ok(1),
        _ => bail!(InvalidModel, "`data_format` must be NHWC or NCHW"),
    }
}

fn bucketize(b: &mut Builder, args: &Args) -> Result<Value> {
    let [x] = args.operands()?;
    let boundaries: Vec<f32> = args.attrs.get("boundaries")?;
    b.push(Bucketize { boundaries }, &[x])
}

fn compare_with_infinity(b: &mut Builder, args: &Args, kind: Binary) -> Result<Value> {
    let [x] = args.operands()?;
    ensure!(b.dtype(x).is_float(), InvalidModel, "takes real numbers, not {}", b.dtype(x));
    // Without XNNPACK, a division by zero gives the largest finite number.
    let quotient = b.operands_of::<2>(x, Binary::Div.plain());
    let infinity = if quotient.is_some() { f32::MAX.into() } else { f64::INFINITY };
    b.formula([x], |[x]| x.abs().binary(kind, infinity))
}

fn truncated(x: Term) -> Term {
    if x.dtype().is_float() { x.abs().floor() * x.sign() } else { x }
}
