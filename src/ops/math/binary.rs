//! Ops of two operands that have a builtin.

use super::cast::known_elements;
use super::evaluate;
use crate::diagnostic::{Result, ensure};
use crate::ir::DType::{Bool, F32, F64, I32, I64};
use crate::ir::op::{Activation, Binary, Unary};
use crate::ir::{
    Builder, DType, Dim, Fact, Op, Tensor, Value, element_count, fixed_dims, shape_of,
};
use crate::limits::MAX_RANK;
use crate::ops::{Args, Entry, op};

const FINITE: &str = "Without XNNPACK, an infinite result becomes the largest finite number.";
const NAN: &str = "A NaN operand may be skipped, where TensorFlow gives NaN.";

pub const ENTRIES: &[Entry] = &[
    op("Add", |b, args| lower(b, args, Binary::Add)).note(FINITE),
    op("AddV2", |b, args| lower(b, args, Binary::Add)).note(FINITE),
    op("Atan2", |b, args| lower(b, args, Binary::Atan2)),
    op("BitwiseXor", |b, args| lower(b, args, Binary::BitwiseXor)),
    op("Div", |b, args| lower(b, args, Binary::Div)).note(FINITE),
    op("Equal", |b, args| lower_equality(b, args, Binary::Equal)),
    op("FloorDiv", |b, args| lower(b, args, Binary::FloorDiv)).note(FINITE),
    op("FloorMod", |b, args| lower(b, args, Binary::FloorMod)),
    op("Greater", |b, args| lower(b, args, Binary::Greater)),
    op("GreaterEqual", |b, args| lower(b, args, Binary::GreaterEqual)),
    op("Less", |b, args| lower(b, args, Binary::Less)),
    op("LessEqual", |b, args| lower(b, args, Binary::LessEqual)),
    op("LogicalAnd", |b, args| lower(b, args, Binary::And)),
    op("LogicalOr", |b, args| lower(b, args, Binary::Or)),
    op("Maximum", |b, args| lower(b, args, Binary::Maximum)).note(NAN),
    op("Minimum", |b, args| lower(b, args, Binary::Minimum)).note(NAN),
    op("Mul", |b, args| lower(b, args, Binary::Mul)).note(FINITE),
    op("NotEqual", |b, args| lower_equality(b, args, Binary::NotEqual)),
    op("Pow", |b, args| lower(b, args, Binary::Pow))
        .note("An integer result that overflows may differ from TensorFlow's."),
    op("RealDiv", |b, args| lower(b, args, Binary::Div)).note(FINITE),
    op("RightShift", |b, args| lower(b, args, Binary::RightShift)),
    op("SquaredDifference", |b, args| lower(b, args, Binary::SquaredDifference)),
    op("Sub", |b, args| lower(b, args, Binary::Sub)).note(FINITE),
];

fn lower(b: &mut Builder, args: &Args, kind: Binary) -> Result<Value> {
    let [x, y] = args.operands()?;
    b.binary(kind, x, y)
}

fn lower_equality(b: &mut Builder, args: &Args, kind: Binary) -> Result<Value> {
    let lenient = !args.attrs.get_or("incompatible_shape_error", true)?;
    if lenient && b.broadcast_shape(args.inputs).is_err() {
        return b.scalar(Bool, (kind == Binary::NotEqual).into());
    }
    lower(b, args, kind)
}

fn is_defined(kind: Binary, dtype: DType) -> bool {
    match kind {
        Binary::And | Binary::Or => dtype == Bool,
        Binary::Equal | Binary::NotEqual => dtype.is_data(),
        Binary::BitwiseXor | Binary::RightShift => dtype.is_integer(),
        Binary::Atan2 => dtype.is_float(),
        _ => dtype.is_float() || dtype.is_integer(),
    }
}

/// The types that an op is computed in. Kernels take 8- and 16-bit integers for quantized reals.
fn kernel_types(kind: Binary) -> &'static [DType] {
    use DType::{I8, I16, String, U8, U16, U32};
    match kind {
        Binary::And | Binary::Or => &[Bool],
        Binary::Equal | Binary::NotEqual => &[F32, I32, I64, Bool, String],
        Binary::BitwiseXor | Binary::RightShift => &[I8, I16, I32, I64, U8, U16, U32],
        Binary::Atan2 => &[F32, F64],
        _ => &[F32, I32, I64],
    }
}

