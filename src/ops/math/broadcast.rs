//! What all elementwise ops share: broadcasting, and folding that keeps a splat a splat.

use std::mem;
use std::ops::Range;

use crate::diagnostic::{Result, bail, ensure};
use crate::ir::{Builder, Dim, Dims, Fact, Op, Shape, Tensor, Value, fixed_dims};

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

/// Splits the axes of a result into runs that may be merged, because each of the `operands`, which
/// have its rank, either has the whole run or repeats along it.
fn alike_axes(result: &[Dim], operands: &[Shape]) -> Vec<Range<usize>> {
    let pattern = |axis: usize| -> Option<Vec<bool>> {
        let whole =
            |dim: Dim| if dim == result[axis] { Some(true) } else { dim.is(1).then_some(false) };
        operands.iter().map(|shape| whole(shape[axis])).collect()
    };
    let axes: Vec<usize> = (0..result.len()).filter(|&axis| !result[axis].is(1)).collect();
    let differs =
        |pair: &&[usize]| pattern(pair[0]).is_none() || pattern(pair[0]) != pattern(pair[1]);
    let ends = axes.windows(2).filter(differs).map(|pair| pair[1]).chain([result.len()]);
    ends.scan(0, |start, end| Some(mem::replace(start, end)..end)).collect()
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
        let tensors: Option<Vec<Tensor>> =
            operands.iter().map(|&x| self.tensor(x).cloned()).collect();
        let (Some(tensors), Some(shape)) = (tensors, fixed_dims(result.dims())) else {
            return Ok(None);
        };
        let element = |tensor: &Tensor| tensor.splat_element()?.reshape(&[]).ok();
        let folded = match tensors.iter().map(element).collect::<Option<Vec<_>>>() {
            _ if shape.contains(&0) => Some(Tensor::zeros(result.dtype, &shape)?),
            Some(elements) => Some(compute(&elements, &[])?.broadcast(&shape)?),
            None if self.foldable_shape(operands, result.dims()).is_none() => None,
            None => Tensor::elementwise(result.dtype, &shape, tensors, compute)?,
        };
        Ok(folded.map(|tensor| self.constant(tensor)))
    }

    /// Appends an op that broadcasts its operands and treats all positions alike.
    pub(super) fn push_elementwise(
        &mut self,
        op: Op,
        operands: &[Value],
        result: Fact,
    ) -> Result<Value> {
        let mut shape = result.dims().to_vec();
        if shape.len() <= MAX_BROADCAST_RANK {
            return self.push(op, operands, result);
        }
        let mut aligned = Vec::new();
        for &operand in operands {
            let ones = vec![Dim::Fixed(1); shape.len() - self.rank(operand)];
            aligned.push(self.reshape_to(operand, &[ones, self.shape(operand)].concat())?);
        }
        let groups = alike_axes(&shape, &Vec::from_iter(aligned.iter().map(|&x| self.shape(x))));
        ensure!(
            groups.len() <= MAX_BROADCAST_RANK,
            UnsupportedUse,
            "the kernel cannot broadcast over more than {MAX_BROADCAST_RANK} dimensions"
        );
        let merged = aligned.iter().map(|&operand| self.merge_axes(operand, &groups));
        let merged = merged.collect::<Result<Vec<_>>>()?;
        let merged =
            self.push(op, &merged, Fact::new(result.dtype, self.broadcast_shape(&merged)?))?;
        for (group, dim) in groups.into_iter().zip(self.shape(merged)) {
            shape[group]
                .iter_mut()
                .filter(|old| matches!(old, Dim::Unknown))
                .for_each(|old| *old = dim);
        }
        self.reshape_to(merged, &shape)
    }

    /// Reshapes a vector so that it broadcasts along `axis` of a tensor of this `rank`.
    pub fn vector_on_axis(&mut self, vector: Value, axis: usize, rank: usize) -> Result<Value> {
        let mut shape = vec![Dim::Fixed(1); rank - axis];
        [shape[0]] = self.shape_of_rank(vector, "an operand with one value per channel")?;
        self.reshape_to(vector, &shape)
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
