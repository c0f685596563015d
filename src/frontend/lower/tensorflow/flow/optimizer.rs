//! The fused steps of optimizers. Their first operands are variables: the weights, and then the slots
//! in which the optimizer keeps its state.

use crate::frontend::lower::resources::Resources;
use crate::frontend::lower::source_op::{Args, SourceOp, check_data, writes};
use crate::frontend::lower::tensorflow::array::scatter::Scatters;
use crate::ir::build::{Formulas, Gathers, Reshapes, Term};
use crate::ir::operators::{Unary, Unique};
use crate::ir::{Builder, Value, may_equal};
use crate::support::diagnostic::{Result, bail, ensure};

const DISTINCT: &str =
    "The indices must be distinct constants or come from `tf.unique`, as in Keras.";

macro_rules! dense {
    ($name:literal, $step:expr) => {
        writes($name, |b, resources, node| apply(b, resources, node, None, $step))
    };
}

/// The indices are the operand at this position.
macro_rules! sparse {
    ($name:literal, $indices:literal, $step:expr) => {
        writes($name, |b, resources, node| apply(b, resources, node, Some($indices), $step))
            .note(DISTINCT)
    };
}

pub const ENTRIES: &[SourceOp] = &[
    dense!("ResourceApplyAdaMax", adamax),
    dense!("ResourceApplyAdadelta", adadelta),
    dense!("ResourceApplyAdagrad", adagrad),
    dense!("ResourceApplyAdagradV2", adagrad_with_epsilon),
    dense!("ResourceApplyAdam", adam),
    dense!("ResourceApplyAdamWithAmsgrad", amsgrad),
    dense!("ResourceApplyCenteredRMSProp", centred_rms_prop),
    dense!("ResourceApplyGradientDescent", descent),
    dense!("ResourceApplyKerasMomentum", keras_momentum),
    dense!("ResourceApplyMomentum", momentum),
    dense!("ResourceApplyRMSProp", rms_prop),
    sparse!("ResourceSparseApplyAdadelta", 7, adadelta),
    sparse!("ResourceSparseApplyAdagrad", 4, adagrad),
    sparse!("ResourceSparseApplyAdagradV2", 5, adagrad_with_epsilon),
    sparse!("ResourceSparseApplyCenteredRMSProp", 9, centred_rms_prop),
    sparse!("ResourceSparseApplyKerasMomentum", 4, keras_momentum),
    sparse!("ResourceSparseApplyMomentum", 4, momentum),
    sparse!("ResourceSparseApplyRMSProp", 8, rms_prop),
];

#[derive(Clone, Copy)]
struct Settings {
    nesterov: bool,
    updates_slots: bool,
}

/// Gives the next values of `V` variables, from their values and the other operands.
type Step<const V: usize, const N: usize> = for<'s> fn([Term<'s>; N], Settings) -> [Term<'s>; V];

fn apply<const V: usize, const N: usize>(
    b: &mut Builder,
    resources: &mut Resources,
    node: &Args,
    indices: Option<usize>,
    step: Step<V, N>,
) -> Result<Vec<Value>> {
    let (wanted, found) = (N + usize::from(indices.is_some()), node.inputs.len());
    ensure!(found == wanted, InvalidModel, "takes {wanted} operands, not {found}");
    let (handles, mut operands) = (&node.inputs[..V], node.inputs.to_vec());
    operands[V..].iter().try_for_each(|&operand| check_data(b, operand, "an operand"))?;
    let indices = indices.map(|slot| operands.remove(slot));
    indices.map(|indices| check_distinct(b, indices)).transpose()?;
    let old =
        handles.iter().map(|&handle| resources.read(b, handle)).collect::<Result<Vec<_>>>()?;
    for (operand, &whole) in operands.iter_mut().zip(&old) {
        *operand = indices.map_or(Ok(whole), |indices| b.gather(whole, indices, 0, 0))?;
    }
    let shape = b.shape(operands[0]);
    for operand in operands[1..].iter_mut().filter(|_| !shape.is_empty()) {
        if b.rank(*operand) > 0 {
            let fits = may_equal(&b.shape(*operand), &shape);
            ensure!(fits, InvalidModel, "{} does not fit the weights", b.fact(*operand));
            *operand = b.reshape_to(*operand, &shape)?;
        }
    }

    let settings = Settings {
        nesterov: node.attrs.get_or("use_nesterov", false)?,
        updates_slots: node.attrs.get_or("update_slots", true)?,
    };
    let mut next = [operands[0]; V];
    b.formula(std::array::from_fn(|slot| operands[slot]), |terms| {
        next = step(terms, settings).map(|term| term.value);
        terms[0]
    })?;
    for ((&handle, old), mut next) in handles.iter().zip(old).zip(next) {
        if let Some(indices) = indices {
            let indices = b.expand_dims(indices, 1)?;
            next = b.tensor_scatter_update(old, indices, next)?;
        }
        resources.write(b, handle, next)?;
    }
    Ok(Vec::new())
}

/// TensorFlow steps a row again each time that it is named, and here all rows step at once.
fn check_distinct(b: &Builder, indices: Value) -> Result<()> {
    b.shape_of_rank::<1>(indices, "the indices")?;
    let is_unique =
        b.producer(indices).is_some_and(|node| node.op == Unique && node.outputs[0] == indices);
    let are_distinct = |mut known: Vec<i64>| {
        known.sort_unstable();
        known.windows(2).all(|pair| pair[0] != pair[1])
    };
    if !is_unique && !b.ints(indices).is_some_and(are_distinct) {
        bail!(
            UnsupportedUse,
            "the indices may repeat; sum the gradient's rows by `tf.unique` first"
        );
    }
    Ok(())
}

/// Moves a running mean towards a new value.
fn blend<'s>(mean: Term<'s>, value: Term<'s>, decay: Term<'s>) -> Term<'s> {
    mean + (value - mean) * (1.0 - decay)
}

