//! Random recipes, streamed from a file, against the same steps done by index in memory.

use std::io::Write;
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::NamedTempFile;

use super::*;
use crate::support::diagnostic::Code;

/// The elements 0, 1, 2 and so on, behind a few other bytes of a file. One byte may be damaged.
fn stored(dtype: DType, shape: &[i64], damaged: Option<usize>) -> (Tensor, NamedTempFile) {
    let counting = Tensor::from_ints(dtype, shape, 0..shape.iter().product()).unwrap();
    let mut bytes = counting.bytes().unwrap().to_vec();
    let (size, crc32c) = (bytes.len() as u64, Some(crc32c::crc32c(&bytes)));
    damaged.into_iter().for_each(|at| bytes[at] ^= 1);
    let mut temporary = NamedTempFile::new().unwrap();
    temporary.write_all(&[b"odd", &bytes[..]].concat()).unwrap();
    let file = Arc::new(temporary.path().into());
    let stored = Stored { file, offset: 3, size, crc32c, key: "weights".into() };
    (Tensor::from_file(dtype, shape, stored).unwrap(), temporary)
}

/// The bytes as the writer gets them, with alternate tiles on two readers.
fn streamed(tensor: &Tensor, order: Order) -> Result<Vec<u8>> {
    let stream = Stream::new(tensor)?;
    let (mut bytes, mut buffer, mut end) = (vec![0; tensor.byte_len() as usize], Vec::new(), 0);
    let mut readers = [Reader::default(), Reader::default()];
    for (number, tile) in stream.tiles(order).enumerate() {
        for (offset, run) in stream.read(&tile, &mut readers[number % 2], &mut buffer)? {
            assert!(order == Order::Any || offset == end);
            assert!(order == Order::Sequential || run.len() <= 8 << 20);
            end = offset + run.len() as u64;
            bytes[offset as usize..end as usize].copy_from_slice(run);
        }
    }
    assert!(order == Order::Sequential || buffer.len() <= (8 << 20) + stream::CACHE_LINE);
    let [mut first, second] = readers;
    first.merge(second);
    first.finish().map(|()| bytes)
}

/// A tensor, and the elements that it should have.
struct Pair(Tensor, Vec<i64>);

impl Pair {
    /// `source` maps an index of `tensor` to the index of this tensor that it is taken from.
    fn moved(&self, tensor: Tensor, source: impl Fn(&[i64]) -> Vec<i64>) -> Self {
        let element = |mut flat: i64| {
            let mut index = tensor.shape().to_vec();
            for digit in index.iter_mut().rev() {
                (*digit, flat) = (flat % *digit, flat / *digit);
            }
            let index = source(&index).into_iter().zip(self.0.shape());
            self.1[index.fold(0, |flat, (at, size)| flat * size + at) as usize]
        };
        let elements = (0..tensor.len()).map(element).collect();
        Self(tensor, elements)
    }

