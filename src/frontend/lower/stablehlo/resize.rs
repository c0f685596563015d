//! Resizes of images, which JAX spells as products, gathers or broadcasts, one axis at a time.
//!
//! A resize is taken only if it does to a ramp or to an identity matrix just what the source does.

use super::other_axes;
use crate::ir::build::Transposes;
use crate::ir::operators::{
    BroadcastTo, Reshape, ResizeBilinear, ResizeNearest, Sampling, Transpose,
};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, Constants, DType, Dim, Operator, Tensor, Value, fixed_dims};
use crate::support::diagnostic::Result;
use crate::support::limits::MAX_FOLD_GROWTH;

const CENTRED: Sampling = Sampling { align_corners: false, half_pixel_centers: true };

/// The most weights that are read to see whether they interpolate.
const MAX_WEIGHTS: i64 = 1 << 22;

/// A product of an image and a matrix that interpolates linearly, summed over these axes of the two.
pub fn interpolated(
    b: &mut Builder,
    operands: [Value; 2],
    axes: [usize; 2],
) -> Result<Option<Value>> {
    let side = need!(
        (0..2).find(|&side| b.rank(operands[side]) == 4 && b.tensor(operands[side]).is_none())
    );
    let weights = need!(
        b.tensor(operands[1 - side])
            .filter(|w| w.shape().len() == 2 && (1..=MAX_WEIGHTS).contains(&w.len()))
    );
    let (image, order) =
        moved_resize(b, operands[side]).unwrap_or((operands[side], vec![0, 1, 2, 3]));
    let axis = order[axes[side]] as usize;
    require!(weights.dtype() == DType::F32 && matches!(axis, 1 | 2));
    let weights = weights.transpose(&[1 - axes[1 - side], axes[1 - side]])?;
    let &[to, from] = weights.shape() else { return Ok(None) };
    // The first row of any other matrix tells, before all of it is read.
    let first =
        weights.corner(&[1, from]).map(|row| row.peek()?.floats()).transpose()?.unwrap_or_default();
    require!(
        first.iter().filter(|&&weight| weight != 0.0).count() <= 2
            && from * from <= MAX_WEIGHTS
            && b.shape(image)[axis].is(from)
    );
    let identity = Tensor::from_floats(
        DType::F32,
        &[1, from, 1, from],
        (0..from * from).map(|at| f64::from(at % (from + 1) == 0)),
    )?;
    let expected = Constants::apply(
        ResizeBilinear(CENTRED),
        &[&identity, &Tensor::from_i32s(&[2], &[to, 1])],
    )?;
    require!(
        expected
            .floats()?
            .iter()
            .zip(weights.floats()?)
            .all(|(a, b)| (a - b).abs() <= 2e-7 * from as f64)
    );
    let resized = need!(along(b, ResizeBilinear(CENTRED), image, axis, to)?);
    let mut result =
        Vec::from_iter(other_axes(4, &[axes[side]]).into_iter().map(|kept| order[kept] as usize));
    result.insert(if side == 0 { 3 } else { 0 }, axis);
    b.transpose(resized, &result).map(Some)
}

/// The resize of the other axis that `x` is a transpose of, and the permutation.
fn moved_resize(b: &Builder, x: Value) -> Option<(Value, Vec<i64>)> {
    let is_resized = |&[image, _]: &[Value; 2]| b.made_by::<ResizeBilinear>(image).is_some();
    if let Some([image, order]) = b.operands_of(x, Transpose).filter(is_resized) {
        return Some((image, b.ints(order)?));
    }
    // A transpose that moves only axes of size 1 has become a reshape.
    let [image, _] = b.operands_of(x, Reshape).filter(is_resized)?;
    let (from, to) = (b.shape(image), b.shape(x));
    let [mut units, mut others] = [true, false]
        .map(|is_unit| (0..).zip(from.clone()).filter(move |(_, dim)| dim.is(1) == is_unit));
    let source = |dim: &Dim| {
        if dim.is(1) { units.next() } else { others.next() }
            .filter(|(_, own)| own == dim)
            .map(|(axis, _)| axis)
    };
    Some((image, to.iter().map(source).collect::<Option<_>>()?))
}

