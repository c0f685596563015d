//! What a convolution or a dense layer can take over from its neighbours.

use super::arithmetic::{CLIPS, Product, intersect};
use super::rewriter::{Rewriter, Site, need, require};
use crate::diagnostic::Result;
use crate::ir::op::{Activation, Binary, Padding};
use crate::ir::{DType, Dim, Op, Tensor, Value, element_count, fixed_dims};

/// Nothing is folded into a layer with more channels, since each one's factor is held in memory.
const MAX_CHANNELS: i64 = 1 << 20;

/// Weights that something else reads too are scaled only up to this size.
const MAX_DUPLICATED: i64 = 1 << 10;

/// How many operators may lie between a layer and a factor that is folded into it.
const MAX_DISTANCE: u32 = 5;

/// Every layer has its weights here.
const WEIGHTS: usize = 1;

/// For a layer without an activation: the axis of its weights that counts the output channels, and
/// the operand that is its bias.
fn linear_layer(op: &Op) -> Option<(usize, usize)> {
    use Activation::None as Linear;
    match op {
        Op::FullyConnected { activation: Linear, .. } | Op::Conv2d(_, Linear) => Some((0, 2)),
        Op::DepthwiseConv2d(_, Linear) => Some((3, 2)),
        Op::Conv3d(_, Linear) => Some((4, 2)),
        Op::TransposeConv2d(_, Linear) => Some((0, 3)),
        Op::TransposeConv3d(_) => Some((3, 3)),
        _ => None,
    }
}

fn activation_mut(op: &mut Op) -> Option<&mut Activation> {
    match op {
        Op::FullyConnected { activation, .. }
        | Op::Conv2d(_, activation)
        | Op::DepthwiseConv2d(_, activation)
        | Op::Conv3d(_, activation)
        | Op::TransposeConv2d(_, activation)
        | Op::Pool { activation, .. }
        | Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Div, activation) => {
            Some(activation)
        }
        _ => None,
    }
}

/// ```text
/// LAYER(x, w, b) + c  =>  LAYER(x, w, b + c)
/// LAYER(x, w, b) * c  =>  LAYER(x, w * c, b * c)
/// ```
/// Likewise for `-` and `/`, and with a reshape in between. `c` may vary only by output channel.
pub fn scale_or_shift(r: &mut Rewriter, site: &Site) -> Result<Option<Value>> {
    let (kind, [y, constant]) = match need!(site.binary()) {
        (kind @ (Binary::Add | Binary::Mul), [c, y]) if r.b.tensor(c).is_some() => (kind, [y, c]),
        found @ (Binary::Add | Binary::Mul | Binary::Sub | Binary::Div, _) => found,
        _ => return Ok(None),
    };
    require!(r.b.fact(y).dims() == site.result.dims());
    let reshape = r.exclusive(y).and(r.operands(y, &Op::Reshape));
    let layer = reshape.map_or(y, |[layer, _]| layer);
    let constant = need!(r.b.tensor(constant)).clone();
    let layer = need!(absorb(r, layer, kind, &constant, site.result.dims())?);
    let Some([_, shape]) = reshape else { return Ok(Some(layer)) };
    r.emit(Op::Reshape, &[layer, shape], site.result.clone()).map(Some)
}

/// A layer that also applies `constant`, as it would broadcast to the layer's result in `shape`.
fn absorb(
    r: &mut Rewriter,
    layer: Value,
    kind: Binary,
    constant: &Tensor,
    shape: &[Dim],
) -> Result<Option<Value>> {
    let node = need!(r.exclusive(layer));
    let (axis, slot) = need!(linear_layer(&node.op));
    let (op, mut inputs) = (node.op.clone(), node.inputs.clone());
    inputs.resize(slot + 1, Value::ABSENT);
    let channels = *need!(r.b.fact(layer).dims().last());
    let vector = need!(per_channel(constant, shape, channels)?);

    let scales = matches!(kind, Binary::Mul | Binary::Div);
    if scales {
        inputs[WEIGHTS] = need!(scaled(r, inputs[WEIGHTS], axis, &vector, kind == Binary::Div)?);
    }
    if inputs[slot] == Value::ABSENT && !scales {
        inputs[slot] = r.b.zeros(DType::F32, &[channels])?;
    }
    if inputs[slot] != Value::ABSENT {
        let vector = r.b.constant(vector);
        inputs[slot] = r.b.binary(kind, inputs[slot], vector)?;
        require!(r.b.tensor(inputs[slot]).is_some() && r.b.shape(inputs[slot]) == [channels]);
    }
    r.amend(layer, op, &inputs).map(Some)
}

