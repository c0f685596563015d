//! Ops that pick elements by index.

use crate::diagnostic::{Result, bail, ensure};
use crate::ir::op::{Binary, Reduction};
use crate::ir::{Builder, DType, Dim, Fact, Op, Shape, Tensor, Value};
use crate::ops::{Args, Entry, op, resolve_axis};

pub const ENTRIES: &[Entry] = &[
    op("Gather", |b, args| {
        let [x, indices] = args.operands()?;
        b.gather(x, indices, 0, 0)
    }),
    op("GatherV2", |b, args| {
        let [x, indices, axis] = args.operands()?;
        let axis = resolve_axis(b.const_int(axis, "the axis")?, b.rank(x))?;
        let batch_dims = match args.attrs.get_or("batch_dims", 0)? {
            from_end @ ..0 => resolve_axis(from_end, b.rank(indices))?,
            count => resolve_axis(count, b.rank(indices) + 1)?,
        };
        b.gather(x, indices, axis, batch_dims)
    }),
    op("GatherNd", |b, args| {
        check_index_policy(args)?;
        let [x, indices] = args.operands()?;
        b.gather_nd(x, indices)
    }),
    op("UnravelIndex", |b, args| {
        let [indices, shape] = args.operands()?;
        let sizes = b.size_list(shape)?;
        let coordinates = b.unravel(indices, &sizes)?;
        b.pack(&coordinates, 0)
    }),
];

pub fn check_index_policy(args: &Args) -> Result<()> {
    let ignores = args.attrs.get_or("bad_indices_policy", "")? == "IGNORE";
    ensure!(!ignores, UnsupportedUse, "the kernel cannot ignore indices that are out of range");
    Ok(())
}

impl Builder {
    pub fn gather(
        &mut self,
        x: Value,
        indices: Value,
        axis: usize,
        batch_dims: usize,
    ) -> Result<Value> {
        let size = self.axis_size(x, axis)?;
        let indices = self.index_operand(indices)?;
        let (source, picks) = (self.shape(x), self.shape(indices));
        let fits = batch_dims <= axis.min(picks.len())
            && source.iter().zip(&picks).take(batch_dims).all(|(a, b)| a.may_equal(*b));
        ensure!(
            fits,
            InvalidModel,
            "{} and {} do not share {batch_dims} axes before axis {axis}",
            self.fact(x),
            self.fact(indices)
        );
        let constant = self.ints(indices);
        if let Some(constant) = &constant {
            check_indices(constant, size)?;
            if picks.is_empty() {
                return self.index_axis(x, axis, constant[0]);
            }
        }
        let shape: Shape = [&source[..axis], &picks[batch_dims..], &source[axis + 1..]].concat();
        let mut result = Fact::new(self.dtype(x), shape.clone());
        let gathered = move |x: &Tensor, indices: &Tensor, shape: &[i64]| {
            gather_tensor(x, &indices.ints()?, axis, batch_dims, shape)
        };
        // Folding reads all of `x`, so a huge splat is left alone.
        if self.foldable_shape(&[x], &source).is_some()
            && let Some(folded) =
                self.fold(&[x, indices], &result, move |x, shape| gathered(&x[0], &x[1], shape))?
        {
            return Ok(folded);
        }
        if let Some(indices) = self.tensor(indices) {
            result = self.rearranged(&[x], shape, |x, shape| gathered(&x[0], indices, shape))?;
        }
        self.push_moving(Op::Gather { axis, batch_dims }, &[x, indices], result)
    }

    pub fn gather_nd(&mut self, x: Value, indices: Value) -> Result<Value> {
        let depth = self.index_depth(indices, self.rank(x))?;
        let folds = self.tensor(x).is_some() && self.tensor(indices).is_some();
        if depth == 0 || folds {
            let (rows, ids) = self.indexed_rows(x, indices)?;
            return self.gather(rows, ids, 0, 0);
        }
        let (indices, picks) = (self.index_operand(indices)?, self.shape(indices));
        let shape = [&picks[..picks.len() - 1], &self.shape(x)[depth..]].concat();
        self.push_moving(Op::GatherNd, &[x, indices], Fact::new(self.dtype(x), shape))
    }

