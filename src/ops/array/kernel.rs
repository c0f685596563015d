//! What the kernels that only move elements accept, and how other types get through them.
//!
//! Such a kernel never looks at an element, so a type that it lacks travels as integers with the
//! same bits, and strings travel as their positions.

use std::ops::Range;

use crate::diagnostic::{Result, bail, ensure};
use crate::ir::DType::{self, BF16, Bool, F16, F32, I8, I16, I32, I64, U8};
use crate::ir::{Builder, Dim, Fact, Op, Shape, Value, element_count};
use crate::limits::MAX_RANK;

/// Past this rank, XNNPACK fails the whole model on some ops instead of leaving them alone.
pub const MAX_DELEGATED_RANK: usize = 6;

pub const MAX_PAD_RANK: usize = 5;

struct Kernel {
    /// The operands that hold the elements. The others are indices and sizes.
    data: Range<usize>,
    types: &'static [DType],
    max_rank: usize,
}

impl Kernel {
    fn of(op: &Op, inputs: usize, rank: usize) -> Self {
        const STRING: DType = DType::String;
        const NUMBERS: &[DType] = &[F32, I8, U8, I16, I32, I64];
        const ALL: &[DType] = &[F32, I8, U8, I16, I32, I64, Bool, F16, BF16, STRING];
        const SIZED: &[DType] = &[F32, I8, U8, I16, I32, I64, Bool];
        const SIZED_OR_STRING: &[DType] = &[F32, I8, U8, I16, I32, I64, Bool, STRING];
        const NO_INT16: &[DType] = &[F32, I8, U8, I32, I64];
        let (data, types, max_rank): (_, &[DType], _) = match op {
            Op::Transpose | Op::Reverse | Op::BroadcastTo => (0..1, SIZED, 8),
            Op::Fill => (1..2, &[F32, I8, I16, I32, I64, Bool, STRING], MAX_RANK),
            Op::Tile => (0..1, SIZED, MAX_RANK),
            Op::Concat { .. } => (0..inputs, SIZED, MAX_RANK),
            Op::Pack { .. } => (0..inputs, NUMBERS, MAX_RANK),
            Op::Unpack { .. } => (0..1, &[F32, I8, U8, I16, I32, Bool], MAX_RANK),
            Op::Split => (1..2, NUMBERS, MAX_RANK),
            Op::Slice | Op::StridedSlice { .. } => (0..1, SIZED_OR_STRING, MAX_RANK - 1),
            Op::DynamicUpdateSlice => (0..2, SIZED, 8),
            Op::Pad => (0..3, NUMBERS, MAX_PAD_RANK),
            Op::MatrixSetDiag => (0..2, NUMBERS, MAX_RANK),
            Op::ReverseSequence { .. } => (0..1, &[F32, U8, I16, I32, I64], MAX_RANK),
            Op::SpaceToBatch | Op::BatchToSpace => (0..1, NO_INT16, 4),
            Op::SpaceToDepth { .. } | Op::DepthToSpace { .. } => (0..1, NO_INT16, 4),
            Op::Gather { .. } if rank == 1 => (0..1, ALL, MAX_RANK),
            Op::Gather { .. } | Op::GatherNd => (0..1, SIZED, MAX_RANK),
            Op::OneHot { .. } => (2..4, &[F32, I8, U8, I32, I64, Bool], MAX_RANK),
            _ => (0..1, NUMBERS, MAX_RANK),
        };
        Self { data, types, max_rank }
    }
}

/// Several kernels fail or crash on a tensor without elements.
pub fn may_be_empty(shape: &[Dim]) -> bool {
    !matches!(element_count(shape), Dim::Fixed(1..))
}

/// The integer type whose elements are as wide.
fn same_width(dtype: DType) -> Option<DType> {
    [I8, I16, I32, I64].into_iter().find(|integer| integer.size() == dtype.size())
}

