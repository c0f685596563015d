//! Average pools that are spelled out as sums over a window.

use crate::ir::build::{Pads, Reshapes};
use crate::ir::operators::{Binary, Pad, Padding, Pool, Pooling, Reshape, Transpose, Window};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Pending, Tensor, Value, element_count, fixed_dims};
use crate::passes::patterns::float_binary;
use crate::support::diagnostic::Result;

/// ```text
/// AVERAGE_POOL(x) * n / n            =>  AVERAGE_POOL(x)
/// AVERAGE_POOL(PAD(x)) * n / counts  =>  AVERAGE_POOL(x), SAME
/// ```
/// The window has `n` elements, of which `counts` lie inside `x`. Two reshapes or transposes may come before
/// the division.
pub fn average(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (Binary::Div, [sums, divisor]) = need!(float_binary(site)) else { return Ok(None) };
    let (mut scaled, mut moves) = (sums, Vec::new());
    while let Some(node) = b
        .producer(scaled)
        .filter(|node| moves.len() < 2 && (node.op == Reshape || node.op == Transpose))
    {
        moves.push((node.op.clone(), node.inputs[1], b.fact(scaled).without_value()));
        scaled = node.inputs[0];
    }
    let [mut pooled, factor] = need!(b.operands_of(scaled, Binary::Mul.plain()));
    let (&pool, &[padded]) = need!(b.made_by::<Pool>(pooled)) else { return Ok(None) };
    let count = (pool.size[0] * pool.size[1]) as f64;
    require!(
        pool.kind == Pooling::Average
            && pool.window.padding == Padding::Valid
            && b.is_number(factor, count)
    );
    if !b.is_number(divisor, count) {
        let [image, paddings] = need!(b.operands_of(padded, Pad));
        let paddings = need!(b.ints(paddings));
        let [[0, 0], rows, columns, [0, 0]] = *paddings.as_chunks().0 else { return Ok(None) };
        require!(b.has_same_padding(image, pool.size, pool.window.strides, [rows, columns]));
        let (sizes, steps) =
            (need!(fixed_dims(&b.shape(image)[1..3])), need!(fixed_dims(&b.shape(pooled)[1..3])));
        let inside = |axis: usize, step: i64| {
            let start = step * pool.window.strides[axis] - [rows, columns][axis][0];
            ((start + pool.size[axis]).min(sizes[axis]) - start.max(0)) as f64
        };
        let counts =
            (0..steps[0] * steps[1]).map(|at| inside(0, at / steps[1]) * inside(1, at % steps[1]));
        let given =
            need!(b.tensor(divisor).filter(|given| given.len() <= steps[0] * steps[1])).clone();
        let mut counts =
            b.constant(Tensor::from_floats(DType::F32, &[1, steps[0], steps[1], 1], counts)?);
        for (op, argument, fact) in moves.iter().rev() {
            counts = match (*op == Reshape, fact.rank()) {
                (false, _) => b.push(op.clone(), &[counts, *argument])?,
                (true, Some(3)) if element_count(&fact.dims()[1..2]).is(steps[0] * steps[1]) => {
                    b.squeeze(counts, &[1])?
                }
                _ => return Ok(None),
            };
        }
        let counts = need!(b.tensor(counts));
        let given = need!(given.broadcast(counts.shape()).ok()).floats()?;
        require!(
            given.iter().zip(counts.floats()?).all(|(given, count)| (given - count).abs() < 1e-3)
        );
        pooled = b.push(
            Pool { window: Window { padding: Padding::Same, ..pool.window }, ..pool },
            &[image],
        )?;
    }
    one(moves
        .into_iter()
        .rev()
        .try_fold(pooled, |x, (op, argument, fact)| b.push_as(op, &[x, argument], fact)))
}