    /// How many axes of a tensor of this rank the last axis of `indices` addresses.
    pub(super) fn index_depth(&self, indices: Value, rank: usize) -> Result<usize> {
        let fact = self.fact(indices);
        match fact.dims().last().map(|depth| depth.fixed()) {
            Some(Some(depth)) if depth as usize <= rank => Ok(depth as usize),
            Some(None) => bail!(UnsupportedUse, "the last axis of indices {fact} must be fixed"),
            _ => bail!(InvalidModel, "indices {fact} do not fit a tensor of rank {rank}"),
        }
    }

    /// `x` with the axes that `indices` address merged into one, and the indices into that axis.
    pub(super) fn indexed_rows(&mut self, x: Value, indices: Value) -> Result<(Value, Value)> {
        let depth = self.index_depth(indices, self.rank(x))?;
        let sizes = self.sizes(x, 0..depth)?;
        Ok((self.merge_leading(x, depth)?, self.flat_indices(indices, &sizes)?))
    }

    /// Row-major positions, in the type of `sizes`, for the coordinates along the last axis.
    pub(super) fn flat_indices(&mut self, indices: Value, sizes: &[Value]) -> Result<Value> {
        let dtype = sizes.first().map_or(DType::I32, |&size| self.dtype(size));
        let (indices, last) = (self.cast(indices, dtype)?, resolve_axis(-1, self.rank(indices))?);
        match sizes.len() {
            0 => self.zeros(dtype, &self.shape(indices)[..last]),
            1 => self.squeeze(indices, &[last]),
            depth => {
                let strides = (1..depth).map(|next| self.product(&sizes[next..]));
                let mut strides = strides.collect::<Result<Vec<_>>>()?;
                strides.push(self.scalar(dtype, 1.0)?);
                let strides = self.pack(&strides, 0)?;
                let offsets = self.mul(indices, strides)?;
                self.reduce(Reduction::Sum, offsets, &[last], false)
            }
        }
    }

    /// The coordinates of row-major `positions`, one tensor for each of the `sizes`.
    pub(super) fn unravel(&mut self, mut positions: Value, sizes: &[Value]) -> Result<Vec<Value>> {
        let mut coordinates = Vec::new();
        for &size in sizes.iter().skip(1).rev() {
            // The kernels reject a divisor of 0 even if there is nothing to divide.
            let size = self.with_scalar(Binary::Maximum, size, 1.0)?;
            coordinates.insert(0, self.binary(Binary::FloorMod, positions, size)?);
            positions = self.binary(Binary::FloorDiv, positions, size)?;
        }
        coordinates.insert(0, positions);
        Ok(coordinates)
    }

    /// Indices that are valid only inside a tensor, so that int32 holds them.
    pub(super) fn index32(&mut self, indices: Value) -> Result<Value> {
        let indices = self.index_operand(indices)?;
        self.cast(indices, DType::I32)
    }

    /// Indices as int32 or int64.
    pub(super) fn index_operand(&mut self, indices: Value) -> Result<Value> {
        let dtype = self.dtype(indices);
        ensure!(dtype.is_integer(), InvalidModel, "an index cannot have type {dtype}");
        self.cast(indices, if dtype.size() == Some(8) { DType::I64 } else { DType::I32 })
    }
}

fn check_indices(indices: &[i64], size: Dim) -> Result<()> {
    for index in indices {
        let exists = (0..size.fixed().unwrap_or(i64::MAX)).contains(index);
        ensure!(exists, InvalidModel, "index {index} is outside an axis of size {size}");
    }
    Ok(())
}

fn gather_tensor(
    x: &Tensor,
    indices: &[i64],
    axis: usize,
    batch_dims: usize,
    shape: &[i64],
) -> Result<Tensor> {
    let count = |sizes: &[i64]| sizes.iter().product::<i64>() as usize;
    if count(shape) == 0 {
        return Tensor::zeros(x.dtype(), shape);
    }
    let source = x.shape();
    check_indices(indices, Dim::Fixed(source[axis]))?;
    let (size, inner) = (source[axis] as usize, count(&source[axis + 1..]));
    let (per_batch, rows) =
        (indices.len() / count(&source[..batch_dims]), count(&source[batch_dims..axis]));
    let starts = (0..count(&source[..axis])).flat_map(|row| {
        let indices = &indices[row / rows * per_batch..][..per_batch];
        indices.iter().map(move |&index| (row * size + index as usize) * inner)
    });
    x.take(shape, starts.flat_map(|start| start..start + inner))
}
