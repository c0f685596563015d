//! Products and convolutions of a tensor that only repeats another.

use super::axis_order::blocks;
use crate::ir::build::{
    Arithmetic, Fills, Joins, Pads, Products, Reshapes, Sizes, Slices, Transposes,
};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Node, Pending, Tensor, Value, fixed_dims};
use crate::passes::patterns::{Patterns, is_large};
use crate::passes::readers::Readers;
use crate::support::diagnostic::Result;

/// How many operators may lie between a repeat and its reader.
const MAX_DISTANCE: u32 = 8;

/// A smaller convolution gains nothing from a larger filter.
const LEAST_WORK: i64 = 1 << 20;

/// A larger factor would take too many weights.
const MAX_UPSAMPLING: i64 = 4;

/// The tensor of which `x` has each index of `axis` several times in a row, and how many times.
fn unrepeated(b: &mut Builder, x: Value, axis: usize, steps: u32) -> Result<Option<(Value, i64)>> {
    let node = need!(b.producer(x).filter(|_| steps > 0)).clone();
    let (op, first, size) =
        (&node.op, *need!(node.inputs.first()), need!(b.shape(x)[axis].fixed()));
    let (mut shape, before) = (b.shape(x), b.shape(first));
    if *op == Tile || *op == BroadcastTo {
        shape[axis] = Dim::Fixed(1);
        return Ok((size > 1 && shape == before).then_some((first, size)));
    }
    if *op == Reshape {
        let [sources, _] = need!(
            need!(blocks(&before, &shape))
                .into_iter()
                .find(|[_, targets]| targets.last() == Some(&axis))
        );
        let (source, times) = need!(
            unrepeated(b, first, sources[sources.len() - 1], steps - 1)?
                .filter(|(_, times)| size % times == 0)
        );
        shape[axis] = Dim::Fixed(size / times);
        return Ok(Some((b.reshape_to(source, &shape)?, times)));
    }
    if let Some((_, order)) = b.transposed(x) {
        let (source, times) = need!(unrepeated(b, first, order[axis], steps - 1)?);
        return Ok(Some((b.transpose(source, &order)?, times)));
    }
    if *op == Binary::Mul.plain()
        && b.tensor(node.inputs[1]).is_some_and(|factor| factor.len() == 1)
        && before == shape
    {
        let (source, times) = need!(unrepeated(b, first, axis, steps - 1)?);
        return Ok(Some((b.mul(source, node.inputs[1])?, times)));
    }
    let from = need!(
        before
            .get(axis)
            .and_then(|own| own.fixed())
            .filter(|&from| from > 0 && size % from == 0 && size > from)
    );
    let repeats =
        |source: &dyn Fn(i64) -> i64| (0..size).all(|at| source(at) == at / (size / from));
    let source = if let Some(&ResizeNearest(sampling)) =
        op.get().filter(|_| size <= MAX_UPSAMPLING * from)
    {
        require!(repeats(&|at| sampling.nearest(at, from, size)));
        shape[axis] = before[axis];
        let sizes = b.int_vector(&need!(fixed_dims(&shape[1..3])));
        if shape == before { first } else { b.push(op.clone(), &[first, sizes])? }
    } else {
        require!(*op == (Gather { axis, batch_dims: 0 }) && before.len() == shape.len());
        let indices = need!(b.ints(node.inputs[1]));
        require!(repeats(&|at| indices[at as usize]));
        first
    };
    let (source, more) = unrepeated(b, source, axis, steps - 1)?.unwrap_or((source, 1));
    Ok(Some((source, size / from * more)))
}

