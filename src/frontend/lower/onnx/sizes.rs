//! ONNX holds sizes and indices in int64. Those that come from shapes are computed in int32 here, which the runtime
//! evaluates while it plans memory, and which every target has. A cast gives them their type back.

use easy_ext::ext;

use crate::frontend::lower::source_op::Args;
use crate::ir::build::{Arithmetic, Casts, Fills, Gathers, Reshapes, Sizes, Slices, Transposes};
use crate::ir::operators::*;
use crate::ir::{Builder, DType, Dim, Value};
use crate::support::diagnostic::Result;

/// A larger constant is no size, and may make arithmetic overflow 32 bits.
const MAX_CONSTANT: i64 = 1 << 16;

/// The most values that are looked at to learn something about one.
const MAX_VISITED: usize = 96;

/// Runs a rule whose result has the type of its int64 operands, or is no integer.
pub fn on_sizes(
    b: &mut Builder,
    args: &Args,
    rule: impl FnOnce(&mut Builder, &Args) -> Result<Value>,
) -> Result<Value> {
    let is_wide = |&x: &Value| b.dtype(x) == DType::I64;
    let fits =
        |x: &Value| if is_wide(x) { b.comes_from_shapes(*x) } else { b.dtype(*x) != DType::I32 };
    if !args.inputs.iter().any(|x| is_wide(x) && b.tensor(*x).is_none())
        || !args.inputs.iter().all(fits)
    {
        return rule(b, args);
    }
    let narrowed =
        args.inputs.iter().map(|&x| if b.dtype(x) == DType::I64 { b.narrowed(x) } else { Ok(x) });
    let inputs = narrowed.collect::<Result<Vec<_>>>()?;
    let y = rule(b, &Args { inputs: &inputs, ..*args })?;
    if b.dtype(y) == DType::I32 { b.cast(y, DType::I64) } else { Ok(y) }
}

/// Whether `step` holds for a value and for all that it names.
fn holds_throughout(x: Value, step: impl Fn(Value) -> Option<Vec<Value>>) -> bool {
    let (mut all, mut next) = (vec![x], 0);
    while let Some(&x) = all.get(next) {
        let Some(more) = step(x).filter(|_| next < MAX_VISITED) else { return false };
        all.extend(Vec::from_iter(more.into_iter().filter(|x| !all.contains(x))));
        next += 1;
    }
    true
}

#[ext(Indices)]
pub impl Builder {
    fn comes_from_shapes(&self, x: Value) -> bool {
        let is_small = |numbers: Vec<i64>| {
            numbers.iter().all(|number| number.unsigned_abs() <= MAX_CONSTANT as u64)
        };
        let is_size = |dim: &Dim| matches!(dim, Dim::Symbol(_) | Dim::Fixed(-1..=MAX_CONSTANT));
        holds_throughout(x, |x| match self.producer(x) {
            None => self.ints(x).is_some_and(is_small).then(Vec::new),
            Some(_) if self.elements(x).is_some_and(|all| all.iter().all(is_size)) => {
                Some(Vec::new())
            }
            // Powers, running sums and products of whole tensors may grow past any size.
            Some(node) if node.op == Binary::Mul.plain() && self.elements(x).is_none() => None,
            Some(node) if node.op == Binary::Pow.plain() || node.op.is::<Cumsum>() => None,
            Some(node) => (node.op.is_pure() && node.op.subgraphs().next().is_none())
                .then(|| node.operands().collect()),
        })
    }

    fn narrowed(&mut self, x: Value) -> Result<Value> {
        let is_known = self.elements(x).is_some_and(|all| self.has_sizes(&all));
        if is_known { self.int32(x) } else { self.cast(x, DType::I32) }
    }

    /// Bounds or sizes as int32.
    fn bounds(&mut self, x: Value) -> Result<Value> {
        if self.dtype(x) == DType::I64 && self.comes_from_shapes(x) {
            self.narrowed(x)
        } else {
            self.int32(x)
        }
    }

    /// The int32 scalars of a short vector.
    fn bound_list(&mut self, vector: Value) -> Result<Vec<Value>> {
        let vector = self.bounds(vector).and_then(|it| self.flatten(it))?;
        self.size_list(vector)
    }

    fn is_never_negative(&self, x: Value) -> bool {
        holds_throughout(x, |x| {
            let Some(node) = self.producer(x) else {
                return self
                    .floats(x)
                    .is_some_and(|all| all.iter().all(|&x| x >= 0.0))
                    .then(Vec::new);
            };
            let (op, first) = (&node.op, node.inputs.first().copied());
            let is_index = op.is::<ArgExtreme>()
                || *op == Where
                || *op == ShapeOf
                || *op == TopK && x != node.outputs[0];
            let moves = *op == Reshape
                || *op == Transpose
                || *op == Slice
                || *op == BroadcastTo
                || *op == Tile
                || op.is::<StridedSlice>()
                || op.is::<Gather>();
            match () {
                () if is_index
                    || *op == Unary::Relu
                    || *op == Unary::Relu6
                    || self.dtype(x) == DType::Bool =>
                {
                    Some(Vec::new())
                }
                () if moves || op.is::<Cast>() && self.dtype(x).is_index() => {
                    first.map(|x| vec![x])
                }
                () if *op == CountUp || op.is::<Concat>() || op.is::<Pack>() => {
                    Some(node.inputs.clone())
                }
                () => None,
            }
        })
    }

    /// int32 indices that count from the front, given some that may count from the back of axes of these `sizes`.
    fn counted_from_front(&mut self, indices: Value, sizes: Value) -> Result<Value> {
        let (is_plain, indices) = (self.is_never_negative(indices), self.index32(indices)?);
        let (true, Some(known)) = (self.rank(sizes) == 0, self.ints(indices).zip(self.ints(sizes)))
        else {
            // The kernel rejects a divisor of 0 even if there is nothing to divide.
            let sizes = self.with_scalar(Binary::Maximum, sizes, 1.0)?;
            return if is_plain {
                Ok(indices)
            } else {
                self.binary(Binary::FloorMod, indices, sizes)
            };
        };
        let wrapped = self.int_vector(&Vec::from_iter(
            known.0.iter().map(|&at| if at < 0 { at + known.1[0] } else { at }),
        ));
        self.reshape_like(wrapped, indices)
    }

    /// The int32 positions on one axis, which broadcast to a tensor of this `rank`.
    fn positions_on(&mut self, size: Value, axis: usize, rank: usize) -> Result<Value> {
        let numbers = self.iota(size)?;
        self.vector_on_axis(numbers, axis, rank)
    }

    fn move_axis(&mut self, x: Value, from: usize, to: usize) -> Result<Value> {
        self.axis_size(x, from.max(to))?;
        let mut order = Vec::from_iter((0..self.rank(x)).filter(|&axis| axis != from));
        order.insert(to, from);
        self.transpose(x, &order)
    }

    /// Runs `step` with `axis` as the last one.
    fn on_last_axis(
        &mut self,
        x: Value,
        axis: usize,
        step: impl FnOnce(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let last = self.rank(x).saturating_sub(1);
        let y = self.move_axis(x, axis, last).and_then(|x| step(self, x))?;
        self.move_axis(y, last, axis)
    }
}
