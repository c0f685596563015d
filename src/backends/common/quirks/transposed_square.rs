//! XNNPACK gets the product of a transposed tensor with itself wrong: it changes the transpose to
//! suit the right operand alone.
//!
//! ```text
//! BATCH_MATMUL(t, t), with t = TRANSPOSE(x)  =>  BATCH_MATMUL(t transposed, the same), both flags
//! ```

use crate::ir::build::Products;
use crate::ir::operators::{BatchMatMul, Transpose};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == BatchMatMul { adj_x: false, adj_y: false });
    let [left, right] = need!(node.inputs.try_into().ok());
    require!(left == right && b.made_by::<Transpose>(left).is_some());
    let flipped = b.swap_last_axes(left, true)?;
    one(b.push(BatchMatMul { adj_x: true, adj_y: true }, &[flipped; 2]))
}
