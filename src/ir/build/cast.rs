//! Changes of type.

use easy_ext::ext;

use super::real::{Reals, one_dtype};
use crate::ir::build::ComplexNumbers;
use crate::ir::operators::no_kernel;
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::Result;

#[ext(Casts)]
pub impl Builder {
    fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        let (from, part) =
            (self.dtype(x), if dtype == DType::C64 { DType::F32 } else { DType::F64 });
        match from.is_complex() && dtype.is_complex() && from != dtype {
            true => self.on_parts(x, |b, x| b.real_cast(x, part)),
            false => self.real_cast(x, dtype),
        }
    }

    /// A wider type takes up the last axis, and a narrower one adds an axis.
    fn bitcast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.reinterpret(x, dtype)
    }

    /// The type of operands that must all have the same one.
    fn common_dtype(&self, operands: &[Value]) -> Result<DType> {
        one_dtype(self, operands)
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
}

/// The first of these types that holds every value of `dtype`.
pub fn wide_enough(dtype: DType, supported: &[DType]) -> Result<DType> {
    if supported.contains(&dtype) {
        return Ok(dtype);
    }
    supported.iter().copied().find(|&wide| wide.holds(dtype)).ok_or_else(|| no_kernel(dtype))
}
