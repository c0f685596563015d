//! Changes of type.

use easy_ext::ext;

use crate::ir::build::{ComplexNumbers, Formulas};
use crate::ir::operators::{Bitcast, Cast, no_kernel};
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::{Result, ensure, error};

#[ext(Casts)]
pub impl Builder {
    fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let from = self.dtype(x);
        if from == dtype {
            return Ok(x);
        }
        let numeric = from.size().is_some() && dtype.size().is_some();
        ensure!(numeric, UnsupportedUse, "cannot cast {from} to {dtype}");

        if from.is_complex() {
            let part = if dtype == DType::C64 { DType::F32 } else { DType::F64 };
            return match dtype.is_complex() {
                true => self.on_parts(x, |b, x| b.cast(x, part)),
                false => self.formula([x], |[z]| z.real().cast(dtype)),
            };
        }
        match self.made_by::<Cast>(x) {
            Some((_, &[source])) if from.holds(self.dtype(source)) => self.cast(source, dtype),
            _ => self.push(Cast { to: dtype }, &[x]),
        }
    }

    /// A wider type takes up the last axis, and a narrower one adds an axis.
    fn bitcast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        match self.made_by::<Bitcast>(x) {
            _ if self.dtype(x) == dtype => Ok(x),
            Some((_, &[source]))
                if self.dtype(source) == dtype && self.rank(source) == self.rank(x) =>
            {
                Ok(source)
            }
            _ => self.push(Bitcast { to: dtype }, &[x]),
        }
    }

    /// Runs `compute` on real operands as float32, and casts a float32 result back.
    fn in_float32<const N: usize>(
        &mut self,
        mut operands: [Value; N],
        compute: impl FnOnce(&mut Self, [Value; N]) -> Result<Value>,
    ) -> Result<Value> {
        let dtype = self.common_dtype(&operands)?;
        let wide = wide_enough(dtype, &[DType::F32])?;
        for operand in &mut operands {
            *operand = self.cast(*operand, wide)?;
        }
        let result = compute(self, operands)?;
        if self.dtype(result) == wide { self.cast(result, dtype) } else { Ok(result) }
    }

    /// The type of operands that must all have the same one.
    fn common_dtype(&self, operands: &[Value]) -> Result<DType> {
        let mut dtypes = operands.iter().map(|&operand| self.dtype(operand));
        let first =
            dtypes.next().ok_or_else(|| error!(InvalidModel, "takes at least 1 operand"))?;
        match dtypes.find(|&other| other != first) {
            Some(other) => Err(error!(InvalidModel, "operands have types {first} and {other}")),
            None => Ok(first),
        }
    }
}

/// The first of these types that holds every value of `dtype`.
pub fn wide_enough(dtype: DType, supported: &[DType]) -> Result<DType> {
    if supported.contains(&dtype) {
        return Ok(dtype);
    }
    supported.iter().copied().find(|&wide| wide.holds(dtype)).ok_or_else(|| no_kernel(dtype))
}
