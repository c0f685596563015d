//! Convolutions, dense layers and the LSTM: int8 weights, and biases in the units of their products.

use std::collections::HashMap;

use super::Emitter;
use crate::ir::operators::{AtVersion, FullyConnected, Lstm, Reshape};
use crate::ir::tensor::Scales;
use crate::ir::{Bits, DType, Fact, Node, QuantParams, Role, Tensor, Value, element_count};
use crate::quantize::integer::layers::weight_slots;
use crate::quantize::integer::plan::Plan;
use crate::quantize::integer::rounding::{Method, Rounded, round};
use crate::support::diagnostic::{Result, ensure};

/// A bias has at most this many levels, for 8 and for 16 bits. Its weights get a coarser scale if
/// it would have more, which costs nothing, as the bias then drowns them.
const MAX_BIAS: [f32; 2] = [(1u64 << 26) as f32, (1u64 << 34) as f32];

/// CMSIS-NN sums the products of a 16-bit convolution in an int32, which holds any this many.
const SAFE_DEPTH: usize = 516;

/// With more, it must hold sums that reach this many times as far as the result's range.
const SUM_HEADROOM: f32 = 4.0;

type Key = (bool, bool, Option<f32>);

/// The last rounding of each matrix, with the choices that it was made by.
#[derive(Default)]
pub struct Roundings(HashMap<usize, (Key, Rounded)>);

impl Roundings {
    pub fn get(&mut self, plan: &Plan, number: usize) -> Result<&Rounded> {
        if self.is_stale(plan, number) {
            // Part of each rounding runs on one thread, so the next matrix is rounded beside it.
            let next = Some(number + 1).filter(|&next| {
                next < plan.model.layers.matrices.len() && self.is_stale(plan, next)
            });
            let round = |number| round(&plan.model.layers.matrices[number], method(plan, number));
            let (own, next) =
                rayon::join(|| round(number), || next.map(|next| (next, round(next))));
            self.0.insert(number, (key(plan, number), own?));
            // A failure is reported at that matrix's own node.
            if let Some((next, Ok(rounded))) = next {
                self.0.insert(next, (key(plan, next), rounded));
            }
        }
        Ok(&self.0[&number].1)
    }

    fn is_stale(&self, plan: &Plan, number: usize) -> bool {
        self.0.get(&number).is_none_or(|(earlier, _)| *earlier != key(plan, number))
    }
}

fn key(plan: &Plan, number: usize) -> Key {
    let method = method(plan, number);
    let is_equalized = method.input_factors.or(method.output_factors).is_some();
    (plan.choices.refines, method.is_per_tensor, plan.choices.equalizes.filter(|_| is_equalized))
}

fn method<'a>(plan: &'a Plan, number: usize) -> Method<'a> {
    Method {
        moments: plan.found.moments.get(number).filter(|_| plan.choices.refines),
        is_trained: plan.model.is_trained,
        input_factors: plan.equalization.inputs.get(&number).map(Vec::as_slice),
        output_factors: plan.equalization.outputs.get(&number).map(Vec::as_slice),
        is_per_tensor: plan.choices.per_tensor.contains(&number),
        least_scales: None,
    }
}

impl Emitter<'_, '_> {
    pub(super) fn layer(&mut self, node: &Node, bits: Bits) -> Result<()> {
        let data = node.op.slot(Role::Data).unwrap_or_default();
        let (from, to) =
            (self.own_quant(node.inputs[data], bits)?, self.own_quant(node.outputs[0], bits)?);
        let (mut op, mut inputs) = (node.op.clone(), vec![Value::ABSENT; node.inputs.len()]);
        for (slot, &x) in node.inputs.iter().enumerate() {
            inputs[slot] = match node.op.role(slot) {
                Role::Weights(_) | Role::Bias => continue,
                Role::State => self.on(x, self.stored(x))?,
                _ => self.on(x, Some(from))?,
            };
        }
        if let Some(lstm) = op.get_mut::<Lstm>() {
            lstm.quants = self.stored(node.inputs[Lstm::CELL_STATE]).map(|cell| [to, cell]);
            for gate in 0..4 {
                let [first, recurrent, bias] =
                    [Lstm::INPUT_WEIGHTS, Lstm::RECURRENT_WEIGHTS, Lstm::BIASES]
                        .map(|slots| slots.start + gate);
                self.parameters(node, &[first, recurrent], bias, [from, to], &mut inputs)?;
            }
        } else if let (Some((weights, _)), Some(bias)) =
            (weight_slots(node).next(), node.op.slot(Role::Bias))
        {
            inputs.resize(bias + 1, Value::ABSENT);
            self.parameters(node, &[weights], bias, [from, to], &mut inputs)?;
        }
        match op.get::<FullyConnected>() {
            Some(&dense)
                if bits == Bits::Sixteen && self.old.fact(node.outputs[0]).dims().len() != 2 =>
            {
                self.wide_dense(node, dense, inputs, to)
            }
            _ => self.copy(node, op, inputs, &[Some(to)]),
        }
        Ok(())
    }

