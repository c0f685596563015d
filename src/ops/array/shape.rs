//! Shapes as values.
//!
//! A vector of sizes is always built from SHAPE, CONCATENATION and GATHER. The runtime evaluates
//! those while it plans memory, so the tensors that they shape do not become dynamic.

use std::ops::Range;

use crate::diagnostic::{Result, bail, ensure, error};
use crate::ir::op::Binary;
use crate::ir::{Builder, DType, Dim, Fact, Known, Op, Shape, Tensor, Value};
use crate::ir::{element_count, fixed_dims};
use crate::limits::MAX_RANK;
use crate::ops::{Args, Entry, multi, op};

pub const ENTRIES: &[Entry] = &[
    op("Shape", |b, args| {
        let [x] = args.operands()?;
        let shape = b.shape_tensor(x)?;
        b.cast(shape, out_type(args)?)
    }),
    multi("ShapeN", |b, args| {
        let dtype = out_type(args)?;
        args.inputs.iter().map(|&x| b.shape_tensor(x).and_then(|s| b.cast(s, dtype))).collect()
    }),
    op("Size", |b, args| {
        let [x] = args.operands()?;
        if let Some(count) = element_count(&b.shape(x)).fixed() {
            return Ok(b.constant(Tensor::from_ints(out_type(args)?, &[], [count])?));
        }
        let count = b.size_of(x, 0..b.rank(x))?;
        b.cast(count, out_type(args)?)
    }),
    op("Rank", |b, args| {
        let [x] = args.operands()?;
        Ok(b.int(b.rank(x) as i64))
    }),
    op("BroadcastArgs", broadcast_args),
];

fn broadcast_args(b: &mut Builder, args: &Args) -> Result<Value> {
    let [first, second] = args.operands()?;
    let mut shapes =
        [b.vector_elements(first, "each shape")?, b.vector_elements(second, "each shape")?];
    shapes.sort_by_key(Vec::len);
    let [shorter, mut sizes] = shapes;
    for (size, &other) in sizes.iter_mut().rev().zip(shorter.iter().rev()) {
        *size = match (*size, other) {
            (Dim::Fixed(1), size) | (size, Dim::Fixed(1)) => size,
            (Dim::Fixed(x), Dim::Fixed(y)) if x != y => {
                bail!(InvalidModel, "sizes {x} and {y} do not broadcast")
            }
            (fixed @ Dim::Fixed(_), _) | (_, fixed @ Dim::Fixed(_)) => fixed,
            (size, other) => size.join(other),
        };
    }
    let shape = if b.has_sizes(&sizes) {
        b.dims_vector(&sizes)?
    } else {
        let inputs = [b.int32_vector(first)?, b.int32_vector(second)?];
        b.push(Op::BroadcastArgs, &inputs, vector_fact(&sizes))?
    };
    b.cast(shape, b.dtype(first))
}

fn out_type(args: &Args) -> Result<DType> {
    args.attrs.get_or("out_type", DType::I32)
}

fn sizes_fact(shape: impl Into<Shape>, sizes: &[Dim]) -> Fact {
    Fact { known: Known::Dims(sizes.to_vec()), ..Fact::new(DType::I32, shape) }
}

fn vector_fact(sizes: &[Dim]) -> Fact {
    sizes_fact([Dim::Fixed(sizes.len() as i64)], sizes)
}

impl Builder {
    pub fn shape_tensor(&mut self, x: Value) -> Result<Value> {
        self.dims_vector(&self.shape(x))
    }

    /// The size of one axis, as an int32 scalar.
    pub fn dim(&mut self, x: Value, axis: usize) -> Result<Value> {
        let size = self.axis_size(x, axis)?;
        self.dim_scalar(size)
    }

