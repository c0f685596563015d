//! Ops that make a large tensor from a small one.

use crate::diagnostic::{Result, ensure};
use crate::ir::op::{Binary, Unary};
use crate::ir::{Builder, DType, Dim, Dims, Fact, Op, Shape, Tensor, Value};
use crate::ops::{Args, Entry, op, resolve_axis};

pub const ENTRIES: &[Entry] = &[
    op("Fill", |b, args| {
        let [dims, scalar] = args.operands()?;
        b.fill(dims, scalar)
    }),
    op("ZerosLike", |b, args| {
        let [x] = args.operands()?;
        b.zeros(b.dtype(x), &b.shape(x))
    }),
    op("OnesLike", |b, args| {
        let [x] = args.operands()?;
        let one = b.scalar_like(x, 1.0)?;
        b.broadcast_like(one, x)
    }),
    op("BroadcastTo", |b, args| {
        let [x, shape] = args.operands()?;
        b.broadcast_to(x, shape)
    }),
    op("Tile", |b, args| {
        let [x, multiples] = args.operands()?;
        b.tile(x, multiples)
    }),
    op("Range", |b, args| {
        let [start, limit, delta] = args.operands()?;
        b.range(start, limit, delta)
    }),
    op("LinSpace", linspace),
    op("Empty", |b, args| {
        let [dims] = args.operands()?;
        let zero = b.constant(Tensor::zeros(args.attrs.get("dtype")?, &[])?);
        b.fill(dims, zero)
    }),
    op("OneHot", one_hot).note("Strings only if all operands are constant."),
];

fn linspace(b: &mut Builder, args: &Args) -> Result<Value> {
    let [start, stop, count] = args.operands()?;
    let count = b.int32_scalar(count)?;
    let (numbers, gaps) = (b.iota(count)?, b.with_scalar(Binary::Sub, count, 1.0)?);
    let gaps = b.with_scalar(Binary::Maximum, gaps, 1.0)?;
    let is_stop = b.binary(Binary::Equal, numbers, gaps)?;
    let (span, gaps) = (b.sub(stop, start)?, b.cast(gaps, b.dtype(start))?);
    let step = b.div(span, gaps)?;
    let values = b.steps_from(start, numbers, step)?;
    b.select(is_stop, stop, values)
}

fn one_hot(b: &mut Builder, args: &Args) -> Result<Value> {
    let [indices, depth, on, off] = args.operands()?;
    let axis = resolve_axis(args.attrs.get_or("axis", -1)?, b.rank(indices) + 1)?;
    // The kernel would wrap an int64 index into range.
    let (indices, depth) = (b.int32(indices)?, b.int32_scalar(depth)?);
    let inputs = [indices, depth, b.reshape_to(on, &[])?, b.reshape_to(off, &[])?];
    let mut shape = b.shape(indices);
    shape.insert(axis, b.single_element(depth, "the depth")?);
    let result = Fact::new(b.dtype(on), shape);
    let folded = b.fold(&inputs, &result, move |inputs, shape| {
        let (indices, depth) = (inputs[0].ints()?, shape[axis]);
        let inner = shape[axis + 1..].iter().product::<i64>();
        let is_off = |at: i64| {
            indices[(at / (depth * inner) * inner + at % inner) as usize] != at / inner % depth
        };
        let choices = Tensor::concat(&inputs[2..], 0, &[2])?;
        choices.take(shape, (0..shape.iter().product()).map(|at| usize::from(is_off(at))))
    })?;
    folded.map_or_else(|| b.push_moving(Op::OneHot { axis }, &inputs, result), Ok)
}

impl Builder {
    pub fn fill(&mut self, dims: Value, scalar: Value) -> Result<Value> {
        let shape = self.vector_elements(dims, "the shape")?;
        let scalar = self.reshape_to(scalar, &[])?;
        if shape.iter().all(|dim| dim.is(1)) {
            return self.reshape_to(scalar, &shape);
        }
        if let Some(constant) = self.broadcast_constant(scalar, &shape)? {
            return Ok(constant);
        }
        let dims = self.int32_vector(dims)?;
        let result = self.rearranged(&[scalar], shape, |x, shape| x[0].broadcast(shape))?;
        self.push_moving(Op::Fill, &[dims, scalar], result)
    }

    /// Zeros, `false` or empty strings, in a shape that [`Self::dims_vector`] can make.
    pub fn zeros(&mut self, dtype: DType, shape: &[Dim]) -> Result<Value> {
        let (dims, zero) = (self.dims_vector(shape)?, self.constant(Tensor::zeros(dtype, &[])?));
        self.fill(dims, zero)
    }

    /// A broadcast of a constant, unless computing it at run time keeps the file much smaller.
    fn broadcast_constant(&mut self, x: Value, shape: &[Dim]) -> Result<Option<Value>> {
        let (Some(tensor), Some(sizes)) = (self.tensor(x), self.foldable_shape(&[x], shape)) else {
            return Ok(None);
        };
        Ok(Some(self.constant(tensor.broadcast(&sizes)?)))
    }

