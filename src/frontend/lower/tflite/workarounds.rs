//! Forms that a converter wrote for one runtime, as what they mean. The new target adds its own.

use crate::ir::build::{Casts, Fills, Lists, Reshapes, Slices};
use crate::ir::operators::{Binary, Concat, Dequantize, DynamicUpdateSlice, Pack, Reshape, Slice};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, DType, Op, Value};
use crate::support::diagnostic::Result;

/// What stands for the node's result, if it ends such a form.
pub fn without_workaround(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Option<Value>> {
    Ok(match *inputs {
        _ if inputs.contains(&Value::ABSENT) => None,
        [x] if *op == Dequantize => Some(b.cast(x, DType::F32)?),
        [x, y] if x == y && *op == Binary::Maximum.plain() => Some(x),
        [x, y] if x == y && *op == Binary::Sub.plain() && b.dtype(x).is_index() => {
            Some(b.zeros(b.dtype(x), &b.shape(x))?)
        }
        [whole, part, corner] if *op == DynamicUpdateSlice => {
            update_at_own_rank(b, whole, part, corner)?
        }
        [head, row, tail] if *op == (Concat { axis: 0 }) => written_row(b, head, row, tail)?,
        _ => None,
    })
}

/// The update without the leading axes of size 1 that it got for the GPU, if it has such.
fn update_at_own_rank(
    b: &mut Builder,
    whole: Value,
    part: Value,
    corner: Value,
) -> Result<Option<Value>> {
    let [front, rest] = need!(b.operands_of(corner, Concat { axis: 0 }));
    let added = Vec::from_iter(0..need!(b.ints(front)).len());
    let has_ones =
        |x| b.shape(x).get(..added.len()).is_some_and(|front| front.iter().all(|dim| dim.is(1)));
    require!(has_ones(whole) && has_ones(part));
    let (list, rows) = (b.squeeze(whole, &added)?, b.squeeze(part, &added)?);
    let written = b.dynamic_update_slice(list, rows, rest)?;
    b.reshape_like(written, whole).map(Some)
}

/// TensorFlow's converter writes row `i` of a list by joining `list[:i]`, the row and `list[i + 1:]`.
fn written_row(b: &mut Builder, head: Value, row: Value, tail: Value) -> Result<Option<Value>> {
    let [list, origin, lengths] = need!(b.operands_of(head, Slice));
    let [same, start, rest] = need!(b.operands_of(tail, Slice));
    require!(list == same && b.uniform(origin) == Some(0.0) && b.uniform(rest) == Some(-1.0));
    let (index, next) = (need!(leader(b, lengths, -1)), need!(leader(b, start, 0)));
    let [from, step] = need!(b.operands_of(next, Binary::Add.plain()));
    let (of_row, of_list) = (b.shape(row), b.shape(list));
    let is_row = of_row.len() == of_list.len()
        && of_row[0].is(1)
        && of_row.iter().zip(&of_list).skip(1).all(|(a, b)| a.may_equal(*b));
    require!(from == index && b.uniform(step) == Some(1.0) && is_row && !of_list[0].is(1));
    b.write_rows(list, row, index).map(Some)
}

/// The scalar that an int32 vector starts with, if all its other elements are `other`.
fn leader(b: &Builder, vector: Value, other: i64) -> Option<Value> {
    b.elements(vector)?.iter().skip(1).all(|element| element.is(other)).then_some(())?;
    let mut node = b.producer(vector)?;
    if node.op.is::<Concat>() {
        node = b.producer(node.inputs[0])?;
    }
    let first = *node.inputs.first().filter(|_| node.op == Reshape || node.op.is::<Pack>())?;
    (b.rank(first) == 0).then_some(first)
}