/// ```text
/// BATCH_MATMUL(q, k with each head n times)  =>  BATCH_MATMUL(q with n heads as the rows of one, k)
/// ```
/// Likewise with the operands swapped. This is grouped-query attention.
pub fn grouped_product(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let &BatchMatMul { adj_x, adj_y } = need!(site.op.get());
    let rank = site.result().dims().len();
    require!(
        rank > 2
            && site
                .inputs
                .iter()
                .all(|&x| b.rank(x) == rank
                    && b.shape(x)[rank - 3] == site.result().dims()[rank - 3])
    );
    for (side, [adj_rows, adj_shared]) in [(1, [adj_x, adj_y]), (0, [!adj_y, !adj_x])] {
        let Some((shared, times)) = unrepeated(b, site.inputs[side], rank - 3, MAX_DISTANCE)?
        else {
            continue;
        };
        let rows = b.swap_last_axes(site.inputs[1 - side], adj_rows)?;
        let (mut grouped, mut result) = (b.shape(rows), site.result().dims().to_vec());
        (grouped[rank - 3], grouped[rank - 2]) =
            (b.shape(shared)[rank - 3], grouped[rank - 2] * Dim::Fixed(times));
        result.swap(rank - 2 + side, rank - 1);
        require!(b.has_sizes(&result));
        let rows = b.reshape_to(rows, &grouped)?;
        let product = b.push(BatchMatMul { adj_x: false, adj_y: adj_shared }, &[rows, shared])?;
        return one(b.reshape_to(product, &result).and_then(|y| b.swap_last_axes(y, side == 0)));
    }
    Ok(None)
}

/// ```text
/// f(BROADCAST(x), y)  =>  BROADCAST(f(x, y))
/// ```
/// For elementwise operators and products. Where `y` has the whole shape, no broadcast is left.
pub fn broadcast_operand(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (slots, whole_axes) = match site.op {
        op if op.is::<Pairwise>() || op.is::<Unary>() => (site.inputs.len(), 0),
        op if op.is::<BatchMatMul>() => (2, 2),
        op if op.get().is_some_and(|dense: &FullyConnected| dense.keep_dims) => (1, 1),
        _ => return Ok(None),
    };
    let mut inputs = site.inputs.to_vec();
    for x in &mut inputs[..slots] {
        let is_repeat = |node: &&Node| node.op == BroadcastTo || node.op == Tile;
        let Some(node) = b.exclusive(*x).filter(is_repeat).filter(|_| is_large(b.fact(*x))) else {
            continue;
        };
        let (source, shape) = (node.inputs[0], b.shape(*x));
        let own = b.shape(source);
        let mut sizes = own.iter().rev().zip(shape.iter().rev());
        let keeps_matrices = own.ends_with(&shape[shape.len() - whole_axes..]);
        if keeps_matrices && sizes.all(|(own, size)| own.is(1) || own == size) {
            *x = b.with_leading_ones(source, shape.len())?;
        }
    }
    require!(inputs != site.inputs);
    let sizes = b.int_vector(&need!(fixed_dims(site.result().dims())));
    one(b.push(site.op.clone(), &inputs).and_then(|y| b.broadcast_to(y, sizes)))
}

/// The image that a convolution's input is a nearest upsampling of, and the factors.
fn upsampled(b: &mut Builder, site: &Pending) -> Result<Option<(Value, [i64; 2])>> {
    let Conv2d(window, _) = need!(site.op.get());
    let (mut x, mut factors) = (site.inputs[Conv2d::INPUT], [1; 2]);
    let is_heavy = site.op.work(b.facts(site.inputs), site.results).multiply_adds >= LEAST_WORK;
    require!(
        is_heavy
            && window.strides == [1; 2]
            && window.dilations == [1; 2]
            && b.dtype(x) == DType::F32
    );
    need!(fixed_dims(&b.shape(x)[1..]));
    for axis in [2, 1, 2] {
        let (source, times) = unrepeated(b, x, axis, MAX_DISTANCE)?.unwrap_or((x, 1));
        (x, factors[axis - 1]) = (source, factors[axis - 1] * times);
    }
    Ok((factors != [1; 2] && factors.iter().all(|&factor| factor <= MAX_UPSAMPLING))
        .then_some((x, factors)))
}

/// ```text
/// CONV 1x1(RESIZE_NEAREST(x))  =>  RESIZE_NEAREST(CONV 1x1(x))
/// ```
pub fn pointwise_first(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(
        site.op.is::<Conv2d>() && b.shape(site.inputs[Conv2d::FILTER])[1..3] == [Dim::Fixed(1); 2]
    );
    let (x, _) = need!(upsampled(b, site)?);
    let sizes = b.int_vector(&need!(fixed_dims(&site.result().dims()[1..3])));
    let y = b.push(site.op.clone(), &[&[x], &site.inputs[1..]].concat())?;
    one(b.push(
        ResizeNearest(Sampling { align_corners: false, half_pixel_centers: true }),
        &[y, sizes],
    ))
}

