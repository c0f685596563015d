//! Reshapes and transposes that cancel, or that a neighbour can do for nothing.

use crate::ir::build::{Arithmetic, Reshapes, Transposes};
use crate::ir::operators::{BatchMatMul, Binary, FullyConnected, Reduce, Reshape, Transpose};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Node, Op, Pending, Value, element_count, fixed_dims};
use crate::passes::patterns::Patterns;
use crate::passes::readers::Readers;
use crate::support::diagnostic::Result;

/// How many reshapes and transposes may lie between a factor and its product.
const MAX_MOVES: u32 = 4;

/// ```text
/// RESHAPE(RESHAPE(x))        =>  RESHAPE(x)
/// RESHAPE(x), to its shape   =>  x
/// ```
pub fn reshapes(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Reshape), &[x, shape]) = (site.op.get(), site.inputs) else { return Ok(None) };
    if b.fact(x).shape.is_some() && same_shape(b.fact(x).dims(), site.result().dims()) {
        return Ok(Some(vec![x]));
    }
    let [source, _] = need!(b.operands_of(x, Reshape));
    one(b.emit(Reshape, &[source, shape], site.result().clone()))
}

/// Whether two shapes that have as many elements are equal. One dynamic dimension follows from the others.
fn same_shape(a: &[Dim], b: &[Dim]) -> bool {
    let pairs = || a.iter().zip(b);
    let dynamic = pairs().filter(|(a, b)| a.fixed().is_none() && b.fixed().is_none()).count();
    let equal = pairs().filter(|(a, b)| a == b && a.fixed().is_some_and(|size| size > 0)).count();
    a == b || a.len() == b.len() && dynamic == 1 && equal + 1 == a.len()
}

/// ```text
/// FULLY_CONNECTED(RESHAPE(x, [-1, depth]))  =>  FULLY_CONNECTED(x), without keep_dims
/// ```
pub fn flattened_input(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let &FullyConnected { activation, .. } = need!(site.op.get());
    let mut inputs = site.inputs.to_vec();
    let [x, _] = need!(b.operands_of(inputs[0], Reshape));
    let (shape, depth) = (b.shape(x), b.shape(inputs[1])[1]);
    // The CPU kernel would also flatten several axes into a row. The GPU's gives wrong numbers then.
    let whole_rows = shape.last() == Some(&depth);
    require!(site.result().rank() == Some(2) && depth.fixed().is_some());
    require!(whole_rows);
    inputs[0] = x;
    let op = FullyConnected { activation, keep_dims: false };
    one(b.emit(op, &inputs, site.result().clone()))
}

/// ```text
/// RESHAPE(FULLY_CONNECTED(x)), RESHAPE(MEAN(x))  =>  the same, with keep_dims flipped
/// ```
/// Likewise for the other reductions. After [`flattened_input`], this undoes a tensordot.
pub fn kept_dims(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*site.op == Reshape);
    let node = need!(b.exclusive(site.inputs[0]));
    let (op, shape) = match (node.op.get(), node.op.get()) {
        (Some(&FullyConnected { activation, keep_dims: false }), _) => {
            let (mut shape, weights) = (b.shape(node.inputs[0]), b.shape(node.inputs[1]));
            require!(shape.pop() == Some(weights[1]));
            shape.push(weights[0]);
            (Op::from(FullyConnected { activation, keep_dims: true }), shape)
        }
        (_, Some(&Reduce { kind, keep_dims })) => {
            let axes = need!(b.ints(node.inputs[1]));
            let size = |(axis, dim)| match axes.contains(&axis) {
                true => (!keep_dims).then_some(Dim::Fixed(1)),
                false => Some(dim),
            };
            let shape = (0..).zip(b.shape(node.inputs[0])).filter_map(size).collect();
            (Reduce { kind, keep_dims: !keep_dims }.into(), shape)
        }
        _ => return Ok(None),
    };
    require!(same_shape(&shape, site.result().dims()));
    let inputs = node.inputs.clone();
    one(b.push_as(op, &inputs, site.result().clone()))
}

