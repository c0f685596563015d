//! It gets some nodes wrong below rank 4.

use crate::backends::gpu::kernels::MAX_RANK;
use crate::ir::build::{Arithmetic, Pads, Reshapes};
use crate::ir::operators::*;
use crate::ir::rule::{one, require};
use crate::ir::{Builder, DType, Pending, Value};
use crate::support::diagnostic::Result;

/// Below rank 4 it is inconsistent about which axes are missing.
pub fn at_rank_four(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (op, mut inputs) = (node.op, node.inputs.to_vec());
    let added = MAX_RANK.saturating_sub(inputs.first().map_or(MAX_RANK, |&x| b.rank(x)));
    if op.is::<Pairwise>() || *op == Select {
        for input in &mut inputs {
            let is_number =
                b.tensor(*input).is_some() && b.rank(*input) == 0 && b.dtype(*input) != DType::Bool;
            *input = if is_number { *input } else { b.with_leading_ones(*input, MAX_RANK)? };
        }
        require!(inputs != node.inputs);
    } else {
        require!(added > 0);
        if op.is::<Cumsum>() {
            inputs[1] = b.with_scalar(Binary::Add, inputs[1], added as f64)?;
        } else if *op == Pad || op.is::<MirrorPad>() {
            require!(b.tensor(inputs[1]).is_some());
            inputs[1] = b.pad(inputs[1], &[[added as i64, 0], [0, 0]], None)?;
        } else {
            require!(
                *op == Normalize::Softmax
                    || op.get().is_some_and(|dense: &FullyConnected| dense.keep_dims)
            );
        }
        inputs[0] = b.with_leading_ones(inputs[0], MAX_RANK)?;
    }
    let result = b.push(op.clone(), &inputs)?;
    one(with_rank(b, result, node.results[0].dims().len()))
}

/// Drops leading axes of size 1.
pub fn with_rank(b: &mut Builder, x: Value, rank: usize) -> Result<Value> {
    b.reshape_to(x, &b.shape(x)[b.rank(x) - rank..])
}
