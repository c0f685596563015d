//! NON_MAX_SUPPRESSION_V4 and V5, and the operands that make them select what TensorFlow does.
//!
//! Left to itself the kernel differs in three ways:
//! - It suppresses at an IoU equal to the threshold. See [`just_above`].
//! - It takes equal scores in the order of its heap. See [`priorities`].
//! - It queues each selected box again and relies on the box to suppress itself. A box without area
//!   does not, nor does any box at a threshold above 1, and it then fills every remaining slot. See
//!   [`isolate`].

use crate::ir::build::{Arithmetic, Casts, Fills, Gathers, Joins, Reductions, Reshapes, Sizes};
use crate::ir::operators::{Binary, NonMaxSuppression, Reduction, Unary};
use crate::ir::{Builder, DType, Dim, Tensor, Value};
use crate::support::diagnostic::{Result, ensure};

/// A box's IoU with itself is at least this, even where a fused multiply-add rounds it below 1.
pub const SELF_OVERLAP: f64 = 1.0 - 2.0 * f32::EPSILON as f64;

/// Where no real box lies. An area that has this as one side still fits in float32.
const FAR_AWAY: f64 = (1u128 << 100) as f64;

/// The kernel's operands, for one image.
#[derive(Clone, Copy)]
pub struct Suppression {
    pub boxes: Value,
    pub scores: Value,
    pub slots: Value,
    /// An IoU of this or more suppresses.
    pub iou: Value,
    /// A score must be above this.
    pub floor: Value,
}

impl Suppression {
    /// The indices, padded with zeros, and their count.
    pub fn hard(self, b: &mut Builder) -> Result<[Value; 2]> {
        let results = self.emit(b, &[])?;
        Ok([results[0], results[1]])
    }

    /// The indices and their scores, padded with zeros, and their count.
    pub fn scored(self, b: &mut Builder, sigma: Value) -> Result<[Value; 3]> {
        let results = self.emit(b, &[sigma])?;
        Ok([results[0], results[1], results[2]])
    }

    fn emit(self, b: &mut Builder, sigma: &[Value]) -> Result<Vec<Value>> {
        let iou = b.with_scalar(Binary::Minimum, self.iou, SELF_OVERLAP)?;
        b.push_many(
            NonMaxSuppression,
            &[&[self.boxes, self.scores, self.slots, iou, self.floor], sigma].concat(),
        )
    }
}

/// The next float32 above a threshold in [0, 1], which turns the kernel's `>=` into `>`.
pub fn just_above(b: &mut Builder, threshold: Value) -> Result<Value> {
    // Between 0.625 and 1.25 units in the last place, so the sum rounds to exactly one more.
    let step = b.with_scalar(Binary::Mul, threshold, 0.625 * f64::from(f32::EPSILON))?;
    let step = b.with_scalar(Binary::Maximum, step, f32::MIN_POSITIVE.into())?;
    b.add(threshold, step)
}

/// Priorities for boxes that are already in order: their count, down to 1.
pub fn countdown(b: &mut Builder, scores: Value) -> Result<Value> {
    let (count, end, step) = (b.dim(scores, 0)?, b.int(0), b.int(-1));
    let numbers = b.range(count, end, step)?;
    let numbers = b.reshape_like(numbers, scores)?;
    b.cast(numbers, DType::F32)
}

/// Distinct positive numbers in the order of `scores`. Of equal scores, the first gets the highest.
pub fn priorities(b: &mut Builder, scores: Value) -> Result<Value> {
    let count = b.dim(scores, 0)?;
    // A NaN would upset the order of the other scores.
    let (is_number, lowest) =
        (b.binary(Binary::Equal, scores, scores)?, b.scalar(DType::F32, f64::NEG_INFINITY)?);
    let comparable = b.select(is_number, scores, lowest)?;
    let [_, order] = b.top_k(comparable, count)?;
    let (places, numbers) = (b.expand_dims(order, 1)?, countdown(b, scores)?);
    let shape = b.shape_tensor(scores)?;
    b.scatter_nd(places, numbers, shape)
}

/// Height and width, `[..., 2]`, of boxes `[..., 4]`. They are negative if corners are swapped.
pub fn extents(b: &mut Builder, boxes: Value) -> Result<Value> {
    let corners = b.split(boxes, b.rank(boxes) - 1, &[2, 2])?;
    b.sub(corners[1], corners[0])
}

