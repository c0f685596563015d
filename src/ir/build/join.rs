//! Joins tensors, and cuts one into several.

use easy_ext::ext;

use super::reshape::packed;
use crate::ir::build::{Sizes, Slices};
use crate::support::diagnostic::{Result, ensure};

use crate::ir::operators::{Concat, Pack, Split, SplitV, Unpack, piece_sizes};
use crate::ir::{Builder, Dim, Fact, Known, Op, Value, fixed_dims};
use crate::support::limits::MAX_RESULTS;

/// The most operands that CONCATENATION takes on TFLite Micro.
pub const MAX_JOINED: usize = 10;

#[ext(Joins)]
pub impl Builder {
    fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        Op::from(Concat { axis }).infer(self.facts(parts))?;
        let filled: Vec<Value> =
            parts.iter().copied().filter(|&part| !self.fact(part).dims()[axis].is(0)).collect();
        match filled[..] {
            [] => Ok(parts[0]),
            [only] => Ok(only),
            _ => self.push_moving(Concat { axis }, &filled),
        }
    }

    /// Like [`Self::concat`], with no more operands on one operator than TFLite Micro takes.
    fn concat_in_groups(&mut self, mut parts: Vec<Value>, axis: usize) -> Result<Value> {
        while parts.len() > 1 {
            parts = parts
                .chunks(MAX_JOINED)
                .map(|group| self.concat(group, axis))
                .collect::<Result<_>>()?;
        }
        Ok(parts[0])
    }

    fn pack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        packed(self, parts, axis)
    }

    /// One of the `sizes` may be -1, for what the others leave.
    fn split(&mut self, x: Value, axis: usize, sizes: &[i64]) -> Result<Vec<Value>> {
        result_count(sizes.len() as i64)?;
        let dims = piece_sizes(self.axis_size(x, axis)?, sizes)?;
        if dims.len() == 1 {
            return Ok(vec![x]);
        }
        if let Some(sizes) =
            fixed_dims(&dims).filter(|sizes| self.is_known(x) || sizes.contains(&0))
        {
            let mut end = 0;
            let piece = |size| {
                end += size;
                self.slice_axis(x, axis, end - size, Some(end))
            };
            return sizes.into_iter().map(piece).collect();
        }
        let (count, at) = (dims.len(), self.int(axis as i64));
        if dims.iter().all(|&dim| dim == dims[0]) {
            let mut piece = self.shape(x);
            piece[axis] = dims[0];
            return self.push_many_as(
                Split { count },
                &[at, x],
                vec![Fact::new(self.dtype(x), piece); count],
            );
        }
        let sizes = self.int_vector(sizes);
        self.push_many(SplitV { count }, &[x, sizes, at])
    }

    fn split_evenly(&mut self, x: Value, axis: usize, count: i64) -> Result<Vec<Value>> {
        let pieces = result_count(count)?;
        let whole = self.axis_size(x, axis)?;
        let even = pieces > 0 && whole.fixed().is_none_or(|size| size % count == 0);
        ensure!(even, InvalidModel, "cannot split {whole} into {count} equal parts");
        match whole {
            Dim::Fixed(size) => self.split(x, axis, &vec![size / count; pieces]),
            _ if pieces == 1 => Ok(vec![x]),
            _ => {
                let axis = self.int(axis as i64);
                self.push_many(Split { count: pieces }, &[axis, x])
            }
        }
    }

    fn split_at_run_time(
        &mut self,
        x: Value,
        axis: usize,
        sizes: Value,
        count: i64,
    ) -> Result<Vec<Value>> {
        let inputs = [x, self.int32_vector(sizes)?, self.int(axis as i64)];
        self.push_many(SplitV { count: result_count(count)? }, &inputs)
    }

    fn unpack(&mut self, x: Value, axis: usize, count: i64) -> Result<Vec<Value>> {
        let pieces = result_count(count)?;
        let fits = self.axis_size(x, axis)?.may_equal(Dim::Fixed(count));
        ensure!(fits, InvalidModel, "axis {axis} of {} is not of size {count}", self.fact(x));

        let packed = self.producer(x).is_some_and(|node| node.op == Pack { axis });
        if pieces <= 1 || packed || self.is_known(x) {
            return (0..count).map(|index| self.index_axis(x, axis, index)).collect();
        }
        self.push_many(Unpack { axis, count: pieces }, &[x])
    }

    /// Whether separate slices would keep something that is known of the elements.
    fn is_known(&self, x: Value) -> bool {
        matches!(self.fact(x).known, Known::Constant(_) | Known::Dims(_))
    }
}

fn result_count(count: i64) -> Result<usize> {
    ensure!(count >= 0, InvalidModel, "cannot have {count} results");
    ensure!(count <= MAX_RESULTS as i64, Limit, "a node has more than {MAX_RESULTS} results");
    Ok(count as usize)
}
