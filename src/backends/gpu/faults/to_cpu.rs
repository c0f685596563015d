//! The last resort for a node that it gets wrong.

use super::low_rank::with_rank;
use crate::backends::gpu::kernels::MAX_RANK;
use crate::ir::build::{Fills, Pads, Reshapes, Sizes};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Effect, Pending, Value, fixed_dims};
use crate::support::diagnostic::Result;

/// At rank 5 it leaves a node to the CPU.
pub fn past_rank_four(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (mut op, mut inputs) = (node.op.clone(), node.inputs.to_vec());
    let shape = need!(node.results.first()).dims();
    let added = (MAX_RANK + 1 - shape.len()) as i64;
    let is_elementwise = op.effect() == Effect::ELEMENTWISE;
    let data = if let Some(Concat { axis }) = op.get_mut() {
        *axis += added as usize;
        inputs.len()
    } else if let Some(Gather { axis, batch_dims: 0 }) = op.get_mut() {
        *axis += added as usize;
        1
    } else if op == Pad {
        inputs[Pad::BORDER] = b.pad(inputs[Pad::BORDER], &[[added, 0], [0, 0]], None)?;
        1
    } else if op == DynamicUpdateSlice {
        inputs[DynamicUpdateSlice::CORNER] =
            b.pad(inputs[DynamicUpdateSlice::CORNER], &[[added, 0]], None)?;
        2
    } else if op == Binary::RightShift.plain() {
        // That kernel broadcasts over 4 axes at most.
        require!(fixed_dims(shape).is_some());
        let sizes = b.dims_vector(shape)?;
        inputs = inputs.into_iter().map(|x| b.broadcast_to(x, sizes)).collect::<Result<_>>()?;
        2
    } else {
        // The kernels of POW and ATAN2 do not broadcast at that rank.
        let is_even = inputs.iter().all(|&x| b.shape(x) == shape);
        let is_function = op == Binary::Pow.plain() || op == Binary::Atan2.plain();
        require!(op.is::<Bitcast>() || op.is::<Cast>() || op == Select || is_function && is_even);
        inputs.len()
    };

    for input in &mut inputs[..data] {
        *input = b.with_leading_ones(
            *input,
            if is_elementwise { MAX_RANK + 1 } else { b.rank(*input) + added as usize },
        )?;
    }
    let inferred = op.infer(b.facts(&inputs))?;
    let result = node.pass_on(b, op, &inputs, inferred)?[0];
    one(with_rank(b, result, shape.len()))
}