/// A gather of the nearest rows or columns.
pub fn nearest(
    b: &mut Builder,
    image: Value,
    axis: usize,
    positions: Value,
) -> Result<Option<Value>> {
    require!(
        b.rank(image) == 4
            && matches!(axis, 1 | 2)
            && b.rank(positions) == 1
            && b.dtype(image) == DType::F32
    );
    let (from, wanted) = (need!(b.shape(image)[axis].fixed()), need!(b.floats(positions)));
    let to = wanted.len() as i64;
    require!(to > from && from > 0);
    let ramp = Tensor::from_floats(DType::F32, &[1, from, 1, 1], (0..from).map(|at| at as f64))?;
    require!(
        Constants::apply(ResizeNearest(CENTRED), &[&ramp, &Tensor::from_i32s(&[2], &[to, 1])])?
            .floats()?
            == wanted
    );
    along(b, ResizeNearest(CENTRED), image, axis, to)
}

/// A reshape to `target` that ends a repeat of each row or column.
pub fn repeated(b: &mut Builder, x: Value, target: &[Dim]) -> Result<Option<Value>> {
    let [expanded, _] = need!(b.operands_of(x, BroadcastTo));
    let [image, _] = need!(b.operands_of(expanded, Reshape));
    require!(b.rank(image) == 4 && target.len() == 4 && b.dtype(image) == DType::F32);
    let shape = b.shape(image);
    let axis = need!((1..=2).find(|&axis| target[axis] != shape[axis]));
    let (from, to) =
        (need!(shape[axis].fixed().filter(|&size| size > 0)), need!(target[axis].fixed()));
    let with = |times| [&shape[..=axis], &[Dim::Fixed(times)], &shape[axis + 1..]].concat();
    require!(b.shape(expanded) == with(1) && b.shape(x) == with(to / from) && to % from == 0);
    require!(
        other_axes(4, &[axis]).into_iter().all(|other| target[other] == shape[other])
            && to <= 1 << 16
    );
    let positions = b.int_vector(&Vec::from_iter((0..to).map(|at| at * from / to)));
    nearest(b, image, axis, positions)
}

/// Resizes one axis. If the other has just been resized, one operator does both.
fn along(
    b: &mut Builder,
    op: impl Operator + Copy,
    image: Value,
    axis: usize,
    to: i64,
) -> Result<Option<Value>> {
    let mut sizes = need!(fixed_dims(&b.shape(image)[1..3]));
    sizes[axis - 1] = to;
    let earlier = b
        .operands_of(image, op)
        .filter(|&[source, _]| b.shape(source)[axis] == b.shape(image)[axis]);
    let sizes = b.int_vector(&sizes);
    b.push(op, &[earlier.map_or(image, |[source, _]| source), sizes]).map(Some)
}

/// `(arange(new) + 0.5) * old / new` as XLA computes it, with `old * (1 / new)` first. Where a centre
/// lies on the border of two pixels, that last bit decides which one a nearest resize takes.
pub fn pixel_centres(b: &mut Builder, scaled: Value, new: Value) -> Result<Option<Value>> {
    require!(b.rank(scaled) == 1 && [scaled, new].map(|x| b.dtype(x)) == [DType::F32; 2]);
    let (scaled, new) = (need!(b.tensor(scaled)).clone(), need!(b.uniform(new)));
    require!(scaled.len() as f64 == new && (1..=MAX_FOLD_GROWTH).contains(&scaled.len()));
    let (numbers, centres) = (scaled.f32s()?, (0..scaled.len()).map(|at| at as f32 + 0.5));
    let old = numbers[0] * 2.0;
    require!(centres.clone().zip(numbers.iter()).all(|(centre, &x)| centre * old == x));
    let step = old * (new as f32).recip();
    let centres = centres.map(|centre| centre * step).collect();
    Ok(Some(b.constant(Tensor::from_f32s(DType::F32, scaled.shape(), centres)?)))
}
