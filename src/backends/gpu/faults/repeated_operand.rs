//! It gets a node wrong that reads one tensor twice.

use crate::backends::common::site::Site;
use crate::backends::gpu::kernels::repeated_operand;
use crate::ir::build::Sizes;
use crate::ir::operators::*;
use crate::ir::rule::{need, require};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;
use std::collections::HashMap;

pub fn separate_copies(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(!node.op.is::<Pairwise>());
    need!(repeated_operand(&Site::pending(b, node)));
    let (mut inputs, mut latest) = (node.inputs.to_vec(), HashMap::new());
    for input in inputs.iter_mut().filter(|input| **input != Value::ABSENT) {
        let original = *input;
        if let Some(&earlier) = latest.get(&original).filter(|_| b.tensor(original).is_none()) {
            // Each is a copy of the one before, or they would be merged again.
            let sizes = b.shape_operand(&b.shape(original), None)?;
            *input = b.push_as(Reshape, &[earlier, sizes], b.fact(original).without_value())?;
        }
        latest.insert(original, *input);
    }
    b.push_many_as(node.op.clone(), &inputs, node.results.to_vec()).map(Some)
}