/// ```text
/// BATCH_MATMUL(MOVE(LAYER(x, w, b)), y) * c  =>  BATCH_MATMUL(MOVE(LAYER(x, w * c, b * c)), y)
/// ```
/// `c` is one number, as when attention scales its scores. `MOVE` is a few reshapes and transposes.
pub fn distant_scale(r: &mut Rewriter, site: &Site) -> Result<Option<Value>> {
    need!(site.binary());
    let Product { coefficient, factors } = need!(r.product(site.op, site.inputs));
    let [y] = factors[..] else { return Ok(None) };
    require!(is_moderate(coefficient) && r.b.fact(y).dims() == site.result.dims());
    let coefficient = Tensor::from_floats(DType::F32, &[], [coefficient])?;
    scale_upstream(r, y, &coefficient, MAX_DISTANCE)
}

fn scale_upstream(r: &mut Rewriter, y: Value, by: &Tensor, steps: u32) -> Result<Option<Value>> {
    let node = need!(r.exclusive(y).filter(|_| steps > 0));
    let linear_operands = match node.op {
        Op::Reshape | Op::Transpose => 1,
        Op::BatchMatMul { .. } => 2,
        _ => return absorb(r, y, Binary::Mul, by, &[]),
    };
    let (op, mut inputs) = (node.op.clone(), node.inputs.clone());
    for slot in 0..linear_operands {
        if let Some(scaled) = scale_upstream(r, inputs[slot], by, steps - 1)? {
            inputs[slot] = scaled;
            return r.amend(y, op, &inputs).map(Some);
        }
    }
    Ok(None)
}

/// ```text
/// LAYER(x * c, w)  =>  LAYER(x, w * c)
/// ```
/// `c` is one number. Factors that differ by input channel would spoil quantized weights.
pub fn scaled_input(r: &mut Rewriter, site: &Site) -> Result<Option<Value>> {
    require!(matches!(
        site.op,
        Op::Conv2d(..) | Op::DepthwiseConv2d(..) | Op::FullyConnected { .. }
    ));
    let mut inputs = site.inputs.to_vec();
    let Product { coefficient, factors } = r.factors(inputs[0]);
    require!(coefficient != 1.0 && is_moderate(coefficient));
    let x = match factors[..] {
        [x] => x,
        [x, gate] => r.b.mul(x, gate)?,
        _ => return Ok(None),
    };
    require!(r.b.shape(x) == r.b.shape(inputs[0]));
    let coefficient = Tensor::from_floats(DType::F32, &[], [coefficient])?;
    let vector = need!(per_channel(&coefficient, &[], r.b.shape(inputs[WEIGHTS])[0])?);
    inputs[WEIGHTS] = need!(scaled(r, inputs[WEIGHTS], 0, &vector, false)?);
    inputs[0] = x;
    r.emit(site.op.clone(), &inputs, site.result.clone()).map(Some)
}

/// Whether weights times this factor still fit float16, should they be stored so.
fn is_moderate(factor: f64) -> bool {
    (1.0 / 256.0..=256.0).contains(&factor.abs())
}

/// One element for each channel, if `constant`, broadcast to `shape`, repeats after that many.
fn per_channel(constant: &Tensor, shape: &[Dim], channels: Dim) -> Result<Option<Tensor>> {
    let channels = need!(channels.fixed().filter(|count| (1..=MAX_CHANNELS).contains(count)));
    let sizes = &constant.shape()[constant.shape().iter().take_while(|&&n| n == 1).count()..];
    let block = &shape[shape.len() - sizes.len()..];
    let period = need!(element_count(block).fixed().filter(|&n| n > 0 && channels % n == 0));
    let block = constant.reshape(sizes)?.broadcast(&need!(fixed_dims(block)))?;
    let rows = block.reshape(&[period])?.broadcast(&[channels / period, period])?;
    rows.reshape(&[channels]).map(Some)
}

