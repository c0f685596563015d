//! Finds the integers behind float32 weights that the source expands from bytes.
//!
//! It goes by the values, so it does not matter how the source packs, transposes or rescales them.

use std::ops::ControlFlow;

use super::blocks::{BLOCK_SIZES, HIGHEST, LEAST_BLOCK, LOWEST, has_range_for};
use crate::ir::{DType, ROUNDING, Tensor};
use crate::support::diagnostic::Result;

/// The share of a step by which float rounding may have moved a weight off its quantized value.
const SLACK: f32 = 1.0 / 512.0;

/// How a row of weights is divided into blocks of 4-bit values.
#[derive(Clone, Copy, PartialEq)]
pub struct Nibbles {
    pub size: i64,
    /// Whether each block also has a number that is added to its weights.
    pub has_offsets: bool,
}

impl Nibbles {
    /// Bits for each weight beyond its own four.
    fn overhead(self) -> f32 {
        (if self.has_offsets { 48.0 } else { 16.0 }) / self.size as f32
    }

    fn fits(self, row: &[f32]) -> bool {
        row.chunks(self.size as usize).all(|block| match self.has_offsets {
            true => offset(block).is_some(),
            false => nibble_scale(block).is_some(),
        })
    }
}

/// Whether the source stores these weights as integers, as far as is known without reading them.
pub fn may_be_quantized(weights: &Tensor) -> bool {
    weights.dtype() == DType::F32 && weights.len() > 0 && weights.has_byte_source()
}

/// The smallest form in 4 bits that holds a matrix exactly.
pub fn nibbles(weights: &Tensor) -> Result<Option<Nibbles>> {
    let forms =
        BLOCK_SIZES.map(|size| [false, true].map(|has_offsets| Nibbles { size, has_offsets }));
    let width = weights.shape()[1];
    // A row is filled up to whole blocks, which must not take more than the larger blocks save.
    let cost = |form: &Nibbles| {
        (4.0 + form.overhead()) * (width as u64).next_multiple_of(form.size as u64) as f32
    };
    let mut forms = Vec::from_iter(forms.into_iter().flatten().filter(|_| width >= LEAST_BLOCK));
    let mut largest = 0f32;
    weights.for_each_row(&mut |row| {
        largest = row.iter().fold(largest, |most, x| most.max(x.abs()));
        forms.retain(|form| form.fits(row));
        if forms.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    let best = forms.into_iter().min_by(|a, b| cost(a).total_cmp(&cost(b)));
    Ok(best.filter(|_| has_range_for(largest)))
}

/// For each index of the first axis, the scale at which its weights are int8.
pub fn byte_scales(weights: &Tensor) -> Result<Option<Vec<f32>>> {
    let mut scales = Vec::new();
    weights.for_each_row(&mut |row| {
        let is_whole = are_whole_steps(row, 0.0, 1.0) && row.iter().all(|x| x.abs() <= 127.0);
        // The kernels need a symmetric range.
        let scale = if is_whole { Some(1.0) } else { scale(row, -127.0, 127.0) };
        scales.extend(scale.map(|scale| scale.max(f32::MIN_POSITIVE)));
        if scale.is_some() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok((scales.len() as i64 == weights.shape()[0]).then_some(scales))
}

pub fn nibble_scale(block: &[f32]) -> Option<f32> {
    scale(block, LOWEST, HIGHEST)
}

/// What must be taken off a block for it to have a [`nibble_scale`].
pub fn offset(block: &[f32]) -> Option<f32> {
    step_from_least(block).map(|[step, least]| least - LOWEST * step)
}

/// The step between the 16 values of a block that fits `form`, which is never 0, and the least value.
pub fn step_and_least(block: &[f32], form: Nibbles) -> [f32; 2] {
    match form.has_offsets {
        true => match step_from_least(block).unwrap_or_default() {
            [0.0, 0.0] => [1.0, 0.0],
            [0.0, only] => [only.abs(), only],
            found => found,
        },
        false => {
            let step = nibble_scale(block).filter(|&step| step > 0.0).unwrap_or(1.0);
            [step, LOWEST * step]
        }
    }
}

/// The smallest step of which up to 15 reach from the least value to each other one, and that value.
fn step_from_least(block: &[f32]) -> Option<[f32; 2]> {
    let (least, most) = min_max(block);
    if least == most {
        return Some([0.0, least]);
    }
    let mut steps =
        (1..=(HIGHEST - LOWEST) as u8).rev().map(|count| (most - least) / f32::from(count));
    steps.find(|&step| are_whole_steps(block, least, step)).map(|step| [step, least])
}

/// The smallest step of which each value is a multiple from `lowest` to `highest`.
fn scale(values: &[f32], lowest: f32, highest: f32) -> Option<f32> {
    let (least, most) = min_max(values);
    let largest = most.max(-least);
    if largest == 0.0 {
        return Some(0.0);
    }
    let steps = (1..=-lowest as u8).rev().map(|count| largest / f32::from(count));
    steps
        .filter(|step| most / step < highest + 0.5)
        .find(|&step| are_whole_steps(values, 0.0, step))
}

fn min_max(values: &[f32]) -> (f32, f32) {
    values.iter().fold((f32::MAX, f32::MIN), |(least, most), &x| (least.min(x), most.max(x)))
}

fn are_whole_steps(values: &[f32], origin: f32, step: f32) -> bool {
    let inverse = step.recip();
    let is_whole = |x: &f32| {
        let steps = (x - origin) * inverse;
        (steps + ROUNDING - ROUNDING - steps).abs() <= SLACK
    };
    // Without a branch for each value, a chunk is checked in vector registers.
    values.chunks(16).all(|chunk| chunk.iter().fold(true, |all, x| all & is_whole(x)))
}
