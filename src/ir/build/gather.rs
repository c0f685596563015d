//! Picks and scatters elements by index.

use easy_ext::ext;

use super::slice::gathered;
use crate::ir::build::{Arithmetic, Casts, Fills, Joins, Reductions, Reshapes, Sizes};
use crate::ir::operators::{Binary, Cast, Gather, GatherNd, Reduction, ScatterNd, index_depth};
use crate::ir::{Builder, DType, Value, resolve_axis};
use crate::support::diagnostic::{Result, ensure};

#[ext(Gathers)]
pub impl Builder {
    fn gather(
        &mut self,
        x: Value,
        indices: Value,
        axis: usize,
        batch_dims: usize,
    ) -> Result<Value> {
        let indices = self.index_operand(indices)?;
        gathered(self, Gather { axis, batch_dims }, [x, indices])
    }

    fn gather_nd(&mut self, x: Value, indices: Value) -> Result<Value> {
        if index_depth(self.fact(indices), self.rank(x))? == 0 {
            let (rows, ids) = self.indexed_rows(x, indices)?;
            return self.gather(rows, ids, 0, 0);
        }
        let indices = self.index_operand(indices)?;
        self.push(GatherNd, &[x, indices])
    }

    /// `x` with the axes that `indices` address merged into one, and the indices into that axis.
    fn indexed_rows(&mut self, x: Value, indices: Value) -> Result<(Value, Value)> {
        let depth = index_depth(self.fact(indices), self.rank(x))?;
        let sizes = self.sizes(x, 0..depth)?;
        Ok((self.merge_leading(x, depth)?, self.flat_indices(indices, &sizes)?))
    }

    /// Row-major positions, in the type of `sizes`, for the coordinates along the last axis.
    fn flat_indices(&mut self, indices: Value, sizes: &[Value]) -> Result<Value> {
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
    fn unravel(&mut self, mut positions: Value, sizes: &[Value]) -> Result<Vec<Value>> {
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
    fn index32(&mut self, indices: Value) -> Result<Value> {
        let indices = self.index_operand(indices)?;
        let source = self.made_by::<Cast>(indices).filter(|_| self.dtype(indices) == DType::I64);
        self.cast(source.map_or(indices, |(_, operands)| operands[Cast::INPUT]), DType::I32)
    }

    /// Indices as int32 or int64.
    fn index_operand(&mut self, indices: Value) -> Result<Value> {
        let dtype = self.dtype(indices);
        ensure!(dtype.is_integer(), InvalidModel, "an index cannot have type {dtype}");
        self.cast(indices, if dtype.size() == Some(8) { DType::I64 } else { DType::I32 })
    }

    /// Zeros of `shape`, with each update added at its index.
    fn scatter_nd(&mut self, indices: Value, updates: Value, shape: Value) -> Result<Value> {
        let inputs = [self.index32(indices)?, updates, self.int32_vector(shape)?];
        self.push(ScatterNd, &inputs)
    }
}
