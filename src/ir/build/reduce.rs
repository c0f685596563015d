//! Operators along axes.

use easy_ext::ext;

use crate::ir::build::{ComplexNumbers, Reshapes, Sizes};
use crate::ir::operators::{Cumsum, Reduce, Reduction, TopK, resolve_axes};
use crate::ir::{Builder, Operator, Tensor, Value, fixed_dims};
use crate::support::diagnostic::Result;

#[ext(Reductions)]
pub impl Builder {
    fn reduce(
        &mut self,
        kind: Reduction,
        x: Value,
        axes: &[usize],
        keep_dims: bool,
    ) -> Result<Value> {
        let (dtype, shape) = (self.dtype(x), self.shape(x));
        if dtype.is_complex() && matches!(kind, Reduction::Sum | Reduction::Mean) {
            return self.on_parts(x, |b, part| b.reduce(kind, part, axes, keep_dims));
        }
        let axes =
            resolve_axes(&Vec::from_iter(axes.iter().map(|&axis| axis as i64)), shape.len())?;
        let listed = self.int_vector(&Vec::from_iter(axes.iter().map(|&axis| axis as i64)));
        let op = Reduce { kind, keep_dims };
        if axes.iter().all(|&axis| shape[axis].is(1)) {
            op.infer(self.facts(&[x, listed]))?;
            return if keep_dims || axes.is_empty() { Ok(x) } else { self.squeeze(x, &axes) };
        }
        // An empty operand is as good as a constant.
        let x = match fixed_dims(&shape).filter(|sizes| sizes.contains(&0)) {
            Some(sizes) => self.constant(Tensor::zeros(dtype, &sizes)?),
            None => x,
        };
        self.push(op, &[x, listed])
    }

    fn cumsum(&mut self, x: Value, axis: usize, exclusive: bool, reverse: bool) -> Result<Value> {
        if self.dtype(x).is_complex() {
            return self.on_parts(x, |b, part| b.cumsum(part, axis, exclusive, reverse));
        }
        let axis = self.int(axis as i64);
        self.push(Cumsum { exclusive, reverse }, &[x, axis])
    }

    /// The `k` largest elements along the last axis, largest first, and their int32 indices.
    fn top_k(&mut self, x: Value, k: Value) -> Result<[Value; 2]> {
        let k = self.int32_scalar(k)?;
        self.push_many(TopK, &[x, k]).map(|results| [results[0], results[1]])
    }
}