/// The operand that leaves the other as it is, and whether it does so on either side.
fn neutral(kind: Binary) -> Option<(f64, bool)> {
    match kind {
        Binary::Add | Binary::Or | Binary::BitwiseXor => Some((0.0, true)),
        Binary::Mul | Binary::And => Some((1.0, true)),
        Binary::Maximum => Some((f64::NEG_INFINITY, true)),
        Binary::Minimum => Some((f64::INFINITY, true)),
        Binary::Sub | Binary::RightShift => Some((0.0, false)),
        Binary::Div | Binary::Pow => Some((1.0, false)),
        _ => None,
    }
}

/// One element of the result, given what is known of the operands'. A comparison gives 0 or 1.
fn combine_dims(kind: Binary, dtype: DType, x: Dim, y: Dim) -> Dim {
    let range = |dim| match dim {
        Dim::Fixed(x) => (x, x),
        Dim::Symbol(_) => (0, i32::MAX.into()),
        Dim::Unknown => (i64::MIN, i64::MAX),
    };
    let ((x_low, x_high), (y_low, y_high)) = (range(x), range(y));
    let decided = |holds: bool| Dim::Fixed(holds.into());
    match (kind, x, y) {
        (_, Dim::Fixed(x), Dim::Fixed(y)) => {
            evaluate::integer_binary(kind, dtype, x.into(), y.into()).ok().map(|z| z as i64).into()
        }
        (Binary::Add, ..) => x + y,
        (Binary::Mul, ..) => x * y,
        (Binary::Sub, ..) if x == y => Dim::Fixed(0),
        (Binary::Sub, _, Dim::Fixed(0)) | (Binary::Div | Binary::FloorDiv, _, Dim::Fixed(1)) => x,
        (Binary::FloorMod, _, Dim::Fixed(1)) => Dim::Fixed(0),
        (Binary::Maximum, ..) if x == y || x_low >= y_high => x,
        (Binary::Maximum, ..) if y_low >= x_high => y,
        (Binary::Minimum, ..) if x == y || x_high <= y_low => x,
        (Binary::Minimum, ..) if y_high <= x_low => y,
        _ if !kind.is_comparison() => Dim::Unknown,
        _ if x == y => decided(evaluate::compare(kind, 0, 0)),
        (Binary::Equal | Binary::NotEqual, ..) if x_low <= y_high && y_low <= x_high => {
            Dim::Unknown
        }
        _ => decided(evaluate::compare(kind, x_low, y_high))
            .join(decided(evaluate::compare(kind, x_high, y_low))),
    }
}

impl Builder {
    pub fn add(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(Binary::Add, x, y)
    }

    pub fn sub(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(Binary::Sub, x, y)
    }

    pub fn mul(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(Binary::Mul, x, y)
    }

    pub fn div(&mut self, x: Value, y: Value) -> Result<Value> {
        self.binary(Binary::Div, x, y)
    }

    /// [`Self::binary`] with a number on the right.
    pub fn with_scalar(&mut self, kind: Binary, x: Value, y: f64) -> Result<Value> {
        let y = self.scalar_like(x, y)?;
        self.binary(kind, x, y)
    }

    pub fn binary(&mut self, kind: Binary, x: Value, y: Value) -> Result<Value> {
        let dtype = self.common_dtype(&[x, y])?;
        if dtype.is_complex() {
            return self.complex_binary(kind, x, y);
        }
        ensure!(is_defined(kind, dtype), UnsupportedUse, "LiteRT cannot compute this in {dtype}");
        let [x, y] = self.shrink_splats([x, y])?;
        let result = self.binary_fact(kind, x, y)?;
        if let Some(operand) = self.unchanged_operand(kind, x, y, result.dims()) {
            return Ok(operand);
        }
        let compute = move |t: &[_], shape: &[i64]| evaluate::binary(kind, &t[0], &t[1], shape);
        if let Some(folded) = self.fold_elementwise(&[x, y], &result, compute)? {
            return Ok(folded);
        }
        if let Some((shape, elements)) = self.combined_elements(kind, x, y, result.dims())
            && let Some(elements) = fixed_dims(&elements)
        {
            return Ok(self.constant(Tensor::from_ints(result.dtype, &shape, elements)?));
        }
        if (kind, dtype) == (Binary::Div, F64) {
            return self.divide_integers([x, y], result);
        }
        self.widened([x, y], kernel_types(kind), |b, [x, y]| b.push_binary(kind, x, y))
    }

