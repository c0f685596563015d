//! What a convolution or a dense layer can take over from its neighbours.

use super::arithmetic::{CLIPS, Product, intersect};
use super::rewriter::{Rewriter, Site};
use crate::ir::build::{Arithmetic, Fills};
use crate::ir::operators::{
    Activation, BatchMatMul, Binary, Conv2d, DepthwiseConv2d, FullyConnected, Pad, Padding,
    Pairwise, Reshape, Transpose, Window, activation_mut,
};
use crate::ir::rule::{need, require};
use crate::ir::{DType, Dim, Op, Role, Tensor, Value, element_count, fixed_dims};
use crate::support::diagnostic::Result;

/// Nothing is folded into a layer with more channels, since each one's factor is held in memory.
const MAX_CHANNELS: i64 = 1 << 20;

/// Weights that something else reads too are scaled only up to this size.
const MAX_DUPLICATED: i64 = 1 << 10;

/// How many operators may lie between a layer and a factor that is folded into it.
const MAX_DISTANCE: u32 = 5;

/// The window of a plain or a depthwise convolution.
pub fn window_mut(op: &mut Op) -> Option<&mut Window<2>> {
    match op.is::<Conv2d>() {
        true => op.get_mut().map(|Conv2d(window, _)| window),
        false => op.get_mut().map(|DepthwiseConv2d(window, _)| window),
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
    let reshape = r.exclusive(y).and(r.b.operands_of(y, Reshape));
    let layer = reshape.map_or(y, |[layer, _]| layer);
    let constant = need!(r.b.tensor(constant)).clone();
    let layer = need!(absorb(r, layer, kind, &constant, site.result.dims())?);
    let Some([_, shape]) = reshape else { return Ok(Some(layer)) };
    r.emit(Reshape, &[layer, shape], site.result.clone()).map(Some)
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
    let (mut op, mut inputs) = (node.op.clone(), node.inputs.clone());
    let ((weights, axis), slot) = (need!(op.weights()), need!(op.slot(Role::Bias)));
    require!(op.slot(Role::State).is_none());
    require!(activation_mut(&mut op).is_none_or(|activation| *activation == Activation::None));
    inputs.resize(slot + 1, Value::ABSENT);
    let channels = *need!(r.b.fact(layer).dims().last());
    let vector = need!(per_channel(constant, shape, channels)?);

    let scales = matches!(kind, Binary::Mul | Binary::Div);
    if scales {
        inputs[weights] = need!(scaled(r, inputs[weights], axis, &vector, kind == Binary::Div)?);
    }
    if inputs[slot] == Value::ABSENT && !scales {
        inputs[slot] = r.b.zeros(DType::F32, &[channels])?;
    }
    if inputs[slot] != Value::ABSENT {
        let infinities =
            |r: &Rewriter, x| Some(r.b.floats(x)?.iter().filter(|x| x.is_infinite()).count());
        let (vector, before) = (r.b.constant(vector), infinities(r, inputs[slot]));
        inputs[slot] = r.b.binary(kind, inputs[slot], vector)?;
        require!(!scales || infinities(r, inputs[slot]) == before);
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
    let linear_operands = match () {
        _ if node.op == Reshape || node.op == Transpose => 1,
        _ if node.op.is::<BatchMatMul>() => 2,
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
    require!(
        site.op.is::<Conv2d>() || site.op.is::<DepthwiseConv2d>() || site.op.is::<FullyConnected>()
    );
    let (weights, _) = need!(site.op.weights().filter(|_| site.result.dtype == DType::F32));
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
    let vector = need!(per_channel(&coefficient, &[], r.b.shape(inputs[weights])[0])?);
    inputs[weights] = need!(scaled(r, inputs[weights], 0, &vector, false)?);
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
            return r.emit(both.0, &[inner], site.result.clone()).map(Some);
        }
    }
    require!(site.op.is::<Pairwise>());
    r.emit(need!(named(range)).0, &[x], site.result.clone()).map(Some)
}

/// ```text
/// CONV(PAD(x)), VALID  =>  CONV(x), SAME
/// ```
/// SAME must start at the same place and take as many steps.
pub fn same_padding(r: &mut Rewriter, site: &Site) -> Result<Option<Value>> {
    require!(site.op.is::<Conv2d>() || site.op.is::<DepthwiseConv2d>());
    let (mut op, mut inputs) = (site.op.clone(), site.inputs.to_vec());
    let window = need!(window_mut(&mut op));
    let [x, paddings] = need!(r.b.operands_of(inputs[0], Pad));
    let paddings = need!(r.b.ints(paddings));
    let [[0, 0], rows, columns, [0, 0]] = *paddings.as_chunks().0 else { return Ok(None) };
    require!(window.padding == Padding::Valid);
    for (axis, [before, after]) in [rows, columns].into_iter().enumerate() {
        let extent =
            window.extent(axis, need!(r.b.shape(inputs[Conv2d::FILTER])[axis + 1].fixed()));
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