    /// An int32 vector of fixed sizes and of symbols that this graph has.
    pub fn dims_vector(&mut self, dims: &[Dim]) -> Result<Value> {
        if let Some(sizes) = fixed_dims(dims) {
            return Ok(self.int_vector(&sizes));
        }
        let (mut parts, mut pool) = (Vec::new(), Vec::new());
        for &dim in dims.iter().filter(|dim| dim.fixed().is_none()) {
            if !pool.contains(&dim) {
                // An earlier SHAPE of the holder may know the same sizes by other symbols.
                let (holder, _) = self.holder_of(dim)?;
                pool.extend(self.shape(holder));
                parts.push(self.measure(holder)?);
            }
        }
        let missing: Vec<Dim> = dims.iter().copied().filter(|dim| !pool.contains(dim)).collect();
        if !missing.is_empty() {
            parts.push(self.dims_vector(&missing)?);
            pool.extend(missing);
        }
        let joined = match parts[..] {
            [only] => only,
            _ => self.push(Op::Concat { axis: 0 }, &parts, vector_fact(&pool))?,
        };
        if pool == dims {
            return Ok(joined);
        }
        let place = |dim| pool.iter().position(|pooled| pooled == dim).map(|at| at as i64);
        let places = self.int_vector(&dims.iter().filter_map(place).collect::<Vec<_>>());
        self.push(Op::Gather { axis: 0, batch_dims: 0 }, &[joined, places], vector_fact(dims))
    }

    fn dim_scalar(&mut self, dim: Dim) -> Result<Value> {
        if let Dim::Fixed(size) = dim {
            return Ok(self.int(size));
        }
        let (holder, axis) = self.holder_of(dim)?;
        let (shape, axis) = (self.measure(holder)?, self.int(axis as i64));
        self.push(Op::Gather { axis: 0, batch_dims: 0 }, &[shape, axis], sizes_fact([], &[dim]))
    }

    /// The earliest tensor that has this symbol, and on which axis.
    fn holder_of(&self, symbol: Dim) -> Result<(Value, usize)> {
        let unknown = || error!(UnsupportedUse, "a size is needed that no tensor has");
        self.symbol_axis(symbol).ok_or_else(unknown)
    }

    fn measure(&mut self, x: Value) -> Result<Value> {
        self.push(Op::Shape, &[x], vector_fact(&self.shape(x)))
    }

    /// Whether [`Self::dims_vector`] can make these sizes.
    pub(super) fn has_sizes(&self, dims: &[Dim]) -> bool {
        dims.iter().all(|&dim| dim.fixed().is_some() || self.symbol_axis(dim).is_some())
    }

    /// The value of an int32 scalar or vector whose elements are all sizes that this graph has.
    pub(super) fn shape_arithmetic(&mut self, result: &Fact) -> Result<Option<Value>> {
        match (&result.known, result.dims().len()) {
            (Known::Dims(dims), _) if result.dtype != DType::I32 || !self.has_sizes(dims) => {
                Ok(None)
            }
            (Known::Dims(dims), 0) => self.dim_scalar(dims[0]).map(Some),
            (Known::Dims(dims), 1) => self.dims_vector(dims).map(Some),
            _ => Ok(None),
        }
    }

    /// The fact of a result that `rearrange` makes of `data`, with any sizes among its elements.
    pub(super) fn rearranged(
        &self,
        data: &[Value],
        shape: Shape,
        rearrange: impl FnOnce(&[Tensor], &[i64]) -> Result<Tensor>,
    ) -> Result<Fact> {
        let mut fact = Fact::new(self.dtype(data[0]), shape);
        let small = element_count(fact.dims()).fixed().is_some_and(|n| n <= 2 * MAX_RANK as i64);
        let Some(shape) = fixed_dims(fact.dims()).filter(|_| small) else { return Ok(fact) };
        let (mut pool, mut places) = (Vec::new(), Vec::new());
        for &value in data {
            let (Some(elements), Some(sizes)) =
                (self.elements(value), fixed_dims(&self.shape(value)))
            else {
                return Ok(fact);
            };
            let first = pool.len() as i64;
            pool.extend(elements);
            places.push(Tensor::from_ints(DType::I64, &sizes, first..pool.len() as i64)?);
        }
        let places = rearrange(&places, &shape)?.ints()?;
        fact.known = Known::Dims(places.into_iter().map(|at| pool[at as usize]).collect());
        Ok(fact)
    }

    pub(super) fn axis_size(&self, x: Value, axis: usize) -> Result<Dim> {
        let fact = self.fact(x);
        let size = fact.dims().get(axis).copied();
        size.ok_or_else(|| error!(InvalidModel, "{fact} has no axis {axis}"))
    }

    /// The sizes of some axes, as int32 scalars.
    pub(super) fn sizes(&mut self, x: Value, axes: Range<usize>) -> Result<Vec<Value>> {
        axes.map(|axis| self.dim(x, axis)).collect()
    }

