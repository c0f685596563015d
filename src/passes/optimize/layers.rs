//! What a convolution or a dense layer can take over from its neighbours.

use crate::ir::build::{Arithmetic, Fills, Gathers, is_same_padding};
use crate::ir::operators::{
    Activation, BatchMatMul, Binary, Conv2d, DepthwiseConv2d, FullyConnected, Gather, Pad, Padding,
    Reshape, Transpose, activation_mut, window_mut,
};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Pending, Role, Tensor, Value, element_count, fixed_dims};
use crate::passes::patterns::{CLIPS, Patterns, Product, float_binary, intersect, named_clip};
use crate::passes::readers::Readers;
use crate::support::diagnostic::Result;

/// Nothing is folded into a layer with more channels, since each one's factor is held in memory.
const MAX_CHANNELS: i64 = 1 << 20;

/// Weights that something else reads too are scaled only up to this size.
const MAX_DUPLICATED: i64 = 1 << 10;

/// How many operators may lie between a layer and a factor that is folded into it.
const MAX_DISTANCE: u32 = 5;

/// ```text
/// LAYER(x, w, b) + c  =>  LAYER(x, w, b + c)
/// LAYER(x, w, b) * c  =>  LAYER(x, w * c, b * c)
/// ```
/// Likewise for `-` and `/`, and with a reshape in between. `c` may vary only by output channel.
pub fn scale_or_shift(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (kind, [y, constant]) = match need!(float_binary(site)) {
        (kind @ (Binary::Add | Binary::Mul), [c, y]) if b.tensor(c).is_some() => (kind, [y, c]),
        found @ (Binary::Add | Binary::Mul | Binary::Sub | Binary::Div, _) => found,
        _ => return Ok(None),
    };
    require!(b.fact(y).dims() == site.result().dims());
    let reshape = b.exclusive(y).and(b.operands_of(y, Reshape));
    let layer = reshape.map_or(y, |[layer, _]| layer);
    let constant = need!(b.tensor(constant)).clone();
    let layer = need!(absorb(b, layer, kind, &constant, site.result().dims())?);
    let Some([_, shape]) = reshape else { return Ok(Some(vec![layer])) };
    one(b.emit(Reshape, &[layer, shape], site.result().clone()))
}

/// A layer that also applies `constant`, as it would broadcast to the layer's result in `shape`.
fn absorb(
    b: &mut Builder,
    layer: Value,
    kind: Binary,
    constant: &Tensor,
    shape: &[Dim],
) -> Result<Option<Value>> {
    let node = need!(b.exclusive(layer));
    let (mut op, mut inputs) = (node.op.clone(), node.inputs.clone());
    let ((weights, axis), slot) = (need!(op.weights()), need!(op.slot(Role::Bias)));
    require!(op.slot(Role::State).is_none());
    require!(activation_mut(&mut op).is_none_or(|activation| *activation == Activation::None));
    inputs.resize(slot + 1, Value::ABSENT);
    let channels = *need!(b.fact(layer).dims().last());
    let vector = need!(per_channel(constant, shape, channels)?);

    let scales = matches!(kind, Binary::Mul | Binary::Div);
    if scales {
        inputs[weights] = need!(scaled(b, inputs[weights], axis, &vector, kind == Binary::Div)?);
    }
    if inputs[slot] == Value::ABSENT && !scales {
        inputs[slot] = b.zeros(DType::F32, &[channels])?;
    }
    if inputs[slot] != Value::ABSENT {
        let infinities =
            |b: &Builder, x| Some(b.floats(x)?.iter().filter(|x| x.is_infinite()).count());
        let (vector, before) = (b.constant(vector), infinities(b, inputs[slot]));
        inputs[slot] = b.binary(kind, inputs[slot], vector)?;
        require!(!scales || infinities(b, inputs[slot]) == before);
        require!(b.tensor(inputs[slot]).is_some() && b.shape(inputs[slot]) == [channels]);
    }
    b.amend(layer, op, &inputs).map(Some)
}

/// ```text
/// BATCH_MATMUL(MOVE(LAYER(x, w, b)), y) * c  =>  BATCH_MATMUL(MOVE(LAYER(x, w * c, b * c)), y)
/// ```
/// `c` is one number, as when attention scales its scores. `MOVE` is a few reshapes and transposes.
pub fn distant_scale(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    need!(float_binary(site));
    let Product { coefficient, factors } = need!(b.product_of(site.op, site.inputs));
    let [y] = factors[..] else { return Ok(None) };
    require!(is_moderate(coefficient) && b.fact(y).dims() == site.result().dims());
    let coefficient = Tensor::from_floats(DType::F32, &[], [coefficient])?;
    Ok(scale_upstream(b, y, &coefficient, MAX_DISTANCE)?.map(|y| vec![y]))
}

fn scale_upstream(b: &mut Builder, y: Value, by: &Tensor, steps: u32) -> Result<Option<Value>> {
    let node = need!(b.exclusive(y).filter(|_| steps > 0));
    let linear_operands = match () {
        _ if node.op == Reshape || node.op == Transpose => 1,
        _ if node.op.is::<BatchMatMul>() => 2,
        _ => return absorb(b, y, Binary::Mul, by, &[]),
    };
    let (op, mut inputs) = (node.op.clone(), node.inputs.clone());
    for slot in 0..linear_operands {
        if let Some(scaled) = scale_upstream(b, inputs[slot], by, steps - 1)? {
            inputs[slot] = scaled;
            return b.amend(y, op, &inputs).map(Some);
        }
    }
    Ok(None)
}