/// ```text
/// TRANSPOSE(TRANSPOSE(x))          =>  TRANSPOSE(x), or x
/// BATCH_MATMUL(a, b), transposed   =>  BATCH_MATMUL(b, a), with both flags flipped
/// ```
pub fn transposes(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(Transpose), &[x, order]) = (site.op.get(), site.inputs) else { return Ok(None) };
    let order = need!(b.axes(order));
    if b.transposed(x).is_some() {
        return one(b.transpose(x, &order));
    }
    let node = need!(b.exclusive(x).filter(|_| swaps_last_axes(&order)));
    let &BatchMatMul { adj_x, adj_y } = need!(node.op.get());
    let inputs = [node.inputs[1], node.inputs[0]];
    one(b.emit(BatchMatMul { adj_x: !adj_y, adj_y: !adj_x }, &inputs, site.result().clone()))
}

/// ```text
/// BATCH_MATMUL(a, b transposed)  =>  BATCH_MATMUL(a, b), with b's flag flipped
/// ```
/// Likewise for `a`.
pub fn transposed_operand(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let &BatchMatMul { adj_x, adj_y } = need!(site.op.get());
    let (mut inputs, mut flags) = (site.inputs.to_vec(), [adj_x, adj_y]);
    for (input, flag) in inputs.iter_mut().zip(&mut flags) {
        if let Some(x) = before_swap(b, *input)? {
            (*input, *flag) = (x, !*flag);
        }
    }
    require!(inputs != site.inputs);
    let op = BatchMatMul { adj_x: flags[0], adj_y: flags[1] };
    one(b.emit(op, &inputs, site.result().clone()))
}

/// The tensor of which `x` has the last two axes swapped. Its other axes may have been reshaped since.
fn before_swap(b: &mut Builder, x: Value) -> Result<Option<Value>> {
    let swapped = b.operands_of(x, Reshape).map_or(x, |[swapped, _]| swapped);
    let (source, order) = need!(b.transposed(swapped).filter(|(_, order)| swaps_last_axes(order)));
    let (mut shape, rank) = (b.shape(x), b.rank(x));
    if swapped == x {
        return Ok(Some(source));
    }
    require!(shape.ends_with(&b.shape(swapped)[order.len() - 2..]) && fixed_dims(&shape).is_some());
    shape.swap(rank - 2, rank - 1);
    b.reshape_to(source, &shape).map(Some)
}

/// ```text
/// BATCH_MATMUL(a, b * number)  =>  BATCH_MATMUL(a * number, b)
/// ```
/// Or the reverse, so that the number meets the smaller operand: one query, and not all cached keys.
pub fn scaled_operand(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(site.op.is::<BatchMatMul>());
    let count = |x: Value| element_count(&b.shape(x)).fixed();
    let is_larger = |&side: &usize| {
        let [own, other] = [side, 1 - side].map(|side| count(site.inputs[side]));
        other.is_some_and(|other| own.is_none_or(|own| own > 2 * other))
    };
    let (side, mut inputs) = (need!((0..2).find(is_larger)), site.inputs.to_vec());
    let (unscaled, factor) = need!(before_scaling(b, inputs[side], MAX_MOVES)?);
    inputs[side] = unscaled;
    inputs[1 - side] = b.with_scalar(Binary::Mul, inputs[1 - side], factor)?;
    one(b.emit(site.op.clone(), &inputs, site.result().clone()))
}

/// What `x` is a multiple of, and the factor. One far from 1 could take the other operand out of its range.
fn before_scaling(b: &mut Builder, x: Value, moves: u32) -> Result<Option<(Value, f64)>> {
    let Node { op, inputs, .. } =
        need!(b.exclusive(x).filter(|_| b.dtype(x) == DType::F32)).clone();
    if op == Binary::Mul.plain() {
        let scaled = b.with_number([inputs[0], inputs[1]]);
        return Ok(scaled.filter(|&(own, factor)| {
            b.shape(own) == b.shape(x) && (0.01..=1.0).contains(&factor)
        }));
    }
    require!(moves > 0 && (op == Reshape || op == Transpose));
    let (source, factor) = need!(before_scaling(b, inputs[0], moves - 1)?);
    Ok(Some((b.emit(op, &[source, inputs[1]], b.fact(x).without_value())?, factor)))
}

fn swaps_last_axes(order: &[usize]) -> bool {
    let Some(batch) = order.len().checked_sub(2) else { return false };
    order.iter().copied().eq((0..batch).chain([batch + 1, batch]))
}
