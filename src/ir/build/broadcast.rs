//! Broadcasting, for operators that do it and for those that do not.

use easy_ext::ext;

use crate::ir::build::{Fills, Sizes};
use crate::ir::operators::{BroadcastArgs, BroadcastTo, Fill, broadcast_shape};
use crate::ir::{Builder, Dim, Role, Shape, Tensor, Value};
use crate::support::diagnostic::Result;

#[ext(Broadcasts)]
pub impl Builder {
    fn broadcast_shape(&self, operands: &[Value]) -> Result<Shape> {
        broadcast_shape(operands.iter().map(|&x| self.fact(x).dims()))
    }

    /// Replaces each operand that only repeats a scalar by that scalar, if the others give the shape.
    fn shrink_splats<const N: usize>(&mut self, mut operands: [Value; N]) -> Result<[Value; N]> {
        let shape = self.broadcast_shape(&operands)?;
        for index in 0..N {
            let Some(scalar) = self.repeated_scalar(operands[index])? else { continue };
            let mut shrunk = operands;
            shrunk[index] = scalar;
            if self.broadcast_shape(&shrunk)? == shape {
                operands = shrunk;
            }
        }
        Ok(operands)
    }

    fn repeated_scalar(&mut self, x: Value) -> Result<Option<Value>> {
        if let Some(node) = self.producer(x) {
            let repeats = node.op == Fill || node.op == BroadcastTo;
            let source =
                node.op.slot(Role::Data).filter(|_| repeats).map(|slot| &node.inputs[slot]);
            return Ok(source.copied().filter(|&source| self.rank(source) == 0));
        }
        let Some(tensor) = self.tensor(x).filter(|_| self.rank(x) > 0) else { return Ok(None) };
        let element = match tensor.splat_element() {
            Some(element) => element.reshape(&[])?,
            None if tensor.is_in_memory() && repeats_first_element(tensor) => {
                tensor.take(&[], [0].into_iter())?
            }
            None => return Ok(None),
        };
        Ok(Some(self.constant(element)))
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

fn repeats_first_element(tensor: &Tensor) -> bool {
    let (Ok(bytes), Some(size)) = (tensor.bytes(), tensor.dtype().size()) else { return false };
    !bytes.is_empty() && bytes[size..] == bytes[..bytes.len() - size]
}
