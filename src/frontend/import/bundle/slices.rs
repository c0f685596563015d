//! Tensors that are saved, or restored, in rectangular pieces.

use std::ops::Range;

use bytes::Bytes;

use crate::frontend::import::proto::{Extent, TensorSliceProto};
use crate::ir::tensor::Stride;
use crate::ir::{DType, Tensor};
use crate::support::diagnostic::{Result, ensure, error};

/// One range for each axis.
type Region = Vec<Range<i64>>;

pub fn sizes(region: &Region) -> Vec<i64> {
    region.iter().map(|range| range.end - range.start).collect()
}

pub fn overlap(a: &Region, b: &Region) -> bool {
    a.iter().zip(b).all(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
}

/// Reads `4 3 2,2:-`: the whole shape, then a start and length, or a dash, for each axis.
pub fn parse(text: &str, shape: &[i64]) -> Result<Region> {
    if text.is_empty() {
        return Ok(shape.iter().map(|&size| 0..size).collect());
    }
    let extent = |text: &str| match text.split_once(',') {
        Some((start, length)) => {
            Some(Extent { start: start.parse().ok()?, length: Some(length.parse().ok()?) })
        }
        None => (text == "-").then(Extent::default),
    };
    let extent = text.rsplit_once(' ').and_then(|(whole, extents)| {
        let same_shape = whole.split(' ').map(str::parse).eq(shape.iter().copied().map(Ok));
        extents.split(':').map(extent).collect::<Option<_>>().filter(|_| same_shape)
    });
    let extent = extent.ok_or_else(|| error!(Corrupt, "`{text}` is no slice of {shape:?}"))?;
    region(&TensorSliceProto { extent }, shape)
}

pub fn region(slice: &TensorSliceProto, shape: &[i64]) -> Result<Region> {
    let range = |(extent, &size): (&Extent, &i64)| {
        let end = extent.length.map_or(Some(size), |length| extent.start.checked_add(length))?;
        (0 <= extent.start && extent.start <= end && end <= size).then_some(extent.start..end)
    };
    let region = slice.extent.iter().zip(shape).map(range).collect::<Option<Region>>();
    let region = region.filter(|_| slice.extent.len() == shape.len());
    region.ok_or_else(|| error!(Corrupt, "a slice lies outside its shape {shape:?}"))
}

/// The key under which the index lists one piece of the tensor `name`.
pub fn key(name: &str, slice: &TensorSliceProto) -> Vec<u8> {
    let mut key = vec![0];
    for byte in name.bytes() {
        key.push(byte);
        key.extend((byte == 0).then_some(0xff));
    }
    key.extend([0, 1]);
    match slice.extent.len() {
        0 => key.push(0),
        rank => key.extend([1, rank as u8]),
    }
    for number in slice.extent.iter().flat_map(|axis| [axis.start, axis.length.unwrap_or(-1)]) {
        // Seven bits to a byte, after one inverted bit for each byte.
        let length = (64 - number.max(!number).leading_zeros() as usize) / 7 + 1;
        let code = i128::from(number) ^ (((1 << length) - 1) << (7 * length));
        key.extend(&code.to_be_bytes()[16 - length..]);
    }
    key
}

/// The `wanted` region, made of `pieces`: tensors that overlap it, each with its first index.
pub fn assemble(
    dtype: DType,
    wanted: &Region,
    mut pieces: Vec<(Vec<i64>, Tensor)>,
) -> Result<Tensor> {
    pieces.sort_by(|a, b| a.0.cmp(&b.0));
    let (mut starts, mut parts) = (Vec::<Vec<i64>>::new(), Vec::new());
    for (start, piece) in pieces {
        ensure!(piece.dtype() == dtype, Corrupt, "its slices differ in type");
        let axes = || wanted.iter().zip(&start);
        let clip = |((range, &start), &size): ((&Range<i64>, &i64), &i64)| {
            let first = (range.start - start).max(0);
            Stride { start: first, count: size.min(range.end - start) - first, step: 1 }
        };
        let ranges: Vec<Stride> = axes().zip(piece.shape()).map(clip).collect();
        let whole = ranges.iter().map(|range| &range.count).eq(piece.shape());
        parts.push(if whole { piece } else { piece.slice(&ranges)? });
        starts.push(axes().map(|(range, start)| (start - range.start).max(0)).collect());
    }
    let shape = sizes(wanted);
    let count = shape.iter().try_fold(1i64, |count, &size| count.checked_mul(size));
    let given = parts.iter().try_fold(0i64, |given, part| given.checked_add(part.len()));
    ensure!(count.is_some() && count == given, Corrupt, "its slices leave gaps or overlap");
    if parts.len() <= 1 {
        return parts.pop().map_or_else(|| Tensor::zeros(dtype, &shape), Ok);
    }
    // Pieces that follow one another can be streamed.
    let mut end = 0;
    let follows = |(part, start): (&Tensor, &Vec<i64>)| {
        end += part.shape()[0];
        part.shape()[1..] == shape[1..] && start[0] + part.shape()[0] == end
    };
    if parts.iter().zip(&starts).all(follows) {
        return Tensor::concat(&parts, 0, &shape);
    }
    let join = move |parts: &[Tensor], shape: &[i64]| match dtype.size() {
        Some(size) => {
            let bytes = paste(parts, &starts, shape, size, Tensor::bytes)?;
            Tensor::from_bytes(dtype, shape, bytes.into())
        }
        None => Tensor::from_strings(
            shape,
            paste::<Bytes, _>(parts, &starts, shape, 1, Tensor::strings)?,
        ),
    };
    let joined = Tensor::computed(dtype, &shape, parts, join)?;
    joined.ok_or_else(|| error!(Limit, "the wanted part cuts across too many slices"))
}

/// Copies each part to its start in a tensor of `shape`, whose elements are `width` items each.
fn paste<T: Clone + Default, Items: AsRef<[T]>>(
    parts: &[Tensor],
    starts: &[Vec<i64>],
    shape: &[i64],
    width: usize,
    items: fn(&Tensor) -> Result<Items>,
) -> Result<Vec<T>> {
    let mut joined = vec![T::default(); shape.iter().product::<i64>() as usize * width];
    let mut runs = Vec::new();
    for (part, start) in parts.iter().zip(starts) {
        // Trailing axes that the part spans are contiguous in both tensors.
        let split = part.shape().iter().zip(shape).rposition(|(a, b)| a != b).unwrap_or(0);
        let run = part.shape()[split..].iter().product::<i64>() as usize * width;
        for (row, items) in items(part)?.as_ref().chunks_exact(run).enumerate() {
            let (mut row, mut position, mut step) = (row as i64, 0, 1);
            for axis in (0..shape.len()).rev() {
                let size = if axis < split { part.shape()[axis] } else { 1 };
                position += (start[axis] + row % size) * step;
                (row, step) = (row / size, step * shape[axis]);
            }
            let position = position as usize * width;
            joined[position..][..run].clone_from_slice(items);
            runs.push((position, position + run));
        }
    }
    runs.sort_unstable();
    let disjoint = runs.windows(2).all(|pair| pair[0].1 <= pair[1].0);
    ensure!(disjoint, Corrupt, "the slices of a tensor in the checkpoint overlap");
    Ok(joined)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_ordered_codes() {
        let extent =
            vec![Extent { start: 2, length: Some(500) }, Extent { start: 64, length: None }];
        assert_eq!(
            key("w", &TensorSliceProto { extent }),
            b"\0w\0\x01\x01\x02\x82\xc1\xf4\xc0\x40\x7f"
        );
    }

    #[test]
    fn slices_must_lie_inside() {
        assert_eq!(parse("4 3 2,2:-", &[4, 3]).unwrap(), [2..4, 0..3]);
        for text in
            ["4 3 2,3:-", "4 3 -1,2:-", "4 3 2,2", "5 3 2,2:-", "4 3 1,9223372036854775807:-"]
        {
            assert!(parse(text, &[4, 3]).is_err(), "{text}");
        }
    }

    #[test]
    fn pieces_must_cover_the_region_once() {
        let join = |wanted: Region, starts: &[[i64; 2]]| {
            let piece = |(start, first): (&[i64; 2], i64)| {
                (
                    start.to_vec(),
                    Tensor::from_i32s(&[2, 2], &[first, first + 1, first + 2, first + 3]),
                )
            };
            let pieces = starts.iter().zip([0, 10]).map(piece).collect();
            assemble(DType::I32, &wanted, pieces)?.ints()
        };
        assert_eq!(join(vec![0..2, 1..4], &[[0, 2], [0, 0]]).unwrap(), [11, 0, 1, 13, 2, 3]);
        assert_eq!(join(vec![1..4, 0..2], &[[2, 0], [0, 0]]).unwrap(), [12, 13, 0, 1, 2, 3]);
        assert!(join(vec![0..2, 0..4], &[[0, 0]]).is_err());
        assert!(join(vec![0..2, 0..4], &[[0, 0], [0, 1]]).is_err());
        assert!(join(vec![0..4, 0..2], &[[0, 0], [1, 0]]).is_err());
    }
}
