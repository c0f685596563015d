//! Ops that pick elements by index.

use crate::diagnostic::{Result, ensure};
use crate::ir::{Builder, DType, Dim, Fact, Op, Shape, Tensor, Value};
use crate::ops::{Entry, op, resolve_axis};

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
];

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
        if let Some(folded) =
            self.fold(&[x, indices], &result, move |x, shape| gathered(&x[0], &x[1], shape))?
        {
            return Ok(folded);
        }
        if let Some(indices) = self.tensor(indices) {
            result = self.rearranged(&[x], shape, |x, shape| gathered(&x[0], indices, shape))?;
        }
        self.push_moving(Op::Gather { axis, batch_dims }, &[x, indices], result)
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
