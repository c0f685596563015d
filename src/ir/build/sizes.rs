//! Shapes as values.
//!
//! A vector of sizes is always built from SHAPE, CONCATENATION and GATHER. The runtime evaluates
//! those while it plans memory, so the tensors that they shape do not become dynamic.

use std::ops::Range;

use easy_ext::ext;

use super::real::Reals;
use crate::support::diagnostic::{Result, ensure, error};

use crate::ir::operators::{
    Binary, Cast, Concat, Gather, Reshape, ShapeOf, fill_open_size, sizes_vector,
};
use crate::ir::{Builder, DType, Dim, Fact, Known, Op, Operator, Shape, Value, fixed_dims};

#[ext(Sizes)]
pub impl Builder {
    fn shape_tensor(&mut self, x: Value) -> Result<Value> {
        self.dims_vector(&self.shape(x))
    }

    /// The size of one axis, as an int32 scalar.
    fn dim(&mut self, x: Value, axis: usize) -> Result<Value> {
        let size = self.axis_size(x, axis)?;
        self.dim_scalar(size)
    }

    /// An int32 vector of fixed sizes and of symbols that this graph has.
    fn dims_vector(&mut self, dims: &[Dim]) -> Result<Value> {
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
            _ => self.push_as(Concat { axis: 0 }, &parts, sizes_vector(&pool))?,
        };
        if pool == dims {
            return Ok(joined);
        }
        let place = |dim| pool.iter().position(|pooled| pooled == dim).map(|at| at as i64);
        let places = self.int_vector(&dims.iter().filter_map(place).collect::<Vec<_>>());
        self.push_as(Gather::ROWS, &[joined, places], sizes_vector(dims))
    }

    fn dim_scalar(&mut self, dim: Dim) -> Result<Value> {
        if let Dim::Fixed(size) = dim {
            return Ok(self.int(size));
        }
        let (holder, axis) = self.holder_of(dim)?;
        let (shape, axis) = (self.measure(holder)?, self.int(axis as i64));
        self.push_as(
            Gather::ROWS,
            &[shape, axis],
            Fact::new(DType::I32, []).with_elements(vec![dim]),
        )
    }

    /// The earliest tensor that has this symbol, and on which axis.
    fn holder_of(&self, symbol: Dim) -> Result<(Value, usize)> {
        let unknown = || error!(UnsupportedUse, "a size is needed that no tensor has");
        self.symbol_axis(symbol).ok_or_else(unknown)
    }

    fn measure(&mut self, x: Value) -> Result<Value> {
        self.push(ShapeOf, &[x])
    }

    /// Whether [`Self::dims_vector`] can make these sizes.
    fn has_sizes(&self, dims: &[Dim]) -> bool {
        dims.iter().all(|&dim| dim.fixed().is_some() || self.symbol_axis(dim).is_some())
    }

    /// The value of an int32 scalar or vector whose elements are all sizes that this graph has.
    fn shape_arithmetic(&mut self, result: &Fact) -> Result<Option<Value>> {
        match (&result.known, result.dims().len()) {
            (Known::Dims(dims), _) if result.dtype != DType::I32 || !self.has_sizes(dims) => {
                Ok(None)
            }
            (Known::Dims(dims), 0) => self.dim_scalar(dims[0]).map(Some),
            (Known::Dims(dims), 1) => self.dims_vector(dims).map(Some),
            _ => Ok(None),
        }
    }

    fn axis_size(&self, x: Value, axis: usize) -> Result<Dim> {
        self.fact(x).axis(axis)
    }

    /// The sizes of some axes, as int32 scalars.
    fn sizes(&mut self, x: Value, axes: Range<usize>) -> Result<Vec<Value>> {
        axes.map(|axis| self.dim(x, axis)).collect()
    }

    /// The product of the sizes of some axes, as an int32 scalar.
    fn size_of(&mut self, x: Value, axes: Range<usize>) -> Result<Value> {
        let mut sizes = self.sizes(x, axes)?;
        sizes.sort_by_key(|&size| self.tensor(size).is_none());
        self.product(&sizes)
    }

    fn product(&mut self, sizes: &[Value]) -> Result<Value> {
        let Some((&first, others)) = sizes.split_first() else { return Ok(self.int(1)) };
        others.iter().try_fold(first, |product, &size| self.real_binary(Binary::Mul, product, size))
    }

    /// `wanted`, or `natural` where that is negative.
    fn size_or(&mut self, wanted: Value, natural: Value) -> Result<Value> {
        let zero = self.scalar_like(wanted, 0.0)?;
        let open = self.real_binary(Binary::Less, wanted, zero)?;
        self.choose(open, natural, wanted)
    }

    /// What is known of each element of a vector with one element for each axis of some tensor.
    fn vector_elements(&self, vector: Value, role: &str) -> Result<Vec<Dim>> {
        self.fact(vector).vector_elements(role)
    }

    /// What is known of an operand that must be a single integer.
    fn single_element(&self, value: Value, role: &str) -> Result<Dim> {
        self.fact(value).single_element(role)
    }

    /// Sizes or bounds as int32, which is all that many kernels read. Larger ones saturate.
    fn int32(&mut self, x: Value) -> Result<Value> {
        let dtype = self.dtype(x);
        ensure!(dtype.is_integer(), InvalidModel, "an index cannot have type {dtype}");
        if dtype != DType::I64 {
            return self.real_cast(x, DType::I32);
        }
        if let Some(dims) = self.elements(x).filter(|dims| self.has_sizes(dims)) {
            let vector = self.dims_vector(&dims)?;
            return self.reshape_with(vector, self.shape(x), None);
        }
        let source = self.made_by::<Cast>(x).map(|(_, operands)| operands[Cast::INPUT]);
        if let Some(source) = source.filter(|&source| self.dtype(source) == DType::I32) {
            return Ok(source);
        }
        let lowest = self.scalar(dtype, i32::MIN.into())?;
        let highest = self.scalar(dtype, i32::MAX.into())?;
        let raised = self.real_binary(Binary::Maximum, x, lowest)?;
        let clamped = self.real_binary(Binary::Minimum, raised, highest)?;
        self.real_cast(clamped, DType::I32)
    }

    fn int32_scalar(&mut self, x: Value) -> Result<Value> {
        let scalar = self.reshape_with(x, Vec::new(), None)?;
        self.int32(scalar)
    }

    /// A vector from [`Self::vector_elements`] as an int32 operand.
    fn int32_vector(&mut self, vector: Value) -> Result<Value> {
        let vector = self.reshape_with(vector, vec![Dim::Unknown], None)?;
        match self.elements(vector).filter(|dims| self.has_sizes(dims)) {
            Some(dims) => self.dims_vector(&dims),
            None => self.int32(vector),
        }
    }

    /// A reshape, which is here because sizes are reshaped too.
    /// `computed` holds the sizes, if those in `target` do not say everything.
    fn reshape_with(
        &mut self,
        x: Value,
        mut target: Shape,
        computed: Option<Value>,
    ) -> Result<Value> {
        let earlier = self.made_by::<Reshape>(x).map(|(_, operands)| operands[Reshape::INPUT]);
        let source = earlier.filter(|&source| self.fact(source).shape.is_some()).unwrap_or(x);
        for value in [x, source] {
            fill_open_size(self.fact(value), &mut target)?;
            if self.shape(value) == target {
                return Ok(value);
            }
        }
        if let (Some(tensor), Some(sizes)) = (self.tensor(source), fixed_dims(&target)) {
            return Ok(self.constant(tensor.reshape(&sizes)?));
        }
        let inputs = [source, self.shape_operand(&target, computed)?];
        let inferred = Reshape.infer(self.facts(&inputs))?.swap_remove(0);
        let result = Fact { shape: Some(target), ..inferred };
        match self.shape_arithmetic(&result)? {
            Some(value) => Ok(value),
            None => Ok(self.push_inferred(Reshape.into(), &inputs, vec![result])?[0]),
        }
    }

    fn shape_operand(&mut self, target: &[Dim], computed: Option<Value>) -> Result<Value> {
        let free = target.iter().filter(|dim| dim.fixed().is_none()).count();
        // Beside a size of 0, the number of elements does not determine the dynamic one.
        if free == 0 || free == 1 && !target.contains(&Dim::Fixed(0)) {
            let sizes: Vec<i64> = target.iter().map(|dim| dim.fixed().unwrap_or(-1)).collect();
            return Ok(self.int_vector(&sizes));
        }
        if let Some(computed) = computed.filter(|_| !self.has_sizes(target)) {
            return self.int32_vector(computed);
        }
        let stretch = |&dim: &Dim| if matches!(dim, Dim::Unknown) { Dim::Fixed(-1) } else { dim };
        self.dims_vector(&target.iter().map(stretch).collect::<Shape>())
    }

    /// Adds an operator that moves elements, unless those are sizes that the graph already has.
    fn push_moving(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Value> {
        let op = op.into();
        let results = op.infer(self.facts(inputs))?;
        match self.shape_arithmetic(&results[0])? {
            Some(value) => Ok(value),
            None => Ok(self.push_inferred(op, inputs, results)?[0]),
        }
    }
}
