//! Reductions along axes.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::DType::I32;
use crate::ir::build::{Arithmetic, Casts, Formulas, Reductions};
use crate::ir::operators::{Reduce, Reduction, Unary};
use crate::ir::{Builder, Value, resolve_axis};
use crate::support::diagnostic::{Result, ensure};

const EXTREME: &str = "NaNs are skipped. Without XNNPACK, an empty axis of dynamic size gives the \
    largest finite magnitude and not an infinity.";

pub const ENTRIES: &[SourceOp] = &[
    op("All", |b, args| lower(b, args, Reduction::All)),
    op("Any", |b, args| lower(b, args, Reduction::Any)),
    op("EuclideanNorm", |b, args| {
        let [x, axes] = args.operands()?;
        ensure!(b.dtype(x).is_float(), UnsupportedUse, "takes real numbers, not {}", b.dtype(x));
        let squares = b.unary(Unary::Square, x)?;
        let sum = lower(b, &Args { inputs: &[squares, axes], ..*args }, Reduction::Sum)?;
        b.unary(Unary::Sqrt, sum)
    }),
    op("L2Loss", |b, args| {
        let sum =
            |b: &mut Builder, x| b.reduce(Reduction::Sum, x, &Vec::from_iter(0..b.rank(x)), false);
        b.formula(args.operands()?, |[x]| x.square().apply(sum) * 0.5)
    }),
    op("Max", |b, args| lower(b, args, Reduction::Max)).note(EXTREME),
    op("Mean", |b, args| lower(b, args, Reduction::Mean)),
    op("Min", |b, args| lower(b, args, Reduction::Min)).note(EXTREME),
    op("Prod", |b, args| lower(b, args, Reduction::Prod)),
    op("Sum", |b, args| lower(b, args, Reduction::Sum)),
];

fn lower(b: &mut Builder, args: &Args, kind: Reduction) -> Result<Value> {
    let [x, axes] = args.operands()?;
    let (rank, keep_dims) = (b.rank(x), args.attrs.get_or("keep_dims", false)?);
    ensure!(b.dtype(axes).is_index(), InvalidModel, "the axes must be int32 or int64");
    if let Some(axes) = b.ints(axes) {
        let axes = axes.iter().map(|&axis| resolve_axis(axis, rank));
        return b.reduce(kind, x, &axes.collect::<Result<Vec<_>>>()?, keep_dims);
    }

    let axes = b.cast(axes, I32)?;
    b.push(Reduce { kind, keep_dims }, &[x, axes])
}
