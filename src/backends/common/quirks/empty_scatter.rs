//! SCATTER_ND of TensorFlow Lite 2.14 divides by the size of each axis that it indexes.

use crate::ir::build::{Arithmetic, Casts, Slices};
use crate::ir::operators::ScatterNd;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Fact, Pending, Value, may_be_empty};
use crate::support::diagnostic::Result;

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(ScatterNd), &[indices, updates, sizes]) = (node.op.get(), node.inputs) else {
        return Ok(None);
    };
    let mut shape = node.results[0].dims().to_vec();
    let depth = need!(need!(b.shape(indices).last()).fixed()) as usize;
    let axes = Vec::from_iter((0..depth).filter(|&axis| may_be_empty(&shape[axis..=axis])));
    require!(!axes.is_empty());
    let mut extra = vec![0; shape.len()];
    for &axis in &axes {
        (extra[axis], shape[axis]) = (1, shape[axis].map(|size| size + 1));
    }
    let extra = b.int_vector(&extra);
    let extra = b.cast(extra, b.dtype(sizes))?;
    let inputs = [indices, updates, b.add(sizes, extra)?];
    let larger = vec![Fact::new(node.results[0].dtype, shape)];
    let larger = node.pass_on(b, ScatterNd, &inputs, larger)?[0];
    one(b.without_last(larger, &axes))
}
