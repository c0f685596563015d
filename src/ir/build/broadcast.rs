//! Broadcasting, for operators that do it and for those that do not.

use easy_ext::ext;

use super::real::common_shape;
use crate::ir::build::{Fills, Sizes};
use crate::ir::operators::BroadcastArgs;
use crate::ir::{Builder, Dim, Shape, Value};
use crate::support::diagnostic::Result;

#[ext(Broadcasts)]
pub impl Builder {
    fn broadcast_shape(&self, operands: &[Value]) -> Result<Shape> {
        common_shape(self, operands)
    }

    /// Both operands in their common shape, for ops that do not broadcast.
    fn stretch_together(&mut self, x: Value, y: Value) -> Result<[Value; 2]> {
        let shape = self.broadcast_shape(&[x, y])?;
        let sizes = self.broadcast_sizes(&[x, y])?;
        let mut stretch =
            |x| if self.shape(x) == shape { Ok(x) } else { self.broadcast_to(x, sizes) };
        Ok([stretch(x)?, stretch(y)?])
    }

    /// [`Self::broadcast_shape`] as an int32 vector.
    fn broadcast_sizes(&mut self, operands: &[Value]) -> Result<Value> {
        let shape = self.broadcast_shape(operands)?;
        if !shape.iter().any(|dim| matches!(dim, Dim::Unknown)) {
            return self.dims_vector(&shape);
        }
        let ones = self.int_vector(&vec![1; shape.len()]);
        operands.iter().try_fold(ones, |sizes, &operand| {
            let inputs = [sizes, self.shape_tensor(operand)?];
            self.push_as(BroadcastArgs, &inputs, self.fact(ones).without_value())
        })
    }
}
