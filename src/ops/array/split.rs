//! Ops that cut a tensor into several.

use super::kernel::{MAX_DELEGATED_RANK, may_be_empty};
use crate::diagnostic::{Result, ensure, error};
use crate::ir::{Builder, Dim, Dims, Known, Op, Shape, Value, fixed_dims, shape_of};
use crate::limits::MAX_RESULTS;
use crate::ops::{Entry, multi, resolve_axis};

pub const ENTRIES: &[Entry] = &[
    multi("Split", |b, args| {
        let [axis, x] = args.operands()?;
        let axis = resolve_axis(b.const_int(axis, "the axis")?, b.rank(x))?;
        b.split_evenly(x, axis, args.attrs.get("num_split")?)
    }),
    multi("SplitV", |b, args| {
        let [x, sizes, axis] = args.operands()?;
        let axis = resolve_axis(b.const_int(axis, "the axis")?, b.rank(x))?;
        match b.ints(sizes) {
            Some(sizes) => b.split(x, axis, &sizes),
            None => b.split_at_run_time(x, axis, sizes, args.attrs.get("num_split")?),
        }
    }),
    multi("Unpack", |b, args| {
        let [x] = args.operands()?;
        let axis = resolve_axis(args.attrs.get_or("axis", 0)?, b.rank(x))?;
        b.unpack_into(x, axis, args.attrs.get("num")?)
    }),
];

fn result_count(count: i64) -> Result<usize> {
    ensure!(count >= 0, InvalidModel, "cannot have {count} results");
    ensure!(count <= MAX_RESULTS as i64, Limit, "a node has more than {MAX_RESULTS} results");
    Ok(count as usize)
}

impl Builder {
    /// One of the `sizes` may be -1, for what the others leave.
    pub fn split(&mut self, x: Value, axis: usize, sizes: &[i64]) -> Result<Vec<Value>> {
        result_count(sizes.len() as i64)?;
        let whole = self.axis_size(x, axis)?;
        let given = sizes.iter().fold(0i64, |sum, &size| sum.saturating_add(size.max(0)));
        let rest = whole.map(|whole| whole - given);
        let fits = match sizes.iter().filter(|&&size| size < 0).collect::<Vec<_>>()[..] {
            [] => !sizes.is_empty() && rest.may_equal(Dim::Fixed(0)),
            [-1] => rest.fixed().is_none_or(|rest| rest >= 0),
            _ => false,
        };
        ensure!(fits, InvalidModel, "cannot split {whole} into {}", Dims(&shape_of(sizes)));
        let dims: Shape = sizes.iter().map(|&n| if n < 0 { rest } else { Dim::Fixed(n) }).collect();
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
        let sizes = dims.iter().any(|&dim| dim != dims[0]).then(|| self.int_vector(sizes));
        self.push_split(x, axis, sizes, &dims)
    }

    pub fn split_evenly(&mut self, x: Value, axis: usize, count: i64) -> Result<Vec<Value>> {
        let pieces = result_count(count)?;
        let whole = self.axis_size(x, axis)?;
        let even = pieces > 0 && whole.fixed().is_none_or(|size| size % count == 0);
        ensure!(even, InvalidModel, "cannot split {whole} into {count} equal parts");
        match whole {
            Dim::Fixed(size) => self.split(x, axis, &vec![size / count; pieces]),
            _ if pieces == 1 => Ok(vec![x]),
            _ => self.push_split(x, axis, None, &vec![Dim::new_symbol(); pieces]),
        }
    }

    fn split_at_run_time(
        &mut self,
        x: Value,
        axis: usize,
        sizes: Value,
        count: i64,
    ) -> Result<Vec<Value>> {
        let mut dims = self.elements(sizes).unwrap_or(vec![Dim::Unknown; result_count(count)?]);
        ensure!(dims.len() as i64 == count, InvalidModel, "there must be {count} sizes");
        dims.iter_mut().filter(|dim| dim.is(-1)).for_each(|dim| *dim = Dim::Unknown);
        let sizes = self.int32_vector(sizes)?;
        self.push_split(x, axis, Some(sizes), &dims)
    }

    fn push_split(
        &mut self,
        x: Value,
        axis: usize,
        sizes: Option<Value>,
        dims: &[Dim],
    ) -> Result<Vec<Value>> {
        if self.rank(x) > MAX_DELEGATED_RANK {
            let collapsed = self.collapse_around(x, axis)?;
            let pieces = self.push_split(collapsed, 1, sizes, dims)?;
            return pieces.into_iter().map(|piece| self.expand_around(piece, x, axis)).collect();
        }
        let piece = |&dim: &Dim| {
            let mut shape = self.shape(x);
            shape[axis] = dim;
            shape
        };
        let shapes = dims.iter().map(piece).collect();
        let (dtype, axis) = (self.dtype(x), self.int(axis as i64));
        match sizes {
            Some(sizes) => self.push_moving_many(Op::SplitV, &[x, sizes, axis], dtype, shapes),
            None => self.push_moving_many(Op::Split, &[axis, x], dtype, shapes),
        }
    }

    pub fn unpack(&mut self, x: Value, axis: usize) -> Result<Vec<Value>> {
        let free = || error!(UnsupportedUse, "axis {axis} of {} must be fixed", self.fact(x));
        let count = self.axis_size(x, axis)?.fixed().ok_or_else(free)?;
        self.unpack_into(x, axis, count)
    }

    fn unpack_into(&mut self, x: Value, axis: usize, count: i64) -> Result<Vec<Value>> {
        let pieces = result_count(count)?;
        let fits = self.axis_size(x, axis)?.may_equal(Dim::Fixed(count));
        ensure!(fits, InvalidModel, "axis {axis} of {} is not of size {count}", self.fact(x));
        let (dtype, mut shape) = (self.dtype(x), self.shape(x));
        let packed = self.producer(x).is_some_and(|node| node.op == Op::Pack { axis });
        if pieces <= 1 || packed || self.is_known(x) {
            return (0..count).map(|index| self.index_axis(x, axis, index)).collect();
        }
        shape.remove(axis);
        // The kernel fails on an empty tensor, and has no type that is wider than 32 bits.
        if may_be_empty(&shape) || dtype.size() > Some(4) {
            let slices = self.split(x, axis, &vec![1; pieces])?;
            return slices.into_iter().map(|slice| self.squeeze(slice, &[axis])).collect();
        }
        self.push_moving_many(Op::Unpack { axis }, &[x], dtype, vec![shape; pieces])
    }

    /// Whether separate slices would keep something that is known of the elements.
    fn is_known(&self, x: Value) -> bool {
        matches!(self.fact(x).known, Known::Constant(_) | Known::Dims(_))
    }
}