    fn step(&self, kind: u8, a: usize, b: usize) -> Self {
        let (tensor, mut shape) = (&self.0, self.0.shape().to_vec());
        let (axis, other) = (a % shape.len(), b % shape.len());
        let swapped = |mut index: Vec<usize>| {
            index.swap(axis, other);
            index
        };
        match kind {
            0 | 1 => {
                let order = swapped((0..shape.len()).collect());
                let transposed = tensor.transpose(&order).unwrap();
                self.moved(transposed, |index| order.iter().map(|&at| index[at]).collect())
            }
            2 => {
                let step = [1, 1, 2, -1, -3][b % 5];
                let skipped = (a / 7) as i64 % shape[axis] / 2;
                let start = if step > 0 { skipped } else { shape[axis] - 1 - skipped };
                let count = (shape[axis] - skipped - 1) / i64::abs(step) + 1;
                let mut ranges =
                    Vec::from_iter(shape.iter().map(|&count| Stride { start: 0, count, step: 1 }));
                ranges[axis] = Stride { start, count, step };
                self.moved(tensor.slice(&ranges).unwrap(), |index| {
                    index.iter().zip(&ranges).map(|(at, r)| r.start + at * r.step).collect()
                })
            }
            3 => {
                let factor = [2, 3, 5, shape[axis]][a / 7 % 4];
                if shape[axis] % factor == 0 {
                    shape[axis] /= factor;
                    shape[other] *= factor;
                }
                Self(tensor.reshape(&shape).unwrap(), self.1.clone())
            }
            4 if shape.len() < 5 => {
                shape.insert(0, 2);
                self.moved(tensor.broadcast(&shape).unwrap(), |index| index[1..].to_vec())
            }
            5 => {
                let count = tensor.len() as usize;
                let reverse = move |x: &[Tensor], shape: &[i64]| x[0].take(shape, (0..count).rev());
                let made = Tensor::computed(tensor.dtype(), &shape, vec![tensor.clone()], reverse);
                Self(made.unwrap().unwrap(), self.1.iter().rev().copied().collect())
            }
            _ => {
                let terms = (0..shape[axis]).map(i64::to_le_bytes);
                let terms = tensor.along(Some(axis), DType::I64, terms).unwrap();
                let add = |x: &[Tensor], shape: &[i64]| {
                    let sums = x[0].ints()?.into_iter().zip(x[1].ints()?).map(|(a, b)| a + b);
                    Tensor::from_ints(x[0].dtype(), shape, sums)
                };
                let sum =
                    Tensor::elementwise(tensor.dtype(), &shape, vec![tensor.clone(), terms], add);
                let run: i64 = shape[axis + 1..].iter().product();
                let sums = self.1.iter().zip(0..).map(|(x, at)| x + at / run % shape[axis]);
                Self(sum.unwrap().unwrap(), sums.collect())
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 150,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn streaming_agrees_with_indexing(
        dtype in prop::sample::select(&[DType::U8, DType::I16, DType::I32, DType::I64][..]),
        shape in prop::sample::select(&[[6, 10, 90], [1, 70, 75], [600, 3, 4], [2, 4, 1100]][..]),
        steps in prop::collection::vec((0..8u8, 0..1000usize, 0..1000usize), 1..6),
    ) {
        let (tensor, _file) = stored(dtype, &shape, None);
        let start = Pair(tensor.clone(), (0..tensor.len()).collect());
        let Pair(tensor, elements) = steps.iter().fold(start, |x, &(kind, a, b)| x.step(kind, a, b));
        let expected = Tensor::from_ints(dtype, tensor.shape(), elements).unwrap();
        prop_assert!(tensor.has_same_elements(&expected).unwrap());
        let expected = expected.bytes().unwrap();
        prop_assert!(tensor.bytes().unwrap() == expected);
        prop_assert!(streamed(&tensor, Order::Any).unwrap() == expected);
    }
}

#[test]
fn matrices_of_many_tiles_are_transposed() {
    for [rows, columns] in [[4200, 520], [300, 1030]] {
        let (tensor, _file) = stored(DType::I32, &[rows, columns], None);
        let elements = (0..rows * columns).map(|at| at % rows * columns + at / rows);
        let expected = Tensor::from_ints(DType::I32, &[columns, rows], elements).unwrap();
        for order in [Order::Any, Order::Sequential] {
            let bytes = streamed(&tensor.transpose(&[1, 0]).unwrap(), order).unwrap();
            assert!(bytes == expected.bytes().unwrap());
        }
    }
}

#[test]
fn damage_is_caught_however_the_tensor_is_read() {
    let all = |count| Stride { start: 0, count, step: 1 };
    for damaged in [0, 700_001, 300 * 1030 * 4 - 1] {
        let (tensor, _file) = stored(DType::F32, &[300, 1030], Some(damaged));
        let transposed = tensor.transpose(&[1, 0]).unwrap();
        let half = tensor.slice(&[all(150), all(1030)]).unwrap();
        let half_twice = half.broadcast(&[2, 150, 1030]).unwrap();
        let scaled = transposed.scale(0, vec![2.0; 1030]).unwrap().unwrap();
        for read in [&tensor, &transposed, &half, &half_twice, &scaled] {
            assert_eq!(streamed(read, Order::Any).unwrap_err().code(), Code::Corrupt);
        }
        assert_eq!(tensor.take(&[1], [5].into_iter()).unwrap_err().code(), Code::Corrupt);
    }
}

#[test]
fn stored_parts_are_joined_without_being_read() {
    let (first, _first_file) = stored(DType::I32, &[70, 90], None);
    let (last, _last_file) = stored(DType::I32, &[3, 90], None);
    let parts = [first, Tensor::from_i32s(&[1, 90], &[-1; 90]), last];
    let joined = Tensor::concat(&parts, 0, &[74, 90]).unwrap();
    assert!(!joined.is_in_memory());
    let rows = Vec::from_iter((0..6300).chain([-1; 90]).chain(0..270));
    let columns = Vec::from_iter((0..74 * 90).map(|at| rows[at % 74 * 90 + at / 74]));
    assert_eq!(joined.transpose(&[1, 0]).unwrap().ints().unwrap(), columns);
    let taken = joined.take(&[4], [6299, 6300, 6391, 7].into_iter()).unwrap();
    assert_eq!(taken.ints().unwrap(), [6299, -1, 1, 7]);
}

#[test]
fn a_huge_splat_is_never_expanded_in_memory() {
    let splat = Tensor::zeros(DType::F32, &[1 << 18, 1 << 18]).unwrap();
    assert_eq!(splat.load().unwrap_err().code(), Code::Limit);
    let first = |x: &[Tensor], shape: &[i64]| x[0].take(shape, 0..1);
    assert!(Tensor::computed(DType::F32, &[], vec![splat], first).unwrap().is_none());
}