/// One axis of a convolution behind an upsampling, seen from the small image.
#[derive(Clone, Copy)]
struct Phases {
    factor: i64,
    taps: i64,
    /// The pixels that the taps of any phase meet.
    span: i64,
    padding: [i64; 2],
    /// The phases are shifted so that the first starts on a pixel. So many results are then too early.
    early: i64,
    /// How many results each phase has.
    count: i64,
}

impl Phases {
    fn new(size: i64, factor: i64, taps: i64) -> Self {
        let (before, span) = ((taps / 2 + factor - 1) / factor, (factor + taps - 2) / factor + 1);
        let early = factor * before - taps / 2;
        let count = size + i64::from(early > 0);
        let padding = [before, count + span - 1 - size - before];
        Self { factor, taps, span, padding, early, count }
    }
}

/// For each phase, the taps that meet one pixel are summed.
fn phase_filter(filter: &Tensor, [down, across]: [Phases; 2], shape: &[i64]) -> Result<Tensor> {
    let (units, depth) = (filter.shape()[0], shape[3]);
    let mut sums = vec![0f32; shape.iter().product::<i64>() as usize];
    for (at, tap) in (0..).zip(filter.f32s()?.chunks(depth as usize)) {
        let (unit, row, column) =
            (at / (down.taps * across.taps), at / across.taps % down.taps, at % across.taps);
        for phase in 0..down.factor * across.factor {
            let row = (row + phase / across.factor) / down.factor;
            let column = (column + phase % across.factor) / across.factor;
            let start = (((phase * units + unit) * down.span + row) * across.span + column) * depth;
            sums[start as usize..].iter_mut().zip(tap).for_each(|(sum, weight)| *sum += weight);
        }
    }
    Tensor::from_f32s(DType::F32, shape, sums)
}

/// ```text
/// CONV(RESIZE_NEAREST(x), w)  =>  CONV(x, a filter for each phase), with the phases moved into space
/// ```
/// A 3x3 filter behind a factor of 2 then takes 4 products for each result instead of 9. XNNPACK's
/// transposed convolution would do as few, but takes as long as the source.
pub fn sub_pixel(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let &Conv2d(window, activation) = need!(site.op.get());
    require!(window.padding == Padding::Same);
    let weights = site.inputs[Conv2d::FILTER];
    let filter =
        need!(b.tensor(weights).filter(|it| !b.is_shared(weights) && it.narrow_source().is_none()))
            .clone();
    let &[units, high, wide, depth] = filter.shape() else { return Ok(None) };
    require!(high % 2 == 1 && wide % 2 == 1 && b.shape(site.inputs[Conv2d::INPUT])[3].is(depth));
    let (x, factors) = need!(upsampled(b, site)?);
    let &[batch, height, width, _] = &need!(fixed_dims(&b.shape(x)))[..] else { return Ok(None) };
    let phases @ [down, across] =
        [Phases::new(height, factors[0], high), Phases::new(width, factors[1], wide)];
    // The copies that follow must be paid for.
    let products = down.span * across.span * down.count * across.count;
    require!(10 * products <= 7 * high * wide * height * width);
    let shape = [down.factor * across.factor * units, down.span, across.span, depth];
    let summed = move |filter: &[Tensor], shape: &[i64]| phase_filter(&filter[0], phases, shape);
    let filter = b.constant(need!(Tensor::computed(DType::F32, &shape, vec![filter], summed)?));
    let mut inputs = vec![b.pad(x, &[[0; 2], down.padding, across.padding, [0; 2]], None)?, filter];
    for &bias in &site.inputs[2..] {
        inputs.push(b.concat(&vec![bias; (down.factor * across.factor) as usize], 0)?);
    }
    let y = b.push(Conv2d(Window::PLAIN, activation), &inputs)?;
    let rows = [batch * down.count, across.count, down.factor, across.factor * units];
    let y = b.reshape_to(y, &rows.map(Dim::Fixed))?;
    let y = b.transpose(y, &[0, 2, 1, 3])?;
    let image = [batch, down.count * down.factor, across.count * across.factor, units];
    let y = b.reshape_to(y, &image.map(Dim::Fixed))?;
    let kept = |axis: Phases, size| Cut::between(axis.early, Some(axis.early + size * axis.factor));
    one(b.cut(y, vec![Cut::WHOLE, kept(down, height), kept(across, width), Cut::WHOLE]))
}