    fn binary_fact(&self, kind: Binary, x: Value, y: Value) -> Result<Fact> {
        let dtype = if kind.is_comparison() { Bool } else { self.dtype(x) };
        Ok(Fact::new(dtype, self.broadcast_shape(&[x, y])?))
    }

    /// The operand that is also the result.
    fn unchanged_operand(&self, kind: Binary, x: Value, y: Value, shape: &[Dim]) -> Option<Value> {
        let is = |operand, value| self.rank(operand) == 0 && self.uniform(operand) == Some(value);
        let elements = self.combined_elements(kind, x, y, shape).map(|(_, elements)| elements);
        let keeps = |kept, other, on_left: bool| match (kind, neutral(kind)) {
            _ if kind.is_comparison() || self.fact(kept).dims() != shape => false,
            (Binary::And, _) if is(kept, 0.0) => true,
            (Binary::Or, _) if is(kept, 1.0) => true,
            (_, Some((value, commutes))) if (on_left || commutes) && is(other, value) => true,
            _ => elements.is_some() && elements == self.elements(kept),
        };
        keeps(x, y, true).then_some(x).or_else(|| keeps(y, x, false).then_some(y))
    }

    /// The sizes of the result and what is known of its elements, if the operands are like shapes.
    fn combined_elements(
        &self,
        kind: Binary,
        x: Value,
        y: Value,
        shape: &[Dim],
    ) -> Option<(Vec<i64>, Vec<Dim>)> {
        let shape = fixed_dims(shape)?;
        let (xs, ys) = (self.spread_elements(x, &shape)?, self.spread_elements(y, &shape)?);
        let combine = |(p, q)| combine_dims(kind, self.dtype(x), p, q);
        Some((shape, xs.into_iter().zip(ys).map(combine).collect()))
    }

    /// [`Self::elements`] of `x`, broadcast to `shape`.
    pub(super) fn spread_elements(&self, x: Value, shape: &[i64]) -> Option<Vec<Dim>> {
        let (elements, sizes) = (self.elements(x)?, fixed_dims(self.fact(x).dims())?);
        let spread = || evaluate::positions(&sizes, shape).map(|at| elements[at]).collect();
        (element_count(&shape_of(shape)).fixed()? <= MAX_RANK as i64).then(spread)
    }

    /// The operands have one of the [`kernel_types`].
    fn push_binary(&mut self, kind: Binary, x: Value, y: Value) -> Result<Value> {
        let mut result = self.binary_fact(kind, x, y)?;
        let exponent = self.uniform(y).filter(|_| kind == Binary::Pow && self.rank(y) == 0);
        match (kind, self.dtype(x), exponent) {
            // XNNPACK has no power.
            (_, _, Some(2.0)) => return self.unary(Unary::Square, x),
            (_, F32, Some(0.5)) => return self.unary(Unary::Sqrt, x),
            // The kernel fails on a zero divisor, and does not round the quotient first.
            (Binary::FloorDiv, F32, _) => return self.formula([x, y], |[x, y]| (x / y).floor()),
            (Binary::Atan2, ..) => {
                // The kernel does not broadcast.
                let operands = self.stretch_together(x, y)?;
                return self.push(Op::Binary(kind, Activation::None), &operands, result);
            }
            (_, I64, _) if let Some(rewritten) = self.int64_binary(kind, x, y) => return rewritten,
            _ => {}
        }
        if let Some((_, elements)) = self.combined_elements(kind, x, y, result.dims())
            && !kind.is_comparison()
        {
            result.known = known_elements(result.dtype, elements);
        }
        self.push_elementwise(Op::Binary(kind, Activation::None), &[x, y], result)
    }
}
