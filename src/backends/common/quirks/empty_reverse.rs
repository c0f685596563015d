//! REVERSE_V2 crashes if a later axis is empty, and REVERSE_SEQUENCE if the batch is.

use crate::ir::build::{Arithmetic, Fills, Gathers, Reshapes, Sizes, Slices, Transposes};
use crate::ir::operators::{Binary, Cut, Reverse, ReverseSequence};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Pending, Value, may_be_empty};
use crate::support::diagnostic::Result;

pub fn of_an_axis(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Reverse), &[x, axis]) = (node.op.get(), node.inputs) else { return Ok(None) };
    let axis = b.const_int(axis, "the axis")? as usize;
    require!(may_be_empty(&b.shape(x)[axis + 1..]));
    one(b.cut_axis(x, axis, Cut::REVERSED))
}

pub fn of_sequences(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&ReverseSequence { seq_dim, batch_dim }, &[x, lengths]) =
        (need!(node.op.get()), node.inputs)
    else {
        return Ok(None);
    };
    require!(may_be_empty(&b.shape(x)[batch_dim..=batch_dim]));
    one(reverse_by_gathering(b, x, lengths, [batch_dim, seq_dim]))
}

pub fn reverse_by_gathering(
    b: &mut Builder,
    x: Value,
    lengths: Value,
    [batch_dim, seq_dim]: [usize; 2],
) -> Result<Value> {
    let (size, lengths) = (b.dim(x, seq_dim)?, b.index32(lengths)?);
    let (steps, lengths) = (b.iota(size)?, b.expand_dims(lengths, 1)?);
    let last = b.with_scalar(Binary::Sub, lengths, 1.0)?;
    let (inside, mirrored) = (b.binary(Binary::Less, steps, lengths)?, b.sub(last, steps)?);
    let sources = b.select(inside, mirrored, steps)?;

    let mut swap: Vec<usize> = (0..b.rank(x)).collect();
    swap.swap(0, batch_dim);
    let batch_first = b.transpose(x, &swap)?;
    let reversed = b.gather(batch_first, sources, swap[seq_dim], 1)?;
    b.transpose(reversed, &swap)
}
