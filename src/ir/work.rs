//! How much an operator computes.

use super::{Dim, Fact};

/// The work of one evaluation, on no particular runtime. A dynamic dimension counts as 1, as the file
/// declares it. The nodes of a subgraph are not counted, nor is work that only the elements decide.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    pub multiply_adds: i64,
    /// Elements that are moved, compared, or put through a function.
    pub steps: i64,
}

impl Work {
    pub const NONE: Self = Self { multiply_adds: 0, steps: 0 };

    /// One step for each element of these tensors.
    pub fn steps<'a>(tensors: impl IntoIterator<Item = &'a Fact>) -> Self {
        let counts = tensors.into_iter().map(|tensor| declared_count(tensor.dims()));
        Self { steps: counts.fold(0, i64::saturating_add), ..Self::NONE }
    }

    /// For each element of a tensor of this `shape`, one multiply-add for each element of `terms`.
    pub fn products(shape: &[Dim], terms: &[Dim]) -> Self {
        Self {
            multiply_adds: declared_count(shape).saturating_mul(declared_count(terms)),
            ..Self::NONE
        }
    }

    pub fn times(self, factor: i64) -> Self {
        let [multiply_adds, steps] =
            [self.multiply_adds, self.steps].map(|n| n.saturating_mul(factor));
        Self { multiply_adds, steps }
    }

    pub fn total(self) -> i64 {
        self.multiply_adds.saturating_add(self.steps)
    }

    /// How many products are summed for each element of the `result`, rounded up.
    pub fn terms(self, result: &Fact) -> i64 {
        (self.multiply_adds as u64).div_ceil(declared_count(result.dims()).max(1) as u64) as i64
    }
}

impl std::iter::Sum for Work {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::NONE, |a, b| Self {
            multiply_adds: a.multiply_adds.saturating_add(b.multiply_adds),
            steps: a.steps.saturating_add(b.steps),
        })
    }
}

fn declared_count(shape: &[Dim]) -> i64 {
    shape.iter().filter_map(|dim| dim.fixed()).fold(1, i64::saturating_mul)
}