    /// The product of the sizes of some axes, as an int32 scalar.
    pub fn size_of(&mut self, x: Value, axes: Range<usize>) -> Result<Value> {
        let mut sizes = self.sizes(x, axes)?;
        sizes.sort_by_key(|&size| self.tensor(size).is_none());
        self.product(&sizes)
    }

    pub(super) fn product(&mut self, sizes: &[Value]) -> Result<Value> {
        let Some((&first, others)) = sizes.split_first() else { return Ok(self.int(1)) };
        others.iter().try_fold(first, |product, &size| self.mul(product, size))
    }

    /// The elements of a shape, as scalars.
    pub(super) fn size_list(&mut self, shape: Value) -> Result<Vec<Value>> {
        let rank = self.vector_elements(shape, "the shape")?.len() as i64;
        (0..rank).map(|axis| self.index_axis(shape, 0, axis)).collect()
    }

    /// `wanted`, or `natural` where that is negative.
    pub(super) fn size_or(&mut self, wanted: Value, natural: Value) -> Result<Value> {
        let open = self.with_scalar(Binary::Less, wanted, 0.0)?;
        self.select(open, natural, wanted)
    }

    /// What is known of each element of a vector with one element for each axis of some tensor.
    pub(super) fn vector_elements(&self, vector: Value, role: &str) -> Result<Vec<Dim>> {
        let fact = self.fact(vector);
        let is_vector = fact.dtype.is_index() && fact.dims().len() <= 1;
        ensure!(is_vector, InvalidModel, "{role} must be a vector of integers, not {fact}");
        let unknown =
            || error!(UnsupportedUse, "{role} must have a short, fixed length, not {fact}");
        self.elements(vector).ok_or_else(unknown)
    }

    /// Like [`Self::vector_elements`], for a vector that has one element for each axis of `x`.
    pub(super) fn per_axis(&self, vector: Value, x: Value, role: &str) -> Result<Vec<Dim>> {
        let elements = self.vector_elements(vector, role)?;
        let fits = elements.len() == self.rank(x);
        ensure!(
            fits,
            InvalidModel,
            "{role} must have one element for each axis of {}",
            self.fact(x)
        );
        Ok(elements)
    }

    /// What is known of an operand that must be a single integer.
    pub(super) fn single_element(&self, value: Value, role: &str) -> Result<Dim> {
        match self.elements(value).as_deref() {
            Some(&[element]) => Ok(element),
            _ => Err(error!(InvalidModel, "{role} must be a single integer")),
        }
    }

    /// Sizes or bounds as int32, which is all that many kernels read. Larger ones saturate.
    pub(super) fn int32(&mut self, x: Value) -> Result<Value> {
        let dtype = self.dtype(x);
        ensure!(dtype.is_integer(), InvalidModel, "an index cannot have type {dtype}");
        if dtype != DType::I64 {
            return self.cast(x, DType::I32);
        }
        if let Some(dims) = self.elements(x).filter(|dims| self.has_sizes(dims)) {
            let vector = self.dims_vector(&dims)?;
            return self.reshape_like(vector, x);
        }
        let source = self.producer(x).filter(|node| node.op == Op::Cast).map(|node| node.inputs[0]);
        if let Some(source) = source.filter(|&source| self.dtype(source) == DType::I32) {
            return Ok(source);
        }
        let lowest = self.scalar(dtype, i32::MIN.into())?;
        let highest = self.scalar(dtype, i32::MAX.into())?;
        let raised = self.binary(Binary::Maximum, x, lowest)?;
        let clamped = self.binary(Binary::Minimum, raised, highest)?;
        self.cast(clamped, DType::I32)
    }

    pub(super) fn int32_scalar(&mut self, x: Value) -> Result<Value> {
        let scalar = self.reshape_to(x, &[])?;
        self.int32(scalar)
    }

    /// A vector from [`Self::vector_elements`] as an int32 operand.
    pub(super) fn int32_vector(&mut self, vector: Value) -> Result<Value> {
        let vector = self.flatten(vector)?;
        match self.elements(vector).filter(|dims| self.has_sizes(dims)) {
            Some(dims) => self.dims_vector(&dims),
            None => self.int32(vector),
        }
    }
}
