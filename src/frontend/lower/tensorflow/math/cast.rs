//! Changes of type, and the choice of a type that a kernel can compute in.

use crate::frontend::lower::source_op::{SourceOp, op};
use crate::ir::DType;
use crate::ir::build::Casts;
use crate::support::diagnostic::ensure;

pub const ENTRIES: &[SourceOp] = &[
    op("Bitcast", |b, args| {
        let [x] = args.operands()?;
        b.bitcast(x, args.attrs.get("type")?)
    }),
    op("Cast", |b, args| {
        let ([x], dtype): (_, DType) = (args.operands()?, args.attrs.get("DstT")?);
        let rounds = b.dtype(x).is_float() && dtype.is_float() && !dtype.holds(b.dtype(x));
        let truncates = rounds && args.attrs.get_or("Truncate", false)?;
        ensure!(!truncates, UnsupportedUse, "LiteRT rounds a cast to {dtype}, and cannot truncate");
        b.cast(x, dtype)
    })
    .note(
        "A real that the integer type cannot hold, which TensorFlow leaves undefined, saturates.",
    ),
];
