//! Matrix products.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{Casts, Products};
use crate::ir::{Builder, Value};
use crate::support::diagnostic::{Result, ensure};

const NOTE: &str = "Types other than float32, float16 and bfloat16 are multiplied and summed \
                    element by element, which holds every partial product in memory.";

pub const ENTRIES: &[SourceOp] = &[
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
