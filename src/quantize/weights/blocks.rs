//! Weights in 4 bits, with a float16 scale for each block of neighbours in a row.

use half::{bf16, f16};

use crate::ir::tensor::Blocks;
use crate::ir::{DType, ROUNDING, Tensor};
use crate::support::diagnostic::Result;

/// XNNPACK takes only blocks that are a multiple of this.
pub const LEAST_BLOCK: i64 = 32;
pub const BLOCK_SIZES: [i64; 4] = [256, 128, 64, LEAST_BLOCK];

pub const LOWEST: f32 = -8.0;
pub const HIGHEST: f32 = 7.0;

/// Scales that clip a block's largest weights may leave less error in the others.
const SHRINKAGES: [f32; 4] = [1.0, 0.95, 0.9, 0.85];

/// Partial results, which the compiler keeps in vector registers.
const LANES: usize = 8;

/// Whether the scales of weights up to this size are precise in float16.
pub fn has_range_for(largest: f32) -> bool {
    (1.0 / 1024.0..=f16::MAX.to_f32()).contains(&largest)
}

/// The same matrix, marked to be stored in blocks of `size` with the scales that `pick` gives.
pub fn in_blocks(weights: &Tensor, size: i64, pick: fn(&[f32]) -> f32) -> Result<Tensor> {
    let width = weights.shape()[1];
    // XNNPACK refuses a scale of zero.
    let stored = |scale: f32| f16::from_f32(scale).max(f16::MIN_POSITIVE_SUBNORMAL);
    let scales = weights.map_rows(DType::F16, width / size, move |row, bytes| {
        bytes.extend(row.chunks(size as usize).flat_map(|block| stored(pick(block)).to_le_bytes()));
    })?;
    let integers = weights.map_rows(DType::U8, width / 2, move |row, bytes| {
        for block in row.chunks(size as usize) {
            let inverse = stored(pick(block)).to_f32().recip();
            let nibble = |x: f32| (nearest_int4(x * inverse) + ROUNDING).to_bits() as u8 & 0xf;
            bytes.extend(block.as_chunks().0.iter().map(|&[x, y]| nibble(x) | nibble(y) << 4));
        }
    })?;
    Ok(weights.clone().with_blocks(Blocks { size, integers, scales }))
}

/// The float32 weights that a matrix [`in_blocks`] stands for.
pub fn expanded(weights: &Tensor) -> Result<Tensor> {
    let Some(Blocks { size, integers, scales }) = weights.blocks() else {
        return Ok(weights.clone());
    };
    let (integers, scales, mut reals) = (integers.bytes()?, scales.f32s()?, Vec::new());
    for (block, scale) in integers.chunks(*size as usize / 2).zip(scales.iter()) {
        let integers = block.iter().flat_map(|&pair| [(pair << 4) as i8 >> 4, pair as i8 >> 4]);
        reals.extend(integers.map(|integer| f32::from(integer) * scale));
    }
    Tensor::from_f32s(DType::F32, weights.shape(), reals)
}

/// Of a few scales, the one that leaves the least squared error.
pub fn best_scale(block: &[f32]) -> f32 {
    let chunks = block.as_chunks::<LANES>().0;
    let extreme = |sign: f32| {
        let larger = |most: f32, x: f32| if x > most { x } else { most };
        let step = |most: [f32; LANES], x: &[f32; LANES]| {
            std::array::from_fn(|lane| larger(most[lane], sign * x[lane]))
        };
        chunks.iter().fold([0.0; LANES], step).into_iter().fold(0.0, larger)
    };
    let error = |scale: f32| {
        let (mut sums, inverse) = ([0.0; LANES], scale.recip());
        for x in chunks {
            let errors: [f32; LANES] = x.map(|x| x - scale * nearest_int4(x * inverse));
            sums = std::array::from_fn(|lane| sums[lane] + errors[lane] * errors[lane]);
        }
        sums.into_iter().sum::<f32>()
    };
    let (above, below) = (extreme(1.0), extreme(-1.0));
    let (symmetric, tight) = (above.max(below) / HIGHEST, (above / HIGHEST).max(below / -LOWEST));
    let mut best = (f32::INFINITY, 0.0);
    for scale in [symmetric].into_iter().chain(SHRINKAGES.map(|share| share * tight)) {
        // XNNPACK rounds each scale to bfloat16.
        let scale = bf16::from_f32(scale).to_f32();
        let found = error(scale);
        if found < best.0 {
            best = (found, scale);
        }
    }
    best.1
}

/// The nearest of the 16 quantized values.
fn nearest_int4(x: f32) -> f32 {
    x.clamp(LOWEST, HIGHEST) + ROUNDING - ROUNDING
}
