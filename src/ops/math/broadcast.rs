//! What all elementwise ops share: broadcasting, and folding that keeps a splat a splat.

use crate::diagnostic::{Result, bail};
use crate::ir::{Builder, Dim, Dims, Fact, Op, Shape, Tensor, Value, element_count, fixed_dims};

/// Past this rank, kernels that broadcast abort the process.
const MAX_BROADCAST_RANK: usize = 8;

fn broadcast_pair(a: &[Dim], b: &[Dim]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (dim, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        *dim = match (*dim, other) {
            (Dim::Fixed(1), dim) | (dim, Dim::Fixed(1)) => dim,
            (x, y) if !x.may_equal(y) => {
                bail!(InvalidModel, "shapes {} and {} do not broadcast", Dims(a), Dims(b))
            }
            (Dim::Fixed(size), _) | (_, Dim::Fixed(size)) => Dim::Fixed(size),
            // Either of two free sizes may be 1.
            (x, y) => x.join(y),
        };
    }
    Ok(shape)
}

impl Builder {
    pub fn broadcast_shape(&self, operands: &[Value]) -> Result<Shape> {
        let widen = |shape: Shape, &x: &Value| broadcast_pair(&shape, self.fact(x).dims());
        operands.iter().try_fold(Shape::new(), widen)
    }

    /// Replaces each operand that only repeats a scalar by that scalar, if the others give the shape.
    pub(super) fn shrink_splats<const N: usize>(
        &mut self,
        mut operands: [Value; N],
    ) -> Result<[Value; N]> {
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
            let source = match node.op {
                Op::Fill => node.inputs.get(1),
                Op::BroadcastTo => node.inputs.first(),
                _ => None,
            };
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

    /// Folds an op that broadcasts its operands and treats all positions alike.
    pub(super) fn fold_elementwise(
        &mut self,
        operands: &[Value],
        result: &Fact,
        compute: impl Fn(&[Tensor], &[i64]) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Option<Value>> {
        let element = |&x: &Value| self.tensor(x)?.splat_element()?.reshape(&[]).ok();
        let elements: Option<Vec<Tensor>> = operands.iter().map(element).collect();
        let tensor = match (elements, fixed_dims(result.dims())) {
            (_, Some(shape)) if shape.contains(&0) => Tensor::zeros(result.dtype, &shape)?,
            (Some(elements), Some(shape)) => compute(&elements, &[])?.broadcast(&shape)?,
            _ => return self.fold(operands, result, compute),
        };
        Ok(Some(self.constant(tensor)))
    }

    /// Appends an op that broadcasts its operands and treats all positions alike.
    pub(super) fn push_elementwise(
        &mut self,
        op: Op,
        operands: &[Value],
        result: Fact,
    ) -> Result<Value> {
        let shape = result.dims().to_vec();
        if shape.len() <= MAX_BROADCAST_RANK {
            return self.push(op, operands, result);
        }
        let sizes = self.broadcast_sizes(operands)?;
        let mut flatten = |&operand: &Value| {
            let whole = self.broadcast_to(operand, sizes)?;
            self.reshape_to(whole, &[Dim::Unknown])
        };
        let flat = operands.iter().map(&mut flatten).collect::<Result<Vec<_>>>()?;
        let flat = self.push(op, &flat, Fact::new(result.dtype, [element_count(&shape)]))?;
        self.reshape(flat, sizes)
    }

    /// Both operands in their common shape, for ops that do not broadcast.
    pub(super) fn stretch_together(&mut self, x: Value, y: Value) -> Result<[Value; 2]> {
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
            self.push(Op::BroadcastArgs, &inputs, self.fact(ones).without_value())
        })
    }
}

fn repeats_first_element(tensor: &Tensor) -> bool {
    let (Ok(bytes), Some(size)) = (tensor.bytes(), tensor.dtype().size()) else { return false };
    !bytes.is_empty() && bytes[size..] == bytes[..bytes.len() - size]
}
