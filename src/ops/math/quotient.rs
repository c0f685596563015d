//! Python's `/` on int32 tensors, as in `tf.cast(height / 2, tf.int32)`. TensorFlow divides in
//! float64, for which LiteRT has no kernel, so the division stays a refused node. A cast, floor or
//! ceiling of it is computed from the integers, and if nothing else uses it, it is pruned.

use super::cast::no_kernel;
use crate::diagnostic::Result;
use crate::ir::DType::{F32, F64, I32};
use crate::ir::op::Unary;
use crate::ir::{Builder, DType, Fact, Op, Value};

impl Builder {
    /// The division of two float64 operands, which is refused at once unless both hold int32.
    pub(super) fn divide_integers(&mut self, operands: [Value; 2], result: Fact) -> Result<Value> {
        let [Some(x), Some(y)] = operands.map(|operand| self.as_int32(operand)) else {
            return Err(no_kernel(F64));
        };
        let reason = Some(no_kernel(F64).within(self.origin.op()).at(&self.origin));
        self.push(Op::Refused { reason, effect: false }, &[x, y], result)
    }

    fn as_int32(&mut self, x: Value) -> Option<Value> {
        if let Some([source]) = self.operands_of(x, Op::Cast) {
            return (self.dtype(source) == I32).then_some(source);
        }
        let whole = self.floats(x)?.into_iter().all(|x| f64::from(x as i32) == x);
        whole.then(|| self.cast(x, I32).ok())?
    }

    /// The dividend and divisor, if `x` is such a quotient. Other refused nodes have no type.
    pub(super) fn divided_integers(&self, x: Value) -> Option<[Value; 2]> {
        let refused = self.producer(x).filter(|node| matches!(node.op, Op::Refused { .. }))?;
        refused.inputs.as_slice().try_into().ok().filter(|_| self.dtype(x) == F64)
    }

    pub(super) fn cast_quotient(&mut self, operands: [Value; 2], dtype: DType) -> Result<Value> {
        let within = if dtype.is_integer() { I32 } else { F32 };
        self.formula(operands, |[x, y]| (x.cast(within) / y.cast(within)).cast(dtype))
    }

    pub(super) fn round_quotient(&mut self, kind: Unary, operands: [Value; 2]) -> Result<Value> {
        match kind {
            Unary::Floor => self.formula(operands, |[x, y]| x.floor_div(y).cast(F64)),
            Unary::Ceil => self.formula(operands, |[x, y]| (-(-x).floor_div(y)).cast(F64)),
            _ => Err(no_kernel(F64)),
        }
    }
}