    /// The 16-bit kernel of TensorFlow Lite 2.14 takes its result for a matrix.
    fn wide_dense(
        &mut self,
        node: &Node,
        dense: FullyConnected,
        inputs: Vec<Value>,
        to: QuantParams,
    ) {
        let shape = self.old.fact(node.outputs[0]).dims();
        let sizes = Vec::from_iter(shape.iter().map(|dim| dim.fixed().unwrap_or(-1)));
        let has_one_free_size = sizes.iter().filter(|&&size| size < 0).count() <= 1;
        let suits_old_releases =
            self.shared.plan.model.options.target.integers().suits_old_releases;
        let Some((&units, rows)) =
            shape.split_last().filter(|_| has_one_free_size && suits_old_releases)
        else {
            return self.copy(node, AtVersion(dense, (7, "2.19.0")).into(), inputs, &[Some(to)]);
        };
        let matrix =
            Fact { quant: Some(to), ..Fact::new(DType::F32, [element_count(rows), units]) };
        let matrix = self.add(FullyConnected { keep_dims: false, ..dense }, inputs, matrix);
        let sizes =
            self.new.add_value(Fact::constant(Tensor::from_i32s(&[sizes.len() as i64], &sizes)));
        self.copy(node, Reshape.into(), vec![matrix, sizes], &[Some(to)]);
    }

    /// Sets the weights in `slots` and the bias of their sum. The first multiply an input on `from`,
    /// for a result on `to`.
    fn parameters(
        &mut self,
        node: &Node,
        slots: &[usize],
        bias_slot: usize,
        [from, to]: [QuantParams; 2],
        inputs: &mut [Value],
    ) -> Result<()> {
        let (plan, old) = (self.shared.plan, self.old);
        let numbers = Vec::from_iter(
            slots
                .iter()
                .map(|&slot| plan.model.layers.number(&plan.model.values, old, node.inputs[slot])),
        );
        let (matrix, method) = (&plan.model.layers.matrices[numbers[0]], method(plan, numbers[0]));
        let given = old.facts(&node.inputs).get(bias_slot).and_then(Fact::tensor);
        let mut bias = given
            .map_or(Ok(vec![0.0; matrix.rows]), |bias| bias.f32s().map(|bias| bias.to_vec()))?;
        ensure!(
            bias.iter().all(|x| x.is_finite()),
            UnsupportedUse,
            "a bias that is not finite cannot be quantized"
        );
        bias.iter_mut()
            .zip(method.output_factors.unwrap_or_default())
            .for_each(|(bias, factor)| *bias *= factor);
        let mut rounded = numbers
            .iter()
            .map(|&number| self.shared.roundings.get(plan, number).cloned())
            .collect::<Result<Vec<_>>>()?;
        let least = Vec::from_iter(bias.iter().zip(&rounded[0].scales).map(|(bias, scale)| {
            let for_bias = bias.abs() / from.scale / MAX_BIAS[from.bits() as usize];
            let reach = SUM_HEADROOM * (to.range().magnitude() + bias.abs());
            let for_sums = (reach / from.scale / i32::MAX as f32)
                .min(scale * matrix.depth as f32 / SAFE_DEPTH as f32);
            if from.bits() == Bits::Sixteen { for_bias.max(for_sums) } else { for_bias }
        }));
        if least.iter().zip(&rounded[0].scales).any(|(least, scale)| least > scale) {
            rounded[0] = round(matrix, Method { least_scales: Some(&least), ..method })?;
        }
        for (&slot, rounded) in slots.iter().zip(&rounded) {
            bias.iter_mut().zip(&rounded.drift).for_each(|(bias, drift)| *bias -= drift);
            inputs[slot] = self.shared_weights(node.inputs[slot], &rounded.fact);
        }
        let mut values = Vec::from_iter(rounded[0].scales.iter().map(|scale| scale * from.scale));
        let levels = bias
            .iter()
            .zip(&values)
            .map(|(&bias, &scale)| (f64::from(bias) / f64::from(scale)).round() as i64);
        let dtype = if from.bits() == Bits::Eight { DType::I32 } else { DType::I64 };
        let levels = Tensor::from_ints(dtype, &[matrix.rows as i64], levels)?;
        let axis = method.is_per_channel(matrix).then_some(0);
        values.truncate(axis.map_or(1, |_| matrix.rows));
        inputs[bias_slot] =
            self.new.add_value(Fact::quantized(levels, Scales { values, axis, zero: 0 }));
        Ok(())
    }

    /// The steps of an unrolled loop read one tensor, whose scales the file then holds once.
    fn shared_weights(&mut self, old: Value, fact: &Fact) -> Value {
        let is_same = |value: &&Value| {
            self.new
                .fact(**value)
                .tensor()
                .zip(fact.tensor())
                .is_some_and(|(a, b)| a.is_clone_of(b))
        };
        let earlier = self.weights.get(&old).filter(is_same).copied();
        let value = earlier.unwrap_or_else(|| self.new.add_value(fact.clone()));
        self.weights.insert(old, value);
        value
    }
}
