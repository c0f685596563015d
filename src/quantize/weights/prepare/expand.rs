//! Expands weights in 4 bits on the device, so that a float kernel gives the source's result.
//!
//! The kernel for such weights would round each input to 8 bits, and XNNPACK each scale to bfloat16.

use std::ops::ControlFlow;

use crate::ir::build::{Formulas, Joins, Reshapes};
use crate::ir::operators::Dequantize;
use crate::ir::tensor::Scales;
use crate::ir::{Builder, DType, Tensor, Value, shape_of};
use crate::quantize::weights::blocks::LOWEST;
use crate::quantize::weights::recover::{Nibbles, step_and_least};
use crate::support::diagnostic::Result;

const NIBBLE_VALUES: f32 = 16.0;

/// `weights` with each row filled up to whole blocks. A byte holds a value of a block's first half
/// in its high bits, and one of the second half in its low bits.
pub fn expanded(b: &mut Builder, weights: &Tensor, form: Nibbles) -> Result<Value> {
    let (rows, size) = (weights.shape()[0], form.size);
    let blocks = (weights.shape()[1] + size - 1) / size;
    let pairs =
        for_blocks(weights, form, DType::I8, size / 2, move |block, [step, least], bytes| {
            let nibble = |at: usize| block.get(at).map_or(0, |x| ((x - least) / step + 0.5) as u8);
            let half = size as usize / 2;
            bytes.extend((0..half).map(|at| (nibble(at) << 4 | nibble(half + at)) ^ 0x80));
        })?;
    let steps = for_blocks(weights, form, DType::F32, 1, |_, [step, _], bytes| {
        bytes.extend(step.to_le_bytes());
    })?;
    let shifts = match form.has_offsets {
        false => Tensor::from_f32s(DType::F32, &[1, 1], vec![LOWEST])?,
        true if has_whole_shifts(weights, form)? => {
            let write =
                |_: &_, quant, bytes: &mut Vec<_>| bytes.push(shift(quant).round() as i8 as u8);
            let scales = Scales { values: vec![1.0], axis: None, zero: 0 };
            for_blocks(weights, form, DType::I8, 1, write)?.with_scales(scales)
        }
        true => for_blocks(weights, form, DType::F32, 1, |_, quant, bytes| {
            bytes.extend(shift(quant).to_le_bytes());
        })?,
    };
    let pairs =
        pairs.with_scales(Scales { values: vec![NIBBLE_VALUES.recip()], axis: None, zero: -128 });
    let [pairs, shifts, steps] = [pairs, shifts, steps].map(|tensor| {
        let is_in_bytes = tensor.scales().is_some();
        let stored = b.constant(tensor);
        if is_in_bytes { b.push(Dequantize, &[stored]) } else { Ok(stored) }
    });
    let reals = b.formula([pairs?, shifts?, steps?], |[pairs, shifts, steps]| {
        let high = pairs.floor();
        let low = (pairs - high) * f64::from(NIBBLE_VALUES);
        (high.apply(|b, high| b.concat(&[high, low.value], 1)) + shifts) * steps
    })?;
    b.reshape_to(reals, &shape_of(&[rows, blocks * size]))
}

/// How many steps a block's least value is from 0.
fn shift([step, least]: [f32; 2]) -> f32 {
    least / step
}

/// They are if the source has zero points.
fn has_whole_shifts(weights: &Tensor, form: Nibbles) -> Result<bool> {
    let is_byte = |x: f32| x.abs() < 127.5 && (x - x.round()).abs() < 1e-4;
    let mut all = true;
    weights.for_each_row(&mut |row| {
        let mut blocks = row.chunks(form.size as usize);
        all = blocks.all(|block| is_byte(shift(step_and_least(block, form))));
        if all { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(all)
}

/// A row of `width` elements for each block, which `write` makes of it, its step and its least value.
fn for_blocks(
    weights: &Tensor,
    form: Nibbles,
    dtype: DType,
    width: i64,
    write: impl Fn(&[f32], [f32; 2], &mut Vec<u8>) + Send + Sync + 'static,
) -> Result<Tensor> {
    let blocks = (weights.shape()[1] + form.size - 1) / form.size;
    let matrix = weights.map_rows(dtype, blocks * width, move |row, bytes| {
        for block in row.chunks(form.size as usize) {
            write(block, step_and_least(block, form), bytes);
        }
    })?;
    matrix.reshape(&[weights.shape()[0] * blocks, width])
}
