//! Axes that may be known only at run time. The tensor is then reshaped to `[outer, axis, inner]`.

use easy_ext::ext;

use crate::ir::build::{
    Arithmetic, Fills, Formulas, Gathers, Joins, Reductions, Reshapes, Sizes, Term,
};
use crate::ir::operators::{Binary, Reduction};
use crate::ir::{Builder, DType, Dim, Value, resolve_axis};
use crate::support::diagnostic::{Result, ensure};

#[ext(AnyAxis)]
pub impl Builder {
    /// The axis that an operand names among `rank`, if it is a constant.
    fn known_axis(&self, axis: Value, rank: usize) -> Result<Option<usize>> {
        ensure!(rank > 0, InvalidModel, "a scalar has no axis");
        match self.single_element(axis, "the axis")? {
            Dim::Fixed(axis) => resolve_axis(axis, rank).map(Some),
            _ => Ok((rank == 1).then_some(0)),
        }
    }

    /// An int32 scalar that counts the axis from the front.
    fn axis_from_front(&mut self, axis: Value, rank: usize) -> Result<Value> {
        let axis = self.int32_scalar(axis)?;
        self.with_scalar(Binary::FloorMod, axis, rank as f64)
    }

    /// Runs `step` along an axis of `parts`. Its results differ from them only in that axis's size.
    fn along_axis(
        &mut self,
        parts: &[Value],
        axis: Value,
        step: impl FnOnce(&mut Self, &[Value], usize) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        ensure!(!parts.is_empty(), InvalidModel, "there is nothing to join");
        let rank = self.rank(parts[0]);
        if let Some(axis) = self.known_axis(axis, rank)? {
            return step(self, parts, axis);
        }
        let alike = parts.iter().all(|&part| self.rank(part) == rank);
        ensure!(alike, InvalidModel, "the operands differ in rank");
        let axis = self.axis_from_front(axis, rank)?;
        let collapsed = parts.iter().map(|&part| self.collapse_at(part, axis));
        let collapsed = collapsed.collect::<Result<Vec<_>>>()?;
        let results = step(self, &collapsed, 1)?;
        let expand = |result| {
            let size = self.axis_size(result, 1)?;
            if size == self.shape(collapsed[0])[1] {
                return self.reshape_like(result, parts[0]);
            }
            let sizes = self.spliced_sizes(parts[0], axis, 1, &[size])?;
            self.reshape(result, sizes)
        };
        results.into_iter().map(expand).collect()
    }

    /// Like [`Self::along_axis`], for one operand and one result.
    fn map_along_axis(
        &mut self,
        x: Value,
        axis: Value,
        step: impl FnOnce(&mut Self, Value, usize) -> Result<Value>,
    ) -> Result<Value> {
        Ok(self.along_axis(&[x], axis, |b, x, axis| Ok(vec![step(b, x[0], axis)?]))?[0])
    }

    /// Reshapes to `[outer, axis, inner]`. The axis is counted from the front.
    fn collapse_at(&mut self, x: Value, axis: Value) -> Result<Value> {
        let (sizes, rank) = (self.shape_tensor(x)?, self.int(self.rank(x) as i64));
        let (axes, groups) = (self.iota(rank)?, self.int_vector(&[-1, 0, 1]));
        let groups = self.expand_dims(groups, 1)?;
        let factors = self
            .formula([sizes, axes, axis, groups], |[sizes, axes, axis, groups]| {
                sizes.when((axes - axis).sign().eq(groups), 1.0)
            })?;
        let sizes = self.reduce(Reduction::Prod, factors, &[1], false)?;
        self.reshape(x, sizes)
    }

    /// The sizes of `x`, with `inserted` in the place of `removed` sizes from `axis` on.
    fn spliced_sizes(
        &mut self,
        x: Value,
        axis: Value,
        removed: usize,
        inserted: &[Dim],
    ) -> Result<Value> {
        let (rank, added) = (self.rank(x) as f64, inserted.len() as f64);
        let sizes = [self.shape_tensor(x)?, self.dims_vector(inserted)?];
        let pool = self.concat(&sizes, 0)?;
        let count = self.scalar(DType::I32, rank + added - removed as f64)?;
        let axes = self.iota(count)?;
        let sources = self.formula([axes, axis], |[at, axis]: [Term; 2]| {
            let (offset, later) = (at - axis, at + (removed as f64 - added));
            at.when(offset.lt(0.0), (offset + rank).when(offset.lt(added), later))
        })?;
        self.gather(pool, sources, 0, 0)
    }
}