/// Replaces the boxes that can suppress nothing with ones that have an area but touch no other.
/// `competes` is `[..., 1]`, and marks the others.
pub fn isolate(b: &mut Builder, boxes: Value, competes: Value) -> Result<Value> {
    let last = b.rank(boxes) - 1;
    // Counting the others gives each a column of its own, without a constant as long as the boxes.
    let isolated = choose(b, competes, 0.0, 1.0)?;
    let column = b.cumsum(isolated, last - 1, false, false)?;
    let across = float_vector(b, &[0.0, 1.0, 0.0, 1.0])?;
    let first = float_vector(b, &[FAR_AWAY, 0.0, 2.0 * FAR_AWAY, 1.0])?;
    let shift = b.mul(column, across)?;
    let stand_ins = b.add(first, shift)?;
    b.select(competes, boxes, stand_ins)
}

/// [`isolate`] for the raw and combined ops, which put each box's corners in order first. There
/// a box competes if it has an area, and none does if `iou` is above 1.
pub fn isolate_flat(b: &mut Builder, boxes: Value, iou: Value) -> Result<Value> {
    let extents = extents(b, boxes)?;
    let sides = b.unary(Unary::Abs, extents)?;
    let area = b.reduce(Reduction::Prod, sides, &[b.rank(boxes) - 1], true)?;
    let unreachable = b.with_scalar(Binary::Greater, iou, 1.0)?;
    let least = choose(b, unreachable, f64::INFINITY, 0.0)?;
    let competes = b.binary(Binary::Greater, area, least)?;
    isolate(b, boxes, competes)
}

/// One of two float32 numbers.
pub fn choose(b: &mut Builder, condition: Value, then: f64, otherwise: f64) -> Result<Value> {
    let (then, otherwise) = (b.scalar(DType::F32, then)?, b.scalar(DType::F32, otherwise)?);
    b.select(condition, then, otherwise)
}

/// `x` where `condition` holds, and `otherwise` elsewhere.
pub fn keep(b: &mut Builder, condition: Value, x: Value, otherwise: f64) -> Result<Value> {
    let otherwise = b.scalar_like(x, otherwise)?;
    b.select(condition, x, otherwise)
}

/// Whether each of `slots` positions lies before `count`. The positions are a new last axis.
pub fn filled(b: &mut Builder, slots: Value, count: Value) -> Result<Value> {
    let positions = b.iota(slots)?;
    let count = b.expand_dims(count, b.rank(count))?;
    b.binary(Binary::Less, positions, count)
}

fn float_vector(b: &mut Builder, values: &[f64]) -> Result<Value> {
    let shape = [values.len() as i64];
    Ok(b.constant(Tensor::from_floats(DType::F32, &shape, values.iter().copied())?))
}

/// A float operand of rank `R` as float32. `role` names it in errors.
pub fn float<const R: usize>(b: &mut Builder, x: Value, role: &str) -> Result<(Value, [Dim; R])> {
    ensure!(b.dtype(x).is_float(), InvalidModel, "{role} must be floats, not {}", b.fact(x));
    let shape = b.shape_of_rank(x, role)?;
    Ok((b.cast(x, DType::F32)?, shape))
}

/// A rank-0 int32 operand that must be at least `least`.
pub fn size(b: &mut Builder, x: Value, role: &str, least: i64) -> Result<Value> {
    b.shape_of_rank::<0>(x, role)?;
    ensure!(b.dtype(x) == DType::I32, InvalidModel, "{role} must be int32, not {}", b.fact(x));
    let fits = b.uniform(x).is_none_or(|size| size >= least as f64);
    ensure!(fits, InvalidModel, "{role} must be at least {least}");
    Ok(x)
}

/// The kernel's threshold for the `iou_threshold` of a raw or combined op.
pub fn exclusive_iou(b: &mut Builder, threshold: Value) -> Result<Value> {
    let (threshold, []) = float(b, threshold, "iou_threshold")?;
    let fits = b.uniform(threshold).is_none_or(|iou| (0.0..=1.0).contains(&iou));
    ensure!(fits, InvalidModel, "iou_threshold must be between 0 and 1");
    just_above(b, threshold)
}
