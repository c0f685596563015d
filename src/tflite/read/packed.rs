//! Constants whose elements a file does not store one by one. Each is unpacked when it is read.

use crate::ir::tensor::{Blocks, Stride};
use crate::ir::{DType, Tensor};
use crate::support::diagnostic::{Result, error};

fn made(tensor: Option<Tensor>) -> Result<Tensor> {
    tensor.ok_or_else(|| error!(Limit, "a constant takes too many steps to unpack"))
}

/// What moves each half of a byte to the top. The first element is in the low half.
fn shifts() -> Result<Tensor> {
    Tensor::from_ints(DType::U8, &[2], [4, 0])
}

fn halves(pairs: &Tensor, shifts: &Tensor) -> Result<impl Iterator<Item = i8> + use<>> {
    let halves = pairs.bytes()?.into_iter().zip(shifts.bytes()?);
    Ok(halves.map(|(pair, shift)| (pair << shift) as i8 >> 4))
}

/// As int8, the elements of 4 bits in a vector of bytes.
pub fn int4(pairs: &Tensor, shape: &[i64]) -> Result<Tensor> {
    let inputs = vec![pairs.reshape(&[pairs.len(), 1])?, shifts()?];
    let all = made(Tensor::elementwise(DType::I8, &[pairs.len(), 2], inputs, |x, shape| {
        let integers = halves(&x[0], &x[1])?.map(|integer| integer as u8);
        Tensor::from_bytes(DType::I8, shape, integers.collect())
    })?)?;
    match shape.iter().product::<i64>() {
        count if count == all.len() => all,
        count => all.reshape(&[all.len()])?.slice(&[Stride { start: 0, count, step: 1 }])?,
    }
    .reshape(shape)
}

/// The float32 matrix that is stored in these blocks.
pub fn in_blocks(integers: Tensor, scales: Tensor, size: i64) -> Result<Tensor> {
    let (rows, blocks) = (scales.shape()[0], scales.shape()[1]);
    let inputs = vec![
        integers.reshape(&[rows, blocks, size / 2, 1])?,
        shifts()?,
        scales.reshape(&[rows, blocks, 1, 1])?,
    ];
    let reals =
        Tensor::elementwise(DType::F32, &[rows, blocks, size / 2, 2], inputs, |x, shape| {
            let scales = x[2].f32s()?;
            let reals = halves(&x[0], &x[1])?.zip(scales.iter());
            let reals = reals.map(|(integer, scale)| f32::from(integer) * scale);
            Tensor::from_f32s(DType::F32, shape, reals.collect())
        })?;
    Ok(made(reals)?.reshape(&[rows, blocks * size])?.with_blocks(Blocks { size, integers, scales }))
}

/// The reals of a tensor whose channels differ in their zero points.
pub fn dequantized(
    integers: &Tensor,
    axis: Option<usize>,
    scales: &[f32],
    zeros: &[i32],
) -> Result<Tensor> {
    let scales = integers.along(axis, DType::F32, scales.iter().map(|x| x.to_le_bytes()))?;
    let zeros = integers.along(axis, DType::I32, zeros.iter().map(|x| x.to_le_bytes()))?;
    let inputs = vec![integers.clone(), zeros, scales];
    made(Tensor::elementwise(DType::F32, integers.shape(), inputs, |x, shape| {
        let (integers, zeros, scales) = (x[0].floats()?, x[1].floats()?, x[2].floats()?);
        let reals = (0..integers.len()).map(|at| (integers[at] - zeros[at]) * scales[at]);
        Tensor::from_floats(DType::F32, shape, reals)
    })?)
}

/// The bytes hold the count of the strings, the offset of each and of the end, and then the strings.
pub fn strings(packed: Tensor, shape: &[i64]) -> Result<Tensor> {
    made(Tensor::computed(DType::String, shape, vec![packed], |x, shape| {
        let (bytes, count) = (x[0].bytes()?, shape.iter().product::<i64>() as usize);
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.as_chunks().0.get(at)?) as usize);
        let string = |at: usize| Some(bytes.slice_ref(bytes.get(word(at + 1)?..word(at + 2)?)?));
        let strings = (word(0) == Some(count)).then(|| (0..count).map(string).collect()).flatten();
        let damaged = || error!(Corrupt, "a constant of {count} strings is damaged");
        Tensor::from_strings(shape, strings.ok_or_else(damaged)?)
    })?)
}
