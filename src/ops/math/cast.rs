//! Changes of type, and the choice of a type that a kernel can compute in.

use super::evaluate;
use crate::diagnostic::{Diagnostic, Result, ensure, error};
use crate::ir::{Builder, DType, Dim, Fact, Known, Op, Tensor, Value};
use crate::ops::{Entry, op};

pub const ENTRIES: &[Entry] = &[
    op("Bitcast", |b, args| {
        let [x] = args.operands()?;
        b.bitcast(x, args.attrs.get("type")?)
    }),
    op("Cast", |b, args| {
        let ([x], dtype): (_, DType) = (args.operands()?, args.attrs.get("DstT")?);
        let rounds = b.dtype(x).is_float() && dtype.is_float() && !holds(dtype, b.dtype(x));
        let truncates = rounds && args.attrs.get_or("Truncate", false)?;
        ensure!(!truncates, UnsupportedUse, "LiteRT rounds a cast to {dtype}, and cannot truncate");
        b.cast(x, dtype)
    })
    .note(
        "A real that the integer type cannot hold, which TensorFlow leaves undefined, saturates.",
    ),
];

/// Whether `wide` holds every value of `narrow`, and is the same kind of number.
fn holds(wide: DType, narrow: DType) -> bool {
    let same_kind = wide.is_float() && narrow.is_float()
        || wide.is_signed() && narrow.is_integer()
        || wide.is_integer() && narrow == DType::Bool;
    wide == narrow || same_kind && wide.size() > narrow.size()
}

/// The first of a kernel's types that holds every value of `dtype`.
pub fn kernel_type(dtype: DType, supported: &[DType]) -> Result<DType> {
    if supported.contains(&dtype) {
        return Ok(dtype);
    }
    supported.iter().copied().find(|&wide| holds(wide, dtype)).ok_or_else(|| no_kernel(dtype))
}

pub fn no_kernel(dtype: DType) -> Diagnostic {
    let error = error!(UnsupportedUse, "LiteRT cannot compute this in {dtype}");
    match dtype {
        DType::F64 => error.with_help(
            "cast the operands to float32; note that `/` on integer tensors computes in float64",
        ),
        _ => error,
    }
}

impl Builder {
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let from = self.dtype(x);
        if from == dtype {
            return Ok(x);
        }
        let numeric = from.size().is_some() && dtype.size().is_some();
        ensure!(numeric, UnsupportedUse, "cannot cast {from} to {dtype}");
        let mut result = Fact::new(dtype, self.shape(x));
        if from.is_complex() {
            let part = if dtype == DType::C64 { DType::F32 } else { DType::F64 };
            return match dtype.is_complex() {
                true => self.on_parts(x, |b, x| b.cast(x, part)),
                false => self.formula([x], |[z]| z.real().cast(dtype)),
            };
        }
        let compute = move |x: &[_], shape: &[i64]| evaluate::cast(&x[0], dtype, shape);
        if let Some(folded) = self.fold_elementwise(&[x], &result, compute)? {
            return Ok(folded);
        }
        if let Some(operands) = self.divided_integers(x) {
            return self.cast_quotient(operands, dtype);
        }
        if let Some([source]) = self.operands_of(x, Op::Cast)
            && holds(from, self.dtype(source))
        {
            return self.cast(source, dtype);
        }
        match (from, dtype) {
            (DType::U64, _) if !dtype.is_float() && !dtype.is_complex() => {
                return self.formula([x], |[x]| x.bitcast(DType::I64).cast(dtype));
            }
            (_, DType::U64) if !from.is_float() => {
                return self.formula([x], |[x]| x.cast(DType::I64).bitcast(dtype));
            }
            (DType::U64, _) => return Err(no_kernel(from)),
            (_, DType::U64 | DType::C128) => return Err(no_kernel(dtype)),
            _ => {}
        }
        if let Some(elements) = self.elements(x).filter(|_| dtype.is_index()) {
            result.known = known_elements(dtype, elements);
        }
        self.push(Op::Cast, &[x], result)
    }

    /// A wider type takes up the last axis, and a narrower one adds an axis.
    pub fn bitcast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let (from, mut shape) = (self.dtype(x), self.shape(x));
        if from == dtype {
            return Ok(x);
        }
        let invalid =
            || error!(InvalidModel, "cannot read the bits of {} as {dtype}", self.fact(x));
        let (old, new) = from.size().zip(dtype.size()).ok_or_else(invalid)?;
        if old > new {
            shape.push(Dim::Fixed((old / new) as i64));
        } else if old < new {
            shape
                .pop()
                .filter(|dim| dim.may_equal(Dim::Fixed((new / old) as i64)))
                .ok_or_else(invalid)?;
        }
        self.push_or_fold(Op::Bitcast, &[x], Fact::new(dtype, shape), move |x, shape| {
            Tensor::from_bytes(dtype, shape, x[0].bytes()?)
        })
    }

    /// Runs `compute` on the operands in a type that its kernels support, and casts the result back
    /// unless it is of another kind, as that of a comparison is.
    pub fn widened<const N: usize>(
        &mut self,
        mut operands: [Value; N],
        supported: &[DType],
        compute: impl FnOnce(&mut Self, [Value; N]) -> Result<Value>,
    ) -> Result<Value> {
        let dtype = self.common_dtype(&operands)?;
        let wide = kernel_type(dtype, supported)?;
        for operand in &mut operands {
            *operand = self.cast(*operand, wide)?;
        }
        let result = compute(self, operands)?;
        if self.dtype(result) == wide { self.cast(result, dtype) } else { Ok(result) }
    }

    /// The type of operands that must all have the same one.
    pub fn common_dtype(&self, operands: &[Value]) -> Result<DType> {
        let mut dtypes = operands.iter().map(|&operand| self.dtype(operand));
        let first =
            dtypes.next().ok_or_else(|| error!(InvalidModel, "takes at least 1 operand"))?;
        match dtypes.find(|&other| other != first) {
            Some(other) => Err(error!(InvalidModel, "operands have types {first} and {other}")),
            None => Ok(first),
        }
    }
}

/// What to record of an index tensor with these elements, which wrap to its type.
pub fn known_elements(dtype: DType, elements: Vec<Dim>) -> Known {
    if !elements.is_empty() && elements.iter().all(|dim| matches!(dim, Dim::Unknown)) {
        return Known::Nothing;
    }
    let wrap = |dim| match dim {
        Dim::Fixed(x) if dtype == DType::I32 => Dim::Fixed((x as i32).into()),
        _ => dim,
    };
    Known::Dims(elements.into_iter().map(wrap).collect())
}
