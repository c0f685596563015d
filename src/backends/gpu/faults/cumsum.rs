//! It ignores the options of CUMSUM.

use crate::ir::build::{Pads, Reductions, Slices, Transposes};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

pub fn plain_cumsum(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Cumsum { exclusive, reverse }, &[x, axis]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    let axis = need!(b.ints(axis))[0] as usize;
    if reverse {
        let backwards = b.reverse(x, &[axis])?;
        let sums = b.cumsum(backwards, axis, exclusive, false)?;
        return one(b.reverse(sums, &[axis]));
    }
    require!(exclusive);
    let mut border = vec![[0; 2]; b.rank(x)];
    border[axis][0] = 1;
    let shifted = b.pad(x, &border, None)?;
    let shifted = b.without_last(shifted, &[axis])?;
    one(b.cumsum(shifted, axis, false, false))
}
