//! Ops that give shapes.

use crate::frontend::lower::source_op::{Args, SourceOp, multi, op};
use crate::ir::build::{Casts, Sizes};
use crate::ir::operators::{BroadcastArgs, broadcast_shape};
use crate::ir::{Builder, DType, Tensor, Value, element_count};
use crate::support::diagnostic::Result;

pub const ENTRIES: &[SourceOp] = &[
    op("Shape", |b, args| {
        let [x] = args.operands()?;
        let shape = b.shape_tensor(x)?;
        b.cast(shape, out_type(args)?)
    }),
    multi("ShapeN", |b, args| {
        let dtype = out_type(args)?;
        args.inputs.iter().map(|&x| b.shape_tensor(x).and_then(|s| b.cast(s, dtype))).collect()
    }),
    op("Size", |b, args| {
        let [x] = args.operands()?;
        if let Some(count) = element_count(&b.shape(x)).fixed() {
            return Ok(b.constant(Tensor::from_ints(out_type(args)?, &[], [count])?));
        }
        let count = b.size_of(x, 0..b.rank(x))?;
        b.cast(count, out_type(args)?)
    }),
    op("Rank", |b, args| {
        let [x] = args.operands()?;
        Ok(b.int(b.rank(x) as i64))
    }),
    op("BroadcastArgs", broadcast_args),
];

fn broadcast_args(b: &mut Builder, args: &Args) -> Result<Value> {
    let [first, second] = args.operands()?;
    let shapes =
        [b.vector_elements(first, "each shape")?, b.vector_elements(second, "each shape")?];
    let sizes = broadcast_shape(shapes.iter().map(Vec::as_slice))?;
    let shape = if b.has_sizes(&sizes) {
        b.dims_vector(&sizes)?
    } else {
        let inputs = [b.int32_vector(first)?, b.int32_vector(second)?];
        b.push(BroadcastArgs, &inputs)?
    };
    b.cast(shape, b.dtype(first))
}

fn out_type(args: &Args) -> Result<DType> {
    args.attrs.get_or("out_type", DType::I32)
}
