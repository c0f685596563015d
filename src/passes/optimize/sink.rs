//! Moves reshapes and transposes behind the operators that read them. There they meet their
//! inverses, and no longer stand between a layer and its activation.

use std::slice;

use crate::ir::build::{Pads, Reductions, Reshapes, Transposes};
use crate::ir::operators::{
    Concat, FakeQuant, Pad, Quantize, Reduce, Reshape, SymmetricFakeQuant, Transpose, inverse_order,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{AxisMap, Builder, DType, Dim, Fact, Op, Pending, Value};
use crate::passes::patterns::Patterns;
use crate::passes::readers::{Readers, is_plain};
use crate::support::diagnostic::Result;

/// An operator is not moved to a higher rank than that of images, where it tends to be slower.
const MAX_SOURCE_RANK: usize = 4;

/// A reshape or a transpose.
struct Move {
    op: Op,
    source: Value,
    /// The new shape, or the permutation.
    argument: Value,
    result: Value,
}

/// Whether the operator can move. A trained range stays on the tensor that it was given for.
fn is_elementwise(b: &Builder, op: &Op, inputs: &[Value], result: &Fact) -> bool {
    let marks_range = op.is::<Quantize>() || op.is::<FakeQuant>() || op.is::<SymmetricFakeQuant>();
    let maps = || op.axis_maps(b.facts(inputs), slice::from_ref(result));
    !marks_range && maps().first().is_some_and(AxisMap::is_elementwise)
}

/// ```text
/// f(MOVE(x))           =>  MOVE(f(x))
/// f(MOVE(x), MOVE(y))  =>  MOVE(f(x, y))
/// ```
/// The other operand may also be a constant, or a function of `MOVE(x)` as in swish.
pub fn elementwise(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let is_move = |&input: &Value| {
        b.producer(input).is_some_and(|node| node.op == Reshape || node.op == Transpose)
    };
    require!(!site.inputs.contains(&Value::ABSENT) && site.inputs.iter().any(is_move));
    require!(is_elementwise(b, site.op, site.inputs, site.result()));
    require!(site.result().dtype == DType::F32 && b.dtype(site.inputs[0]) == DType::F32);
    let moved = need!(site.inputs.iter().find_map(|&input| dying_move(b, site, input)));
    let mut inputs = Vec::new();
    for &input in site.inputs {
        inputs.push(need!(before(b, input, &moved)?));
    }
    let result = b.emit(site.op.clone(), &inputs, b.fact(moved.source).without_value())?;
    one(b.emit(moved.op, &[result, moved.argument], site.result().clone()))
}

/// The move that computes `value`, if it has the site's shape and only the site needs it.
fn dying_move(b: &Builder, site: &Pending, value: Value) -> Option<Move> {
    let node = b.producer(value).filter(|node| node.op == Reshape || node.op == Transpose)?;
    let reads = |&&input: &&Value| input == value || function_of(b, input, value).is_some();
    let source = b.fact(node.inputs[0]);
    let fits = b.readers(value) <= site.inputs.iter().filter(reads).count() as i64
        && b.fact(value).dims() == site.result().dims()
        && (node.op == Transpose || source.rank()? <= MAX_SOURCE_RANK);
    let (source, argument) = (node.inputs[0], node.inputs[1]);
    fits.then(|| Move { op: node.op.clone(), source, argument, result: value })
}

fn function_of(b: &Builder, value: Value, x: Value) -> Option<Op> {
    let node = b.exclusive(value).filter(|node| is_plain(node) && node.inputs == [x])?;
    is_elementwise(b, &node.op, &node.inputs, b.fact(value)).then(|| node.op.clone())
}

/// What `operand` would be before the move, if that takes no further operator.
fn before(b: &mut Builder, operand: Value, moved: &Move) -> Result<Option<Value>> {
    let source = b.fact(moved.source).without_value();
    if operand == moved.result {
        return Ok(Some(moved.source));
    }
    if let Some(op) = function_of(b, operand, moved.result) {
        return b.push(op, &[moved.source]).map(Some);
    }
    let (shape, is_constant) = (b.shape(operand), b.tensor(operand).is_some());
    if shape.is_empty() {
        return Ok(Some(operand));
    }
    let (after, reshaped) = (b.shape(moved.result), b.operands_of(operand, Reshape));
    if moved.op == Reshape {
        let kept = |axes: usize| source.dims().ends_with(&after[after.len() - axes..]);
        let twin = |&other: &Value| shape == after && b.fact(other).dims() == source.dims();
        let twin = reshaped.map(|[other, _]| other).filter(twin);
        return Ok(twin.or((is_constant && kept(shape.len())).then_some(operand)));
    }
    let order = need!(b.axes(moved.argument));
    let full = [vec![Dim::Fixed(1); order.len() - shape.len()], shape].concat();
    let inverse = inverse_order(&order);
    let stays = inverse.iter().filter(|&&axis| !full[axis].is(1)).is_sorted();
    let cancels = b.transposed(operand).is_some_and(|(_, other)| other == order);
    require!(is_constant || cancels || stays && reshaped.is_some());
    let operand = b.reshape_to(operand, &full)?;
    b.transpose(operand, &inverse).map(Some)
}

/// ```text
/// PAD(TRANSPOSE(x)), MEAN(TRANSPOSE(x)), CONCAT(TRANSPOSE(x), TRANSPOSE(y))
///     =>  the same on other axes, then TRANSPOSE
/// ```
pub fn along_axes(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(*site.op == Pad || site.op.is::<Reduce>() || site.op.is::<Concat>());
    require!(site.result().dtype == DType::F32);
    let (x, mut order) = need!(b.transposed(site.inputs[0]));
    require!(site.op.is::<Concat>() || b.readers(site.inputs[0]) <= 1);
    let y = match (site.op.get(), site.op.get()) {
        (Some(&Reduce { kind, keep_dims }), _) => {
            let axes: Vec<usize> =
                need!(b.axes(site.inputs[1])).iter().map(|&a| order[a]).collect();
            if !keep_dims {
                order.retain(|axis| !axes.contains(axis));
                order.iter_mut().for_each(|a| *a -= axes.iter().filter(|&gone| gone < a).count());
            }
            b.reduce(kind, x, &axes, keep_dims)?
        }
        (_, Some(&Concat { axis })) => {
            let source = |&part: &Value| b.transposed(part).filter(|(_, other)| *other == order);
            let parts = site.inputs.iter().map(|part| source(part).map(|(x, _)| x));
            let parts: Vec<Value> = need!(parts.collect());
            require!(site.inputs.iter().any(|&part| b.readers(part) <= 1));
            let shape: Vec<_> =
                inverse_order(&order).iter().map(|&a| site.result().dims()[a]).collect();
            b.push_as(Concat { axis: order[axis] }, &parts, Fact::new(DType::F32, shape))?
        }
        _ => {
            let paddings = need!(b.ints(site.inputs[1]));
            let pairs: Vec<_> =
                inverse_order(&order).iter().map(|&a| paddings.as_chunks().0[a]).collect();
            b.pad(x, &pairs, site.inputs.get(2).copied())?
        }
    };
    one(b.transpose(y, &order))
}
