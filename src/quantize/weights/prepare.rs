//! Gives layers the form that the kernels for weights in 4 bits take. They stay float32 here, so
//! legalization follows as for any other model.

mod expand;

use half::f16;

use super::blocks::LEAST_BLOCK;
use super::recover::{Nibbles, may_be_quantized, nibbles, offset, step_and_least};
use super::storage::MIN_ELEMENTS;
use crate::ir::build::{Arithmetic, Pads, Reductions, Reshapes, Sizes};
use crate::ir::operators::{
    Activation, BatchMatMul, EmbeddingLookup, FullyConnected, Gather, Reduction,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Fact, Pending, Rewrite, Tensor, Value};
use crate::support::diagnostic::Result;

/// For the weights that the source stores in 4 bits, if the result must be the source's.
pub const EXACT: &[Rewrite] = &[expanded_from_nibbles];

/// For the same weights, if the faster kernel may take them.
pub const OF_SOURCE: &[Rewrite] = &[stored_in_nibbles];

/// For all weights that get 4 bits. It follows [`OF_SOURCE`].
pub const OF_ALL: &[Rewrite] = &[any_dense, any_lookup];

/// Without XNNPACK, a layer with fewer units gets a kernel that knows no blocks.
const MIN_UNITS: i64 = 4;

/// The float32 weights of a dense layer or a lookup, if its kernel can take them in blocks.
pub fn matrix(weights: Option<&Tensor>) -> Option<&Tensor> {
    let weights = weights.filter(|x| x.dtype() == DType::F32 && x.len() == x.distinct_len())?;
    let is_large =
        matches!(*weights.shape(), [units, inputs] if units >= MIN_UNITS && inputs >= LEAST_BLOCK);
    (is_large && weights.len() >= MIN_ELEMENTS).then_some(weights)
}

/// The weights of a dense layer and their form, if the source stores them in 4 bits.
fn source_nibbles(b: &Builder, node: &Pending) -> Result<Option<(Tensor, Nibbles)>> {
    require!(node.op.is::<FullyConnected>());
    let weights = need!(matrix(b.tensor(node.inputs[FullyConnected::WEIGHTS])));
    require!(may_be_quantized(weights));
    Ok(nibbles(weights)?.map(|form| (weights.clone(), form)))
}

fn expanded_from_nibbles(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let stored = b.facts(node.inputs).get(FullyConnected::WEIGHTS).and_then(Fact::tensor);
    if let Some(blocks) = stored.and_then(|weights| weights.narrow_source()?.tensor.blocks()) {
        // A `.tflite` source has given them to the faster kernel already.
        return dense(b, node, Nibbles { size: blocks.size, has_offsets: false });
    }
    let (weights, form) = need!(source_nibbles(b, node)?);
    let mut inputs = node.inputs.to_vec();
    let filling = (-weights.shape()[1]).rem_euclid(form.size);
    inputs[FullyConnected::INPUT] = filled_up(b, inputs[FullyConnected::INPUT], filling)?;
    inputs[FullyConnected::WEIGHTS] = expand::expanded(b, &weights, form)?;
    node.pass_on(b, node.op.clone(), &inputs, node.results.to_vec()).map(Some)
}

fn stored_in_nibbles(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (_, form) = need!(source_nibbles(b, node)?);
    dense(b, node, form)
}

/// `x` with zeros at the end of its last axis.
fn filled_up(b: &mut Builder, x: Value, filling: i64) -> Result<Value> {
    let mut paddings = vec![[0, 0]; b.rank(x)];
    paddings[b.rank(x) - 1][1] = filling;
    b.pad(x, &paddings, None)
}

fn any_dense(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(node.op.is::<FullyConnected>());
    need!(matrix(b.tensor(node.inputs[FullyConnected::WEIGHTS])));
    dense(b, node, Nibbles { size: LEAST_BLOCK, has_offsets: false })
}

/// Rows are filled up to whole blocks. The activation follows on its own, because LiteRT's builtin
/// kernel ignores it. Offsets are multiplied by the sum of each block of the input.
fn dense(b: &mut Builder, node: &Pending, form: Nibbles) -> Result<Option<Vec<Value>>> {
    let (&op, &[mut x, weights, bias]) = (need!(node.op.get::<FullyConnected>()), node.inputs)
    else {
        return Ok(None);
    };
    let (Nibbles { size, has_offsets }, weights) = (form, need!(b.tensor(weights)).clone());
    let blocks = (weights.shape()[1] + size - 1) / size;
    let filling = blocks * size - weights.shape()[1];
    require!(has_offsets || filling > 0 || op.activation != Activation::None);

    let offset_of =
        move |block: &[f32]| if has_offsets { offset(block).unwrap_or(0.0) } else { 0.0 };
    let centred = match has_offsets || filling > 0 {
        true => weights.map_rows(DType::F32, blocks * size, move |row, bytes| {
            for block in row.chunks(size as usize) {
                let offset = offset_of(block);
                bytes.extend(block.iter().flat_map(|x| (x - offset).to_le_bytes()));
            }
            bytes.resize(bytes.len() + 4 * filling as usize, 0);
        })?,
        false => weights.clone(),
    };
    x = filled_up(b, x, filling)?;
    let (plain, centred) =
        (FullyConnected { activation: Activation::None, ..op }, b.constant(centred));
    let mut y = node.pass_on(b, plain, &[x, centred, bias], node.results.to_vec())?[0];
    if has_offsets {
        let offsets = weights.map_rows(DType::F32, blocks, move |row, bytes| {
            // It is rounded as the scale will be, so that a weight of 0 stays 0.
            for block in row.chunks(size as usize) {
                let [step, _] = step_and_least(block, form);
                let is_flat = block.iter().all(|&x| x == block[0]);
                let rounding = if is_flat { 1.0 } else { f16::from_f32(step).to_f32() / step };
                bytes.extend((offset_of(block) * rounding).to_le_bytes());
            }
        })?;
        let shape = b.int_vector(&[-1, blocks, size]);
        let grouped = b.reshape(x, shape)?;
        let sums = b.reduce(Reduction::Sum, grouped, &[2], false)?;
        let offsets = b.constant(offsets);
        // A dense layer would get 4 bits in turn.
        let shift = b.push(BatchMatMul { adj_x: false, adj_y: true }, &[sums, offsets])?;
        let shift = b.reshape_like(shift, y)?;
        y = b.add(y, shift)?;
    }
    one(op.activation.as_unary().map_or(Ok(y), |kind| b.unary(kind, y)))
}

/// Only a lookup reads blocks, and it takes a vector of int32 ids.
fn any_lookup(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*node.op == Gather::ROWS);
    let (table, ids) = (node.inputs[Gather::INPUT], node.inputs[Gather::INDICES]);
    let width = need!(matrix(b.tensor(table))).shape()[1];
    require!(width % LEAST_BLOCK == 0 && b.fact(ids).shape.is_some());
    let flat = b.int32(ids)?;
    let flat = b.flatten(flat)?;
    let rows = b.push(EmbeddingLookup, &[flat, table])?;
    one(b.reshape_to(rows, &[b.shape(ids), vec![Dim::Fixed(width)]].concat()))
}
