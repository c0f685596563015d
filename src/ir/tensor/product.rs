//! A matrix product of which any part can be computed without the rest.

use std::sync::OnceLock;

use super::{Floats, Tensor};
use crate::ir::DType;
use crate::support::diagnostic::Result;

/// Partial sums, which the compiler keeps in vector registers.
const LANES: usize = 8;

impl Tensor {
    /// The dot product of each float32 vector on the last axis with each row of `right`. Only the
    /// two factors are ever in memory.
    pub fn product(&self, right: &Self) -> Result<Option<Self>> {
        let (columns, depth) = (right.shape[0], right.shape[1] as usize);
        if depth == 0 || self.len() > self.distinct_len() || right.len() > right.distinct_len() {
            return Ok(None);
        }
        let mut shape = self.shape.clone();
        let last = shape.len() - 1;
        shape[last] = 1;
        let row_of = Self::from_ints(DType::I32, &shape, 0..self.len() / depth as i64)?;
        let column_of = Self::from_ints(DType::I32, &[columns], 0..columns)?;
        shape[last] = columns;

        let (left, right) = (self.clone(), right.clone());
        let loaded = OnceLock::<Result<[Floats; 2]>>::new();
        Self::elementwise(DType::F32, &shape, vec![row_of, column_of], move |at, shape| {
            let load = || Ok([left.f32s()?, right.f32s()?]);
            let [left, right] = loaded.get_or_init(load).as_ref().map_err(Clone::clone)?;
            let (rows, columns) = (at[0].bytes()?, at[1].bytes()?);
            let start = |index: &[u8; 4]| u32::from_le_bytes(*index) as usize * depth;
            let pairs = rows.as_chunks().0.iter().zip(columns.as_chunks().0);
            let dots =
                pairs.map(|(i, j)| dot(&left[start(i)..][..depth], &right[start(j)..][..depth]));
            Self::from_f32s(DType::F32, shape, dots.collect())
        })
    }
}

fn dot(x: &[f32], y: &[f32]) -> f32 {
    let ((x, x_rest), (y, y_rest)) = (x.as_chunks::<LANES>(), y.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (x, y) in x.iter().zip(y) {
        sums = std::array::from_fn(|lane| sums[lane] + x[lane] * y[lane]);
    }
    sums.into_iter().chain(x_rest.iter().zip(y_rest).map(|(x, y)| x * y)).sum()
}