fn descent([weights, rate, gradient]: [Term; 3], _: Settings) -> [Term; 1] {
    [weights - gradient * rate]
}

fn momentum([weights, sum, rate, gradient, decay]: [Term; 5], settings: Settings) -> [Term; 2] {
    let sum = sum * decay + gradient;
    let direction = if settings.nesterov { gradient + sum * decay } else { sum };
    [weights - direction * rate, sum]
}

fn keras_momentum(
    [weights, speed, rate, gradient, decay]: [Term; 5],
    settings: Settings,
) -> [Term; 2] {
    let speed = speed * decay - gradient * rate;
    [weights + if settings.nesterov { speed * decay - gradient * rate } else { speed }, speed]
}

fn adam(terms: [Term; 10], settings: Settings) -> [Term; 3] {
    let [weights, mean, square, power_1, power_2, rate, beta_1, beta_2, epsilon, gradient] = terms;
    let (mean, square) = (blend(mean, gradient, beta_1), blend(square, gradient.square(), beta_2));
    let rate = rate * (1.0 - power_2).sqrt() / (1.0 - power_1);
    let direction = if settings.nesterov { blend(mean, gradient, beta_1) } else { mean };
    [weights - direction * rate / (square.sqrt() + epsilon), mean, square]
}

fn amsgrad(terms: [Term; 11], _: Settings) -> [Term; 4] {
    let [weights, mean, square, peak, power_1, power_2, rate, beta_1, beta_2, epsilon, gradient] =
        terms;
    let (mean, square) = (blend(mean, gradient, beta_1), blend(square, gradient.square(), beta_2));
    let (peak, rate) = (peak.max(square), rate * (1.0 - power_2).sqrt() / (1.0 - power_1));
    [weights - mean * rate / (peak.sqrt() + epsilon), mean, square, peak]
}

fn adamax(terms: [Term; 9], _: Settings) -> [Term; 3] {
    let [weights, mean, peak, power, rate, beta_1, beta_2, epsilon, gradient] = terms;
    let (mean, peak) = (blend(mean, gradient, beta_1), (peak * beta_2).max(gradient.abs()));
    [weights - rate / (1.0 - power) * (mean / (peak + epsilon)), mean, peak]
}

fn adagrad([weights, sum, rate, gradient]: [Term; 4], settings: Settings) -> [Term; 2] {
    let sum = if settings.updates_slots { sum + gradient.square() } else { sum };
    [weights - gradient * rate * sum.unary(Unary::Rsqrt), sum]
}

fn adagrad_with_epsilon(
    [weights, sum, rate, epsilon, gradient]: [Term; 5],
    settings: Settings,
) -> [Term; 2] {
    let sum = if settings.updates_slots { sum + gradient.square() } else { sum };
    [weights - gradient * rate / (sum.sqrt() + epsilon), sum]
}

fn adadelta(
    [weights, square, moved, rate, decay, epsilon, gradient]: [Term; 7],
    _: Settings,
) -> [Term; 3] {
    let square = blend(square, gradient.square(), decay);
    let step = (moved + epsilon).sqrt() / (square + epsilon).sqrt() * gradient;
    [weights - step * rate, square, blend(moved, step.square(), decay)]
}

fn rms_prop(terms: [Term; 8], _: Settings) -> [Term; 3] {
    let [weights, square, speed, rate, decay, momentum, epsilon, gradient] = terms;
    let square = blend(square, gradient.square(), decay);
    let speed = speed * momentum + gradient * rate / (square + epsilon).sqrt();
    [weights - speed, square, speed]
}

fn centred_rms_prop(terms: [Term; 9], _: Settings) -> [Term; 4] {
    let [weights, mean, square, speed, rate, decay, momentum, epsilon, gradient] = terms;
    let (mean, square) = (blend(mean, gradient, decay), blend(square, gradient.square(), decay));
    let speed = speed * momentum + gradient * rate / (square - mean.square() + epsilon).sqrt();
    [weights - speed, mean, square, speed]
}
