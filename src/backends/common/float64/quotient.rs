//! Python's `/` on int32 tensors, as in `tf.cast(height / 2, tf.int32)`. TensorFlow divides in
//! float64. A cast, floor or ceiling of the quotient takes only one operator on
//! the integers, and if nothing else uses the division, it is pruned.

use crate::ir::DType::{F32, F64, I32};
use crate::ir::build::{Casts, Formulas};
use crate::ir::operators::{Binary, Cast, Unary};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

pub fn of_integers(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &[quotient] = node.inputs else { return Ok(None) };
    require!(b.dtype(quotient) == F64);
    let [x, y] = need!(b.operands_of(quotient, Binary::Div.plain()));
    let operands = [need!(as_int32(b, x)), need!(as_int32(b, y))];
    if let Some(&Cast { to }) = node.op.get() {
        let within = if to.is_integer() { I32 } else { F32 };
        return one(b.formula(operands, |[x, y]| (x.cast(within) / y.cast(within)).cast(to)));
    }
    match need!(node.op.get()) {
        Unary::Floor => one(b.formula(operands, |[x, y]| x.floor_div(y).cast(F64))),
        Unary::Ceil => one(b.formula(operands, |[x, y]| (-(-x).floor_div(y)).cast(F64))),
        _ => Ok(None),
    }
}

fn as_int32(b: &mut Builder, x: Value) -> Option<Value> {
    if let Some([source]) = b.operands_of(x, Cast { to: F64 }) {
        return (b.dtype(source) == I32).then_some(source);
    }
    let whole = b.floats(x)?.into_iter().all(|x| f64::from(x as i32) == x);
    whole.then(|| b.cast(x, I32).ok())?
}
