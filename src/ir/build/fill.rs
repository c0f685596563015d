//! Makes large tensors from small ones.

use easy_ext::ext;

use super::real::Reals;
use crate::ir::build::{Reshapes, Sizes};
use crate::support::diagnostic::{Result, ensure};

use crate::ir::operators::{Binary, BroadcastTo, CountUp, Fill, Tile, Unary, broadcast_target};
use crate::ir::{Builder, DType, Dim, Op, Tensor, Value, check_shape};

#[ext(Fills)]
pub impl Builder {
    fn fill(&mut self, dims: Value, scalar: Value) -> Result<Value> {
        let shape = self.vector_elements(dims, "the shape")?;
        let scalar = self.reshape_to(scalar, &[])?;
        if shape.iter().all(|dim| dim.is(1)) {
            return self.reshape_to(scalar, &shape);
        }

        check_shape(&shape)?;
        let dims = self.int32_vector(dims)?;
        self.push_moving(Fill, &[dims, scalar])
    }

    /// Zeros, `false` or empty strings, in a shape that [`Self::dims_vector`] can make.
    fn zeros(&mut self, dtype: DType, shape: &[Dim]) -> Result<Value> {
        let (dims, zero) = (self.dims_vector(shape)?, self.constant(Tensor::zeros(dtype, &[])?));
        self.fill(dims, zero)
    }

    fn broadcast_to(&mut self, x: Value, shape: Value) -> Result<Value> {
        let (source, target) = (self.shape(x), broadcast_target(self.fact(x), self.fact(shape))?);
        check_shape(&target)?;
        let (added, kept) = target.split_at(target.len() - source.len());
        if kept == source && added.iter().all(|dim| dim.is(1)) {
            return self.reshape_to(x, &target);
        }
        if source.iter().all(|dim| dim.is(1)) {
            return self.fill(shape, x);
        }

        let shape =
            if self.has_sizes(&target) { self.dims_vector(&target)? } else { self.int32(shape)? };
        self.push_moving(BroadcastTo, &[x, shape])
    }

    fn broadcast_like(&mut self, x: Value, like: Value) -> Result<Value> {
        let shape = self.shape_tensor(like)?;
        self.broadcast_to(x, shape)
    }

    fn tile(&mut self, x: Value, multiples: Value) -> Result<Value> {
        if self
            .fact(multiples)
            .per_axis(self.fact(x), "the multiples")?
            .iter()
            .all(|count| count.is(1))
        {
            return Ok(x);
        }
        check_shape(Op::from(Tile).infer(self.facts(&[x, multiples]))?[0].dims())?;
        let multiples = self.int32_vector(multiples)?;
        self.push_moving(Tile, &[x, multiples])
    }

    /// The int32 numbers from 0 up to `count`.
    fn iota(&mut self, count: Value) -> Result<Value> {
        let (zero, one) = (self.int(0), self.int(1));
        self.range(zero, count, one)
    }

    fn range(&mut self, start: Value, limit: Value, delta: Value) -> Result<Value> {
        let dtype = self.dtype(start);
        let mut operands = [start, limit, delta];
        for operand in &mut operands {
            let found = self.dtype(*operand);
            ensure!(found == dtype, InvalidModel, "cannot mix {dtype} with {found}");
            *operand = self.reshape_to(*operand, &[])?;
        }
        ensure!(self.uniform(delta) != Some(0.0), InvalidModel, "the step is 0");
        if dtype.is_float() { self.float_range(operands) } else { self.integer_range(operands) }
    }

    fn integer_range(&mut self, operands: [Value; 3]) -> Result<Value> {
        let dtype = self.dtype(operands[0]);
        if !dtype.is_index() {
            let [start, limit, delta] = operands.map(|x| self.real_cast(x, DType::I64));
            let wide = self.integer_range([start?, limit?, delta?])?;
            return self.real_cast(wide, dtype);
        }
        self.push(CountUp, &operands)
    }

    /// TensorFlow computes `start + i * delta`. To keep adding `delta` would drift.
    fn float_range(&mut self, [start, limit, delta]: [Value; 3]) -> Result<Value> {
        let count = self.range_length(start, limit, delta)?;
        let numbers = self.iota(count)?;
        self.steps_from(start, numbers, delta)
    }

    /// The int32 number of steps that start before `limit`. It is negative if they lead away.
    fn range_length(&mut self, start: Value, limit: Value, delta: Value) -> Result<Value> {
        let span = self.real_binary(Binary::Sub, limit, start)?;
        if self.dtype(span).is_float() {
            let steps = self.real_binary(Binary::Div, span, delta)?;
            let steps = self.real_unary(Unary::Ceil, steps)?;
            return self.real_cast(steps, DType::I32);
        }
        let (span, delta) = (self.int32(span)?, self.int32(delta)?);
        let backwards = self.real_unary(Unary::Neg, span)?;
        let rounded = self.real_binary(Binary::FloorDiv, backwards, delta)?;
        self.real_unary(Unary::Neg, rounded)
    }

    /// `start + numbers * delta`, for int32 `numbers`.
    fn steps_from(&mut self, start: Value, numbers: Value, delta: Value) -> Result<Value> {
        let numbers = self.real_cast(numbers, self.dtype(start))?;
        let offsets = self.real_binary(Binary::Mul, numbers, delta)?;
        self.real_binary(Binary::Add, offsets, start)
    }

    /// For each element of `x`, its int32 position in row-major order.
    fn positions(&mut self, x: Value) -> Result<Value> {
        let count = self.size_of(x, 0..self.rank(x))?;
        let positions = self.iota(count)?;
        self.reshape_like(positions, x)
    }
}
