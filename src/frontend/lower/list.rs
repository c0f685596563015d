//! TensorLists as plain tensors: see [`List`].

use easy_ext::ext;

use crate::ir::build::{Arithmetic, Fills, Joins, Lists, Slices};
use crate::ir::operators::{Binary, WriteRows};
use crate::ir::{Builder, DType, Dims, Fact, Known, List, Value};
use crate::support::diagnostic::{Result, bail, ensure};

/// A list that is not blank.
#[derive(Clone, Copy)]
pub struct Stack {
    pub rows: Value,
    pub sizes: Option<Value>,
}

#[ext(ListValues)]
pub impl Builder {
    /// Gradients start from such a list.
    fn zeroed_list(&mut self, list: Value) -> Result<Value> {
        let List::Stacked { rows, sizes } = self.list(list)? else { return Ok(list) };
        let rows = self.zeros(self.dtype(rows), &self.shape(rows))?;
        Ok(self.stack_value(Stack { rows, sizes }))
    }

    /// Adds the elements of two lists of one length. An element that was not written counts as zeros.
    fn add_lists(&mut self, x: Value, y: Value) -> Result<Value> {
        let ([left, right], sizes) = match (self.list(x)?, self.list(y)?) {
            (List::Blank { .. }, _) => return Ok(y),
            (_, List::Blank { .. }) => return Ok(x),
            (List::Stacked { rows: a, sizes: of_a }, List::Stacked { rows: b, sizes: of_b }) => {
                ([a, b], [of_a, of_b])
            }
        };
        let (rank, other) = (self.rank(left), self.rank(right));
        ensure!(rank == other, InvalidModel, "lists of ranks {rank} and {other} cannot be added");
        let wide = [self.widen_rows(left, right)?, self.widen_rows(right, left)?];
        let rows = self.add(wide[0], wide[1])?;
        let sizes = match sizes {
            [Some(a), Some(b)] => Some(self.binary(Binary::Maximum, a, b)?),
            _ => None,
        };
        Ok(self.stack_value(Stack { rows, sizes }))
    }

    fn list_value(&mut self, list: List) -> Value {
        self.value(Fact::handle(DType::Variant, Known::List(Box::new(list))))
    }

    fn stack_value(&mut self, Stack { rows, sizes }: Stack) -> Value {
        self.list_value(List::Stacked { rows, sizes })
    }

    fn list(&self, value: Value) -> Result<List> {
        match &self.fact(value).known {
            Known::List(list) => Ok((**list).clone()),
            _ => bail!(UnsupportedUse, "{} is used as a list", self.fact(value)),
        }
    }

    /// Replaces the elements from `index` on with the rows of `items`.
    fn write_items(
        &mut self,
        list: Stack,
        items: Value,
        index: Value,
        write: WriteRows,
    ) -> Result<Stack> {
        let (list, items) = self.align(list, Stack { rows: items, sizes: None })?;
        if self.shape(list.rows)[0] == self.shape(items.rows)[0] && !write.lengthens {
            return Ok(Stack { sizes: None, ..items });
        }
        let sizes =
            list.sizes.zip(items.sizes).map(|(all, new)| self.push(write, &[all, new, index]));
        let sizes = sizes.transpose()?;
        Ok(Stack { rows: self.push(write, &[list.rows, items.rows, index])?, sizes })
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

    /// The list with the rows of `items` after its last.
    fn append_items(&mut self, list: Stack, items: Value) -> Result<Stack> {
        let (list, items) = self.align(list, Stack { rows: items, sizes: None })?;
        let sizes = list.sizes.zip(items.sizes).map(|(all, new)| self.concat(&[all, new], 0));
        let sizes = sizes.transpose()?;
        let rows = self.widen_rows(list.rows, items.rows)?;
        let items = self.widen_rows(items.rows, rows)?;
        Ok(Stack { rows: self.concat(&[rows, items], 0)?, sizes })
    }

    /// Removes the padding from the last axes of `x`, whose true sizes are in the vector `sizes`.
    fn crop(&mut self, x: Value, sizes: Value) -> Result<Value> {
        let rank = self.rank(x);
        let cropped = self.shape(sizes)[0].fixed().unwrap_or_default() as usize;
        let whole = self.int_vector(&vec![-1; rank - cropped]);
        let sizes = self.concat(&[whole, sizes], 0)?;
        let begin = self.int_vector(&vec![0; rank]);
        self.slice(x, begin, sizes)
    }
}
