//! Tensor lists whose elements are the rows of one tensor.

use easy_ext::ext;

use crate::ir::build::{Arithmetic, Fills, Joins, Pads, Sizes, Slices};
use crate::ir::operators::Binary;
use crate::ir::{Builder, DType, Dim, Tensor, Value};
use crate::support::diagnostic::Result;

#[ext(Lists)]
pub impl Builder {
    /// `length` rows of zeros. A dimension of `element` that this graph cannot name starts at 1, and
    /// grows with the first write.
    fn blank_rows(&mut self, dtype: DType, length: Value, element: &[Dim]) -> Result<Value> {
        let mut sizes = vec![length];
        for &dim in element {
            sizes.push(match (dim, self.symbol_axis(dim)) {
                (Dim::Fixed(size), _) => self.int(size),
                (_, Some((value, axis))) => self.dim(value, axis)?,
                _ => self.int(1),
            });
        }
        let sizes = self.pack(&sizes, 0)?;
        let zero = self.constant(Tensor::zeros(dtype, &[])?);
        self.fill(sizes, zero)
    }

    /// The size table of a list whose elements are not padded.
    fn full_sizes(&mut self, rows: Value) -> Result<Value> {
        let shape = self.shape(rows);
        let element = self.dims_vector(&shape[1..])?;
        let table = self.dims_vector(&[shape[0], Dim::Fixed(shape.len() as i64 - 1)])?;
        self.broadcast_to(element, table)
    }

    /// Overwrites `rows` from `index` on with `update`, which is no larger on any axis.
    fn write_rows(&mut self, rows: Value, update: Value, index: Value) -> Result<Value> {
        if self.shape(rows) == self.shape(update) {
            return Ok(update);
        }
        let mut starts = vec![self.int(0); self.rank(rows)];
        starts[0] = index;
        let starts = self.pack(&starts, 0)?;
        self.dynamic_update_slice(rows, update, starts)
    }

    /// Pads the elements of `rows` with zeros until those of `other` fit into them.
    fn widen_rows(&mut self, rows: Value, other: Value) -> Result<Value> {
        let (shape, wanted) = (self.shape(rows), self.shape(other));
        let mut least = vec![None; shape.len()];
        for axis in (1..shape.len()).filter(|&axis| shape[axis] != wanted[axis]) {
            least[axis] = Some(self.dim(other, axis)?);
        }
        self.pad_to_at_least(rows, &least)
    }

    /// Appends rows of zeros until there are `length`.
    fn lengthen_rows(&mut self, rows: Value, length: Value) -> Result<Value> {
        let mut least = vec![None; self.rank(rows)];
        least[0] = Some(length);
        self.pad_to_at_least(rows, &least)
    }

    fn first_rows(&mut self, rows: Value, count: Value) -> Result<Value> {
        let mut sizes = vec![self.int(-1); self.rank(rows)];
        sizes[0] = count;
        let (begin, sizes) = (self.int_vector(&vec![0; sizes.len()]), self.pack(&sizes, 0)?);
        self.slice(rows, begin, sizes)
    }

    fn pad_to_at_least(&mut self, x: Value, least: &[Option<Value>]) -> Result<Value> {
        let zero = self.int(0);
        let mut amounts = vec![zero; least.len()];
        for (axis, least) in least.iter().enumerate() {
            if let Some(least) = *least {
                let size = self.dim(x, axis)?;
                let missing = self.sub(least, size)?;
                amounts[axis] = self.binary(Binary::Maximum, missing, zero)?;
            }
        }
        if amounts.iter().all(|&amount| amount == zero) {
            return Ok(x);
        }
        let before = self.int_vector(&vec![0; least.len()]);
        let after = self.pack(&amounts, 0)?;
        let paddings = self.pack(&[before, after], 1)?;
        self.pad_by(x, paddings, None)
    }
}
