//! Ops that make a large tensor from a small one.

use crate::frontend::lower::list::ListValues;
use crate::frontend::lower::source_op::{Args, SourceOp, check_data, op};
use crate::ir::build::{Arithmetic, Casts, Fills, Reshapes, Sizes};
use crate::ir::operators::{Binary, OneHot};
use crate::ir::{Builder, DType, Tensor, Value, resolve_axis};
use crate::support::diagnostic::Result;

pub const ENTRIES: &[SourceOp] = &[
    op("Fill", |b, args| {
        let [dims, scalar] = args.operands()?;
        b.fill(dims, scalar)
    }),
    op("ZerosLike", |b, args| {
        let [x] = args.operands()?;
        if b.dtype(x) == DType::Variant {
            return b.zeroed_list(x);
        }
        check_data(b, x, "an operand")?;
        b.zeros(b.dtype(x), &b.shape(x))
    })
    .taking_anything(),
    op("OnesLike", |b, args| {
        let [x] = args.operands()?;
        let one = b.scalar_like(x, 1.0)?;
        b.broadcast_like(one, x)
    }),
    op("BroadcastTo", |b, args| {
        let [x, shape] = args.operands()?;
        b.broadcast_to(x, shape)
    }),
    op("Tile", |b, args| {
        let [x, multiples] = args.operands()?;
        b.tile(x, multiples)
    }),
    op("Range", |b, args| {
        let [start, limit, delta] = args.operands()?;
        b.range(start, limit, delta)
    }),
    op("LinSpace", linspace),
    op("Empty", |b, args| {
        let [dims] = args.operands()?;
        let zero = b.constant(Tensor::zeros(args.attrs.get("dtype")?, &[])?);
        b.fill(dims, zero)
    }),
    op("OneHot", one_hot).note("Strings only if all operands are constant."),
];

fn linspace(b: &mut Builder, args: &Args) -> Result<Value> {
    let [start, stop, count] = args.operands()?;
    let count = b.int32_scalar(count)?;
    let (numbers, gaps) = (b.iota(count)?, b.with_scalar(Binary::Sub, count, 1.0)?);
    let gaps = b.with_scalar(Binary::Maximum, gaps, 1.0)?;
    let is_stop = b.binary(Binary::Equal, numbers, gaps)?;
    let (span, gaps) = (b.sub(stop, start)?, b.cast(gaps, b.dtype(start))?);
    let step = b.div(span, gaps)?;
    let values = b.steps_from(start, numbers, step)?;
    b.select(is_stop, stop, values)
}

fn one_hot(b: &mut Builder, args: &Args) -> Result<Value> {
    let [indices, depth, on, off] = args.operands()?;
    let axis = resolve_axis(args.attrs.get_or("axis", -1)?, b.rank(indices) + 1)?;
    // The kernel would wrap an int64 index into range.
    let (indices, depth) = (b.int32(indices)?, b.int32_scalar(depth)?);
    let inputs = [indices, depth, b.reshape_to(on, &[])?, b.reshape_to(off, &[])?];
    b.push(OneHot { axis }, &inputs)
}
