//! Ops that pick elements by index.

use crate::compose::{Gathers, Joins, Sizes};
use crate::diagnostic::{Result, ensure};
use crate::ir::resolve_axis;
use crate::lower::tensorflow::{Args, SourceOp, op};

pub const ENTRIES: &[SourceOp] = &[
    op("Gather", |b, args| {
        let [x, indices] = args.operands()?;
        b.gather(x, indices, 0, 0)
    }),
    op("GatherV2", |b, args| {
        let [x, indices, axis] = args.operands()?;
        let axis = resolve_axis(b.const_int(axis, "the axis")?, b.rank(x))?;
        let batch_dims = match args.attrs.get_or("batch_dims", 0)? {
            from_end @ ..0 => resolve_axis(from_end, b.rank(indices))?,
            count => resolve_axis(count, b.rank(indices) + 1)?,
        };
        b.gather(x, indices, axis, batch_dims)
    }),
    op("GatherNd", |b, args| {
        check_index_policy(args)?;
        let [x, indices] = args.operands()?;
        b.gather_nd(x, indices)
    }),
    op("UnravelIndex", |b, args| {
        let [indices, shape] = args.operands()?;
        let sizes = b.size_list(shape)?;
        let coordinates = b.unravel(indices, &sizes)?;
        b.pack(&coordinates, 0)
    }),
];

pub fn check_index_policy(args: &Args) -> Result<()> {
    let ignores = args.attrs.get_or("bad_indices_policy", "")? == "IGNORE";
    ensure!(!ignores, UnsupportedUse, "the kernel cannot ignore indices that are out of range");
    Ok(())
}