/// ```text
/// LAYER(x * c, w)  =>  LAYER(x, w * c)
/// ```
/// `c` is one number. Factors that differ by input channel would spoil quantized weights.
pub fn scaled_input(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(
        site.op.is::<Conv2d>() || site.op.is::<DepthwiseConv2d>() || site.op.is::<FullyConnected>()
    );
    let (weights, _) = need!(site.op.weights().filter(|_| site.result().dtype == DType::F32));
    let mut inputs = site.inputs.to_vec();
    let Product { coefficient, factors } = b.factors(inputs[0]);
    require!(coefficient != 1.0 && is_moderate(coefficient));
    let x = match factors[..] {
        [x] => x,
        [x, gate] => b.mul(x, gate)?,
        _ => return Ok(None),
    };
    require!(b.shape(x) == b.shape(inputs[0]));
    let coefficient = Tensor::from_floats(DType::F32, &[], [coefficient])?;
    let vector = need!(per_channel(&coefficient, &[], b.shape(inputs[weights])[0])?);
    inputs[weights] = need!(scaled(b, inputs[weights], 0, &vector, false)?);
    inputs[0] = x;
    one(b.emit(site.op.clone(), &inputs, site.result().clone()))
}

/// ```text
/// GATHER(LAYER(x, w, b), channels)  =>  LAYER(x, GATHER(w, channels), GATHER(b, channels))
/// ```
pub fn picked_channels(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(&Gather { axis, batch_dims: 0 }), &[y, channels]) = (site.op.get(), site.inputs)
    else {
        return Ok(None);
    };
    let node = need!(b.exclusive(y).filter(|_| axis + 1 == b.rank(y) && b.rank(channels) == 1));
    let (op, mut inputs) = (node.op.clone(), node.inputs.clone());
    let is_dense = op.is::<FullyConnected>()
        || op.is::<Conv2d>() && b.shape(inputs[0])[3] == b.shape(inputs[1])[3];
    require!(
        is_dense
            && !b.is_shared(inputs[1])
            && b.tensor(inputs[1]).is_some_and(|it| it.narrow_source().is_none())
    );
    for parameter in inputs[1..].iter_mut().filter(|x| **x != Value::ABSENT) {
        *parameter = b.gather(*parameter, channels, 0, 0)?;
        need!(b.tensor(*parameter));
    }
    one(b.emit(op, &inputs, site.result().clone()))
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
    b: &mut Builder,
    weights: Value,
    axis: usize,
    vector: &Tensor,
    divides: bool,
) -> Result<Option<Value>> {
    let shared = b.is_shared(weights);
    let weights = need!(b.tensor(weights).filter(|w| !shared || w.len() <= MAX_DUPLICATED));
    // Weights that a file has quantized keep their integers and scales.
    require!(weights.dtype() == DType::F32 && weights.blocks().is_none());
    require!(weights.narrow_source().is_none());
    let factor = |&c: &f64| (if divides { c.recip() } else { c }) as f32;
    let factors: Vec<f32> = vector.floats()?.iter().map(factor).collect();
    require!(factors.iter().all(|factor| factor.is_finite()));
    Ok(weights.scale(axis, factors)?.map(|weights| b.constant(weights)))
}

/// ```text
/// RELU(LAYER(x))  =>  LAYER(x), with the activation RELU
/// ```
/// Likewise for the other clips that have a name. Pools and arithmetic count as layers.
pub fn activation(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    let (x, range) = need!(b.clip_of(site.op, site.inputs));
    require!(site.result().dtype == DType::F32 && b.fact(x).dims() == site.result().dims());
    let node = need!(b.exclusive(x).filter(|node| node.op.is_pure()));
    let (mut op, inputs) = (node.op.clone(), node.inputs.clone());
    let activation = need!(activation_mut(&mut op));
    let earlier = CLIPS.iter().find(|clip| clip.1 == *activation);
    *activation = need!(named_clip(earlier.map_or(range, |clip| intersect(range, clip.2)))).1;
    one(b.amend(x, op, &inputs))
}

/// ```text
/// CONV(PAD(x)), VALID  =>  CONV(x), SAME
/// ```
/// SAME must start at the same place and take as many steps.
pub fn same_padding(b: &mut Builder, site: &Pending) -> Result<Option<Vec<Value>>> {
    require!(site.op.is::<Conv2d>() || site.op.is::<DepthwiseConv2d>());
    let (mut op, mut inputs) = (site.op.clone(), site.inputs.to_vec());
    let window = need!(window_mut(&mut op));
    let [x, paddings] = need!(b.operands_of(inputs[0], Pad));
    let paddings = need!(b.ints(paddings));
    let [[0, 0], rows, columns, [0, 0]] = *paddings.as_chunks().0 else { return Ok(None) };
    require!(window.padding == Padding::Valid);
    for (axis, padding) in [rows, columns].into_iter().enumerate() {
        let extent = window.extent(axis, need!(b.shape(inputs[Conv2d::FILTER])[axis + 1].fixed()));
        require!(is_same_padding(b.shape(x)[axis + 1], extent, window.strides[axis], padding));
    }
    window.padding = Padding::Same;
    inputs[0] = x;
    one(b.emit(op, &inputs, site.result().clone()))
}
