//! Dense layers that the source computes in integers, as Keras does after `quantize("int8")`.

use crate::ir::build::{Casts, Products};
use crate::ir::operators::{Cast, FullyConnected, Reshape, Transpose, Unary};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, DType, Fact, Pending, Value};
use crate::passes::patterns::{Patterns, intersect};
use crate::support::diagnostic::Result;

/// How many reshapes, transposes and casts may lie on either side of the layer.
const MAX_DISTANCE: u32 = 6;

/// More products of int8 than this could overflow int32.
const MAX_DEPTH: i64 = 1 << 17;

/// ```text
/// float(DENSE(int32(x), int32(w)))  =>  DENSE(float(x), float(w))
/// ```
/// For int8 `x` and `w`. No kernel multiplies matrices of plain integers.
pub fn as_float(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*site.op == Cast { to: DType::F32 } && b.dtype(site.inputs[0]) == DType::I32);
    Ok(through_moves(b, site.inputs[0], MAX_DISTANCE, layer)?.map(|y| vec![y]))
}

type Found = Result<Option<Value>>;

/// What `inner` makes of the value that was reshaped or transposed into `x`, moved in the same way.
fn through_moves(
    b: &mut Builder,
    x: Value,
    distance: u32,
    inner: fn(&mut Builder, Value) -> Found,
) -> Found {
    let node = b.producer(x).filter(|node| node.op == Reshape || node.op.is::<Transpose>());
    let Some(node) = node.filter(|_| distance > 0) else { return inner(b, x) };
    let (op, mut inputs) = (node.op.clone(), node.inputs.clone());
    inputs[0] = need!(through_moves(b, inputs[0], distance - 1, inner)?);
    b.push_as(op, &inputs, Fact::new(DType::F32, b.shape(x))).map(Some)
}

fn layer(b: &mut Builder, y: Value) -> Found {
    let [x, weights, _] = need!(b.operands_of(y, FullyConnected::PLAIN));
    let tensor = need!(b.tensor(weights)).clone();
    let is_byte = |x: &i64| i8::try_from(*x).is_ok();
    // Small weights are folded at once, so their source is not known.
    let are_bytes =
        tensor.has_byte_source() || tensor.is_in_memory() && tensor.ints()?.iter().all(is_byte);
    require!(are_bytes && tensor.shape()[1] < MAX_DEPTH);
    let x = need!(through_moves(b, x, MAX_DISTANCE, widened)?);
    let weights = b.cast(weights, DType::F32)?;
    b.fully_connected(x, weights, None).map(Some)
}

fn widened(b: &mut Builder, x: Value) -> Found {
    let [bytes] = need!(b.operands_of(x, Cast { to: DType::I32 }));
    require!(b.dtype(bytes) == DType::I8);
    through_moves(b, bytes, MAX_DISTANCE, |b, bytes| {
        match b.operands_of(bytes, Cast { to: DType::I8 }) {
            Some([real]) if b.dtype(real) == DType::F32 && is_whole_byte(b, real).is_some() => {
                Ok(Some(real))
            }
            _ => b.cast(bytes, DType::F32).map(Some),
        }
    })
}

/// Whether `x` was rounded and then clipped to values that int8 holds.
fn is_whole_byte(b: &Builder, x: Value) -> Option<()> {
    let (x, outer) = b.clipped(x)?;
    let (x, inner) = b.clipped(x).unwrap_or((x, outer));
    let [low, high] = intersect(outer, inner);
    let is_byte = |bound: f64| bound.fract() == 0.0 && (-128.0..=127.0).contains(&bound);
    b.argument_of(x, Unary::Round)
        .filter(|_| is_byte(low) && is_byte(high) && low <= high)
        .map(|_| ())
}