    pub fn broadcast_to(&mut self, x: Value, shape: Value) -> Result<Value> {
        let (source, mut target) = (self.shape(x), self.vector_elements(shape, "the shape")?);
        let mut fits = source.len() <= target.len();
        for (from, to) in source.iter().rev().zip(target.iter_mut().rev()) {
            if from.fixed().is_some_and(|size| size != 1) {
                fits &= from.may_equal(*to);
                *to = if fits { *from } else { *to };
            }
        }
        ensure!(fits, InvalidModel, "cannot broadcast {} to {}", self.fact(x), Dims(&target));
        let (added, kept) = target.split_at(target.len() - source.len());
        if kept == source && added.iter().all(|dim| dim.is(1)) {
            return self.reshape_to(x, &target);
        }
        if source.iter().all(|dim| dim.is(1)) {
            return self.fill(shape, x);
        }
        if let Some(constant) = self.broadcast_constant(x, &target)? {
            return Ok(constant);
        }
        let shape =
            if self.has_sizes(&target) { self.dims_vector(&target)? } else { self.int32(shape)? };
        let result = self.rearranged(&[x], target, |x, shape| x[0].broadcast(shape))?;
        self.push_moving(Op::BroadcastTo, &[x, shape], result)
    }

    pub fn broadcast_like(&mut self, x: Value, like: Value) -> Result<Value> {
        let shape = self.shape_tensor(like)?;
        self.broadcast_to(x, shape)
    }

    pub fn tile(&mut self, x: Value, multiples: Value) -> Result<Value> {
        let (source, counts) = (self.shape(x), self.per_axis(multiples, x, "the multiples")?);
        let negative = counts.iter().any(|count| count.fixed().is_some_and(|count| count < 0));
        ensure!(!negative, InvalidModel, "the multiples {} include a negative one", Dims(&counts));
        if counts.iter().all(|count| count.is(1)) {
            return Ok(x);
        }
        let shape: Shape = source.iter().zip(&counts).map(|(&size, &count)| size * count).collect();
        let tiled = |x: &[Tensor], shape: &[i64]| tile_tensor(&x[0], shape);
        if let Some(constant) = self.fold(&[x], &Fact::new(self.dtype(x), shape.clone()), tiled)? {
            return Ok(constant);
        }
        let multiples = self.int32_vector(multiples)?;
        let result = self.rearranged(&[x], shape, tiled)?;
        self.push_moving(Op::Tile, &[x, multiples], result)
    }

    /// The int32 numbers from 0 up to `count`.
    pub fn iota(&mut self, count: Value) -> Result<Value> {
        let (zero, one) = (self.int(0), self.int(1));
        self.range(zero, count, one)
    }

    pub fn range(&mut self, start: Value, limit: Value, delta: Value) -> Result<Value> {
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
            let [start, limit, delta] = operands.map(|x| self.cast(x, DType::I64));
            let wide = self.integer_range([start?, limit?, delta?])?;
            return self.cast(wide, dtype);
        }
        let [start, limit, delta] = operands.map(|x| self.single_element(x, "a bound"));
        let length = match (start?, limit?, delta?) {
            (Dim::Fixed(start), Dim::Fixed(limit), Dim::Fixed(delta)) => {
                let ordered = if delta > 0 { start <= limit } else { start >= limit };
                ensure!(
                    ordered,
                    InvalidModel,
                    "steps of {delta} lead from {start} away from {limit}"
                );
                let length = start.abs_diff(limit).div_ceil(delta.unsigned_abs());
                Dim::Fixed(length.try_into().unwrap_or(i64::MAX))
            }
            (Dim::Fixed(0), limit, Dim::Fixed(1)) => limit,
            _ => Dim::Unknown,
        };
        self.push_or_fold(Op::Range, &operands, Fact::new(dtype, [length]), move |x, shape| {
            let (start, delta) = (x[0].ints()?[0], x[2].ints()?[0]);
            let steps = (0..shape[0]).map(|step| start.wrapping_add(step.wrapping_mul(delta)));
            Tensor::from_ints(dtype, shape, steps)
        })
    }

    /// TensorFlow computes `start + i * delta`. The kernel keeps adding `delta`, which drifts.
    fn float_range(&mut self, [start, limit, delta]: [Value; 3]) -> Result<Value> {
        let count = self.range_length(start, limit, delta)?;
        let numbers = self.iota(count)?;
        self.steps_from(start, numbers, delta)
    }

    /// The int32 number of steps that start before `limit`. It is negative if they lead away.
    pub(super) fn range_length(
        &mut self,
        start: Value,
        limit: Value,
        delta: Value,
    ) -> Result<Value> {
        let span = self.sub(limit, start)?;
        if self.dtype(span).is_float() {
            let steps = self.div(span, delta)?;
            let steps = self.unary(Unary::Ceil, steps)?;
            return self.cast(steps, DType::I32);
        }
        let (span, delta) = (self.int32(span)?, self.int32(delta)?);
        let backwards = self.unary(Unary::Neg, span)?;
        let rounded = self.binary(Binary::FloorDiv, backwards, delta)?;
        self.unary(Unary::Neg, rounded)
    }

    /// `start + numbers * delta`, for int32 `numbers`.
    pub(super) fn steps_from(
        &mut self,
        start: Value,
        numbers: Value,
        delta: Value,
    ) -> Result<Value> {
        let numbers = self.cast(numbers, self.dtype(start))?;
        let offsets = self.mul(numbers, delta)?;
        self.add(offsets, start)
    }
}

/// Repeats each axis until the tensor has `shape`.
fn tile_tensor(tensor: &Tensor, shape: &[i64]) -> Result<Tensor> {
    if shape.contains(&0) {
        return Tensor::zeros(tensor.dtype(), shape);
    }
    let mut tiled = tensor.clone();
    for (axis, &size) in shape.iter().enumerate() {
        let mut sizes = tiled.shape().to_vec();
        let (outer, inner) = (sizes[..axis].iter().product(), sizes[axis..].iter().product());
        let repeated = [outer, size / sizes[axis], inner];
        sizes[axis] = size;
        tiled = tiled.reshape(&[outer, 1, inner])?.broadcast(&repeated)?.reshape(&sizes)?;
    }
    Ok(tiled)
}
