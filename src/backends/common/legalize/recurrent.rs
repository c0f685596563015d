//! Writes a recurrent layer as its fused kernel.
//!
//! The kernels keep their state in variable tensors, which carry over between invocations. To start
//! from the source's initial state each time, an ordinary operator writes that tensor first. This
//! rests on undocumented behaviour of the runtime: `docs/recurrent.md` says which.

use crate::ir::build::Pads;
use crate::ir::build::{Sizes, Slices};
use crate::ir::may_be_empty;
use crate::ir::operators::{
    BroadcastTo, Cell, Fill, KeptState, Lstm, OnState, Pack, Recurrent, Select,
};
use crate::ir::rule::need;
use crate::ir::{Builder, DType, Dim, Fact, Pending, Value, fixed_dims};
use crate::support::diagnostic::Result;

pub fn expand<K: Cell>(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let Recurrent { kernel, app_resets } = need!(node.op.get::<Recurrent<K>>());
    let (steps, input, mut operands) =
        (kernel.steps(), node.inputs[Lstm::INPUT], node.inputs.to_vec());
    for (&slot, last) in K::STATES.iter().zip(&node.results[1..]) {
        operands[slot] = match (app_resets, fixed_dims(last.dims()).as_deref()) {
            (true, Some(&[batch, width])) => b.push(KeptState { shape: [batch, width] }, &[])?,
            _ => start_state(b, operands[slot], input, steps.batch_axis())?,
        };
    }
    let sequence = b.push(kernel.clone(), &operands)?;
    let time = steps.time_axis();
    // An unused operand that the layer computes keeps delegates from moving the copy ahead of it.
    let read = |b: &mut Builder, state: Value, after: Value| {
        let always = b.scalar(DType::Bool, 1.0)?;
        let projected = b.shape(after)[1] != b.shape(state)[1];
        let anchor = if projected { b.slice_axis(after, 1, 0, Some(1))? } else { after };
        b.push(OnState(Select), &[always, state, anchor])
    };
    let h = if may_be_empty(&b.shape(sequence)[time..=time]) {
        // With no step there is no last row, and the state is still the first.
        let mut border = [[0; 2]; 3];
        border[time][0] = 1;
        let last = b.slice_axis(sequence, time, -1, None)?;
        let last = b.pad(last, &border, None)?;
        let last = b.index_axis(last, time, -1)?;
        read(b, operands[K::STATES[0]], last)?
    } else {
        b.index_axis(sequence, time, -1)?
    };
    let c = K::STATES.get(1).map(|&slot| read(b, operands[slot], h)).transpose()?;
    Ok(Some([sequence, h].into_iter().chain(c).collect()))
}

/// A variable tensor that holds `first`, with one row for each of the input's batch.
fn start_state(b: &mut Builder, first: Value, input: Value, batch_axis: usize) -> Result<Value> {
    let shape = [b.shape(input)[batch_axis], b.shape(first)[1]];
    let sizes = match fixed_dims(&shape) {
        Some(sizes) => b.int_vector(&sizes),
        None => {
            // PACK hides the sizes until the graph runs, which puts the state on the heap. Sizes
            // known earlier would leave it in the arena, where it can be overrun after a resize.
            let sizes = [b.dim(input, batch_axis)?, b.dim(first, 1)?];
            b.push_as(Pack { axis: 0 }, &sizes, Fact::new(DType::I32, [Dim::Fixed(2)]))?
        }
    };
    let fact = Fact::new(DType::F32, shape);
    match b.uniform(b.operands_of(first, Fill).map_or(first, |[_, element]| element)) {
        Some(number) => {
            let number = b.scalar(DType::F32, number)?;
            b.push_as(OnState(Fill), &[sizes, number], fact)
        }
        None => b.push_as(OnState(BroadcastTo), &[first, sizes], fact),
    }
}
