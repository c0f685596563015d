//! What all elementwise operators share: broadcasting, and loops over float32 elements.

use rten_simd::SimdUnaryOp;

use crate::ir::DType::{F32, U64};
use crate::ir::operators::Activation;
use crate::ir::{Dim, Dims, Fact, Run, Shape, Tensor, element_count, fixed_dims};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::limits::MAX_RANK;

/// The shape that all of these broadcast to.
pub fn broadcast_shape<'a>(shapes: impl IntoIterator<Item = &'a [Dim]>) -> Result<Shape> {
    shapes.into_iter().try_fold(Shape::new(), |shape, other| broadcast_pair(&shape, other))
}

fn broadcast_pair(a: &[Dim], b: &[Dim]) -> Result<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (dim, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        *dim = match (*dim, other) {
            (Dim::Fixed(1), dim) | (dim, Dim::Fixed(1)) => dim,
            (x, y) if !x.may_equal(y) => {
                bail!(InvalidModel, "shapes {} and {} do not broadcast", Dims(a), Dims(b))
            }
            (Dim::Fixed(size), _) | (_, Dim::Fixed(size)) => Dim::Fixed(size),
            // Either of two dynamic dimensions may be 1.
            (x, y) => x.join(y),
        };
    }
    Ok(shape)
}

/// For each element of a tensor of shape `to`, the position that it has in one of shape `from`
/// that broadcasts to it.
pub fn positions(from: &[i64], to: &[i64]) -> impl Iterator<Item = usize> + use<> {
    let mut axes = Vec::new();
    let (mut from_step, mut to_step) = (1, 1);
    for (&from, &to) in from.iter().rev().zip(to.iter().rev()) {
        if from > 1 {
            axes.push((to_step, from, from_step));
        }
        (from_step, to_step) = (from_step * from, to_step * to);
    }
    (0..to.iter().product::<i64>()).map(move |at| {
        axes.iter().map(|(outer, size, step)| at / outer % size * step).sum::<i64>() as usize
    })
}

/// What is known of each element of a tensor that is like a shape, once it is broadcast to `shape`.
pub fn spread_elements(x: &Fact, shape: &[Dim]) -> Option<Vec<Dim>> {
    let small = x.dtype.is_index() && element_count(shape).fixed()? <= MAX_RANK as i64;
    let (elements, sizes) = (small.then(|| x.elements())??, fixed_dims(x.dims())?);
    Some(positions(&sizes, &fixed_dims(shape)?).map(|at| elements[at]).collect())
}

/// The elements of an integer or bool tensor, with room for any sum or product of two.
pub(super) fn integers(tensor: &Tensor) -> Result<Vec<i128>> {
    let unsigned = tensor.dtype() == U64;
    let widen = |x: i64| if unsigned { i128::from(x as u64) } else { i128::from(x) };
    Ok(tensor.ints()?.into_iter().map(widen).collect())
}

/// The product of some sizes.
pub(super) fn volume(sizes: &[i64]) -> usize {
    sizes.iter().product::<i64>() as usize
}

/// The one result of an operator that keeps the type and shape of a real operand.
pub(super) fn same_reals(x: &Fact) -> Result<Vec<Fact>> {
    ensure!(x.dtype.is_float(), InvalidModel, "takes real numbers, not {}", x.dtype);
    Ok(vec![x.without_value()])
}

/// Applies `f` in float64, and rounds to the result's type.
pub(super) fn map_reals(
    x: &Tensor,
    run: &Run,
    f: impl Fn(f64) -> f64 + Sync,
) -> Result<Vec<Tensor>> {
    if x.dtype() != F32 {
        return run.floats(x.floats()?.into_iter().map(f));
    }
    let x = x.f32s()?;
    run.produce(1, |start, piece| {
        piece.iter_mut().zip(&x[start..]).for_each(|(y, &x)| *y = f(x.into()) as f32);
    })
}

/// Like [`map_reals`], with vector instructions where those are allowed.
pub(super) fn map_vectorized(
    x: &Tensor,
    run: &Run,
    fast: impl SimdUnaryOp<f32> + Sync,
    f: impl Fn(f64) -> f64 + Sync,
) -> Result<Vec<Tensor>> {
    if x.dtype() != F32 || !run.machine.is_fast() {
        return map_reals(x, run, f);
    }
    let x = x.f32s()?;
    run.produce(1, |start, piece| {
        piece.copy_from_slice(&x[start..][..piece.len()]);
        fast.map_mut(piece);
    })
}

/// Applies `f` to the broadcast elements of two float32 tensors, and then `activation`.
pub(super) fn zip_f32(
    operands: [&Tensor; 2],
    run: &Run,
    activation: Activation,
    f: impl Fn(f32, f32) -> f32 + Sync,
) -> Result<Vec<Tensor>> {
    let axes = merged_axes(&run.shape()?, operands.map(Tensor::shape));
    let (x, y) = (operands[0].f32s()?, operands[1].f32s()?);
    let (&(width, inner), outer) = axes.split_first().unwrap_or((&(1, [0; 2]), &[]));
    run.produce(1, |mut start, mut piece| {
        while !piece.is_empty() {
            let (column, mut rest) = (start % width, start / width);
            let mut at = inner.map(|step| step * column);
            for (size, steps) in outer {
                at = [0, 1].map(|side| at[side] + rest % size * steps[side]);
                rest /= size;
            }
            let (row, later) = piece.split_at_mut(piece.len().min(width - column));
            let (x, y) = (&x[at[0]..], &y[at[1]..]);
            match inner {
                [0, _] => row.iter_mut().zip(y).for_each(|(z, &y)| *z = f(x[0], y)),
                [_, 0] => row.iter_mut().zip(x).for_each(|(z, &x)| *z = f(x, y[0])),
                _ => row.iter_mut().zip(x).zip(y).for_each(|((z, &x), &y)| *z = f(x, y)),
            }
            activation.apply(row);
            (start, piece) = (start + row.len(), later);
        }
    })
}

/// The fewest axes that cover `shape`, innermost first, each with its step in both operands.
fn merged_axes(shape: &[i64], operands: [&[i64]; 2]) -> Vec<(usize, [usize; 2])> {
    let (mut axes, mut dense) = (Vec::<(usize, [usize; 2])>::new(), [1; 2]);
    for (back, &size) in shape.iter().rev().enumerate().filter(|&(_, &size)| size != 1) {
        let moves = operands.map(|sizes| sizes.iter().rev().nth(back).is_some_and(|&own| own != 1));
        match axes.last_mut() {
            Some((run, steps)) if steps.map(|step| step != 0) == moves => *run *= size as usize,
            _ => axes
                .push((size as usize, [0, 1].map(|side| dense[side] * usize::from(moves[side])))),
        }
        dense = [0, 1].map(|side| dense[side] * if moves[side] { size as usize } else { 1 });
    }
    axes
}