/// Constant `weights` times or over `vector` along `axis`. A factor that is not finite would turn
/// sums of infinities into NaN, so it is not folded.
fn scaled(
    r: &mut Rewriter,
    weights: Value,
    axis: usize,
    vector: &Tensor,
    divides: bool,
) -> Result<Option<Value>> {
    let shared = r.is_shared(weights);
    let weights = need!(r.b.tensor(weights).filter(|w| !shared || w.len() <= MAX_DUPLICATED));
    let factor = |&c: &f64| (if divides { c.recip() } else { c }) as f32;
    let factors: Vec<f32> = vector.floats()?.iter().map(factor).collect();
    require!(factors.iter().all(|factor| factor.is_finite()));
    Ok(weights.scale(axis, factors)?.map(|weights| r.b.constant(weights)))
}

/// ```text
/// RELU(LAYER(x))       =>  LAYER(x), with the activation RELU
/// min(max(x, 0), 6)    =>  RELU6(x)
/// max(x, 0)            =>  RELU(x)
/// ```
/// Likewise for the other clips that have a name. Pools and arithmetic count as layers.
pub fn clip(r: &mut Rewriter, site: &Site) -> Result<Option<Value>> {
    let (x, range) = need!(r.clip(site.op, site.inputs));
    require!(site.result.dtype == DType::F32 && r.b.fact(x).dims() == site.result.dims());
    let named = |range| CLIPS.into_iter().find(|clip| clip.2 == range);
    if let Some(node) = r.exclusive(x).filter(|node| node.op.is_pure()) {
        let (mut op, inputs) = (node.op.clone(), node.inputs.clone());
        if let Some(activation) = activation_mut(&mut op) {
            let earlier = CLIPS.iter().find(|clip| clip.1 == *activation);
            if let Some(both) = named(earlier.map_or(range, |clip| intersect(range, clip.2))) {
                *activation = both.1;
                return r.amend(x, op, &inputs).map(Some);
            }
        } else if let Some((inner, earlier)) = r.clip(&op, &inputs)
            && let Some(both) = named(intersect(range, earlier))
            && r.b.fact(inner).dims() == site.result.dims()
        {
            return r.emit(Op::Unary(both.0), &[inner], site.result.clone()).map(Some);
        }
    }
    require!(matches!(site.op, Op::Binary(..)));
    r.emit(Op::Unary(need!(named(range)).0), &[x], site.result.clone()).map(Some)
}

/// ```text
/// CONV(PAD(x)), VALID  =>  CONV(x), SAME
/// ```
/// SAME must start at the same place and take as many steps.
pub fn same_padding(r: &mut Rewriter, site: &Site) -> Result<Option<Value>> {
    require!(matches!(site.op, Op::Conv2d(..) | Op::DepthwiseConv2d(..)));
    let (mut op, mut inputs) = (site.op.clone(), site.inputs.to_vec());
    let (Op::Conv2d(window, _) | Op::DepthwiseConv2d(window, _)) = &mut op else { return Ok(None) };
    let [x, paddings] = need!(r.operands(inputs[0], &Op::Pad));
    let paddings = need!(r.b.ints(paddings));
    let [[0, 0], rows, columns, [0, 0]] = *paddings.as_chunks().0 else { return Ok(None) };
    require!(window.padding == Padding::Valid);
    for (axis, [before, after]) in [rows, columns].into_iter().enumerate() {
        let extent = window.extent(axis, need!(r.b.shape(inputs[WEIGHTS])[axis + 1].fixed()));
        let stride = window.strides[axis];
        // With a stride of 1, the padding is the same at every size.
        let size = need!(r.b.shape(x)[axis + 1].fixed().or((stride == 1).then_some(1)));
        let steps = (size + stride - 1) / stride;
        let total = ((steps - 1) * stride + extent - size).max(0);
        let same_steps = (size + before + after - extent + stride) / stride == steps;
        require!(size > 0 && same_steps && before == total / 2 && before < i16::MAX.into());
    }
    window.padding = Padding::Same;
    inputs[0] = x;
    r.emit(op, &inputs, site.result.clone()).map(Some)
}
