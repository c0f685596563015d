//! Ops that pick elements by index.

use crate::frontend::lower::source_op::{Args, SourceOp, op};
use crate::ir::build::{AnyAxis, Gathers, Joins, Reshapes, Slices};
use crate::ir::{Builder, Value, resolve_axis};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    op("Gather", |b, args| {
        let [x, indices] = args.operands()?;
        b.gather(x, indices, 0, 0)
    }),
    op("GatherV2", |b, args| {
        let [x, indices, axis] = args.operands()?;
        let batch_dims = match args.attrs.get_or("batch_dims", 0)? {
            from_end @ ..0 => resolve_axis(from_end, b.rank(indices))?,
            count => resolve_axis(count, b.rank(indices) + 1)?,
        };
        match b.known_axis(axis, b.rank(x))? {
            Some(axis) => b.gather(x, indices, axis, batch_dims),
            None if batch_dims == 0 => gather_along_any_axis(b, x, indices, axis),
            None => bail!(UnsupportedUse, "with `batch_dims`, the axis must be a constant"),
        }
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

fn gather_along_any_axis(b: &mut Builder, x: Value, indices: Value, axis: Value) -> Result<Value> {
    let axis = b.axis_from_front(axis, b.rank(x))?;
    let (lanes, flat) = (b.collapse_at(x, axis)?, b.flatten(indices)?);
    let picked = b.gather(lanes, flat, 1, 0)?;
    let sizes = b.spliced_sizes(x, axis, 1, &b.shape(indices))?;
    b.reshape(picked, sizes)
}

pub fn check_index_policy(args: &Args) -> Result<()> {
    let ignores = args.attrs.get_or("bad_indices_policy", "")? == "IGNORE";
    ensure!(!ignores, UnsupportedUse, "the kernel cannot ignore indices that are out of range");
    Ok(())
}