impl Builder {
    /// Appends an operator that moves elements. `result` has the type of its data.
    pub(super) fn push_moving(&mut self, op: Op, inputs: &[Value], result: Fact) -> Result<Value> {
        if let Some(value) = self.shape_arithmetic(&result)? {
            return Ok(value);
        }
        self.carried(op, inputs, result.dtype, |b, op, inputs, dtype| {
            Ok(vec![b.push(op, inputs, Fact { dtype, ..result })?])
        })
        .map(|results| results[0])
    }

    /// Like [`Self::push_moving`], for an operator with several results.
    pub(super) fn push_moving_many(
        &mut self,
        op: Op,
        inputs: &[Value],
        dtype: DType,
        shapes: Vec<Shape>,
    ) -> Result<Vec<Value>> {
        self.carried(op, inputs, dtype, |b, op, inputs, dtype| {
            b.push_many(op, inputs, shapes.into_iter().map(|s| Fact::new(dtype, s)).collect())
        })
    }

    /// Calls `push` with the data in a type that the kernel has, and gives its results `dtype`.
    fn carried(
        &mut self,
        op: Op,
        inputs: &[Value],
        dtype: DType,
        push: impl FnOnce(&mut Self, Op, &[Value], DType) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let kernel = Kernel::of(&op, inputs.len(), self.rank(inputs[0]));
        // The paddings lie between the data and the fill value.
        let is_data = |&at: &usize| at < inputs.len() && !(op == Op::Pad && at == 1);
        let data: Vec<usize> = kernel.data.filter(is_data).collect();
        for &at in &data {
            let found = self.fact(inputs[at]);
            ensure!(found.dtype == dtype, InvalidModel, "cannot mix {dtype} with {found}");
            ensure!(
                found.dims().len() <= kernel.max_rank,
                UnsupportedUse,
                "the kernel takes at most {} dimensions, not {found}",
                kernel.max_rank
            );
        }
        if kernel.types.contains(&dtype) {
            return push(self, op, inputs, dtype);
        }
        let mut inputs = inputs.to_vec();
        if let (DType::String, &[at]) = (dtype, data.as_slice()) {
            let strings = self.flatten(inputs[at])?;
            inputs[at] = self.positions(inputs[at])?;
            let results = push(self, op, &inputs, I32)?;
            return results.into_iter().map(|moved| self.gather(strings, moved, 0, 0)).collect();
        }
        let Some(bits) = same_width(dtype) else {
            bail!(UnsupportedUse, "no builtin operator does this for {dtype}");
        };
        let carrier = if kernel.types.contains(&bits) { bits } else { I32 };
        for at in data {
            let as_bits = self.reinterpret(inputs[at], bits)?;
            inputs[at] = self.cast(as_bits, carrier)?;
        }
        let results = push(self, op, &inputs, carrier)?;
        let restore = |moved| {
            let as_bits = self.cast(moved, bits)?;
            self.reinterpret(as_bits, dtype)
        };
        results.into_iter().map(restore).collect()
    }

    /// The same bits as another type of the same width.
    fn reinterpret(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let source = self.producer(x).filter(|node| node.op == Op::Bitcast).map(|n| n.inputs[0]);
        let unchanged = |&value: &Value| self.dtype(value) == dtype;
        source.filter(unchanged).map_or_else(|| self.bitcast(x, dtype), Ok)
    }

    /// For each element of `x`, its int32 position in row-major order.
    pub(super) fn positions(&mut self, x: Value) -> Result<Value> {
        let count = self.size_of(x, 0..self.rank(x))?;
        let positions = self.iota(count)?;
        self.reshape_like(positions, x)
    }

    /// Reshapes to `[outer, axis, inner]`, for a kernel that cannot take the rank of `x`.
    pub(super) fn collapse_around(&mut self, x: Value, axis: usize) -> Result<Value> {
        self.merge_axes(x, &[0..axis, axis..axis + 1, axis + 1..self.rank(x)])
    }

    /// Undoes [`Self::collapse_around`] on `original`, after the middle axis has changed size.
    pub(super) fn expand_around(
        &mut self,
        x: Value,
        original: Value,
        axis: usize,
    ) -> Result<Value> {
        let mut shape: Vec<Dim> = self.shape(original);
        shape[axis] = self.shape(x)[1];
        self.reshape_to(x, &shape)
    }
}
