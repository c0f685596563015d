//! TensorLists as plain tensors: see [`List`].

use crate::diagnostic::{Result, bail, ensure};
use crate::ir::op::Binary;
use crate::ir::{Builder, DType, Dim, Dims, Fact, Known, List, Tensor, Value};

/// A list that is not blank.
#[derive(Clone, Copy)]
pub struct Stack {
    pub rows: Value,
    pub sizes: Option<Value>,
}

impl Builder {
    pub fn list_value(&mut self, list: List) -> Value {
        self.value(Fact::handle(DType::Variant, Known::List(Box::new(list))))
    }

    pub(super) fn stack_value(&mut self, Stack { rows, sizes }: Stack) -> Value {
        self.list_value(List::Stacked { rows, sizes })
    }

    pub(super) fn list(&self, value: Value) -> Result<List> {
        match &self.fact(value).known {
            Known::List(list) => Ok((**list).clone()),
            _ => bail!(UnsupportedUse, "{} is used as a list", self.fact(value)),
        }
    }

    /// `length` rows of zeros. A dimension of `element` that this graph cannot name starts at 1, and
    /// grows with the first write.
    pub fn blank_rows(&mut self, dtype: DType, length: Value, element: &[Dim]) -> Result<Value> {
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
    pub fn full_sizes(&mut self, rows: Value) -> Result<Value> {
        let shape = self.shape(rows);
        let element = self.dims_vector(&shape[1..])?;
        let table = self.dims_vector(&[shape[0], Dim::Fixed(shape.len() as i64 - 1)])?;
        self.broadcast_to(element, table)
    }

    /// Replaces the elements from `index` on with the rows of `items`.
    pub(super) fn write_items(&mut self, list: Stack, items: Value, index: Value) -> Result<Stack> {
        let (list, items) = self.align(list, Stack { rows: items, sizes: None })?;
        if self.shape(list.rows)[0] == self.shape(items.rows)[0] {
            return Ok(Stack { sizes: None, ..items });
        }
        let sizes = list.sizes.zip(items.sizes).map(|(all, new)| self.write_rows(all, new, index));
        let sizes = sizes.transpose()?;
        let rows = self.widen_rows(list.rows, items.rows)?;
        Ok(Stack { rows: self.write_rows(rows, items.rows, index)?, sizes })
    }

    /// Gives both lists a size table, unless all their elements provably have one shape.
    fn align(&mut self, mut a: Stack, mut b: Stack) -> Result<(Stack, Stack)> {
        let (first, second) = (self.fact(a.rows), self.fact(b.rows));
        ensure!(
            first.dtype == second.dtype && first.rank() == second.rank(),
            UnsupportedUse,
            "a list's elements must have one type and rank, not {}{} and {}{}",
            first.dtype,
            Dims(&first.dims()[1..]),
            second.dtype,
            Dims(&second.dims()[1..])
        );
        if first.dims()[1..] != second.dims()[1..] || a.sizes.or(b.sizes).is_some() {
            for list in [&mut a, &mut b] {
                list.sizes = Some(list.sizes.map_or_else(|| self.full_sizes(list.rows), Ok)?);
            }
        }
        Ok((a, b))
    }

    /// Overwrites `rows` from `index` on with `update`, which is no larger on any axis.
    pub fn write_rows(&mut self, rows: Value, update: Value, index: Value) -> Result<Value> {
        if self.shape(rows) == self.shape(update) {
            return Ok(update);
        }
        let mut starts = vec![self.int(0); self.rank(rows)];
        starts[0] = index;
        let starts = self.pack(&starts, 0)?;
        self.dynamic_update_slice(rows, update, starts)
    }

    /// Pads the elements of `rows` with zeros until those of `other` fit into them.
    pub fn widen_rows(&mut self, rows: Value, other: Value) -> Result<Value> {
        let (shape, wanted) = (self.shape(rows), self.shape(other));
        let mut least = vec![None; shape.len()];
        for axis in (1..shape.len()).filter(|&axis| shape[axis] != wanted[axis]) {
            least[axis] = Some(self.dim(other, axis)?);
        }
        self.pad_to_at_least(rows, &least)
    }

    /// Appends rows of zeros until there are `length`.
    pub fn lengthen_rows(&mut self, rows: Value, length: Value) -> Result<Value> {
        let mut least = vec![None; self.rank(rows)];
        least[0] = Some(length);
        self.pad_to_at_least(rows, &least)
    }

    pub fn first_rows(&mut self, rows: Value, count: Value) -> Result<Value> {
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

    /// The list with the rows of `items` after its last.
    pub(super) fn append_items(&mut self, list: Stack, items: Value) -> Result<Stack> {
        let (list, items) = self.align(list, Stack { rows: items, sizes: None })?;
        let sizes = list.sizes.zip(items.sizes).map(|(all, new)| self.concat(&[all, new], 0));
        let sizes = sizes.transpose()?;
        let rows = self.widen_rows(list.rows, items.rows)?;
        let items = self.widen_rows(items.rows, rows)?;
        Ok(Stack { rows: self.concat(&[rows, items], 0)?, sizes })
    }

    /// Removes the padding from the last axes of `x`, whose true sizes are in the vector `sizes`.
    pub(super) fn crop(&mut self, x: Value, sizes: Value) -> Result<Value> {
        let rank = self.rank(x);
        let cropped = self.shape(sizes)[0].fixed().unwrap_or_default() as usize;
        let whole = self.int_vector(&vec![-1; rank - cropped]);
        let sizes = self.concat(&[whole, sizes], 0)?;
        let begin = self.int_vector(&vec![0; rank]);
        self.slice(x, begin, sizes)
    }
}
