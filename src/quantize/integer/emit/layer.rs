//! Convolutions, dense layers and the LSTM: int8 weights, and biases in the units of their products.

use super::emitter::{Emitter, quantized};
use crate::ir::operators::{AtVersion, FullyConnected, Lstm, LstmQuants, Reshape};
use crate::ir::tensor::Scales;
use crate::ir::{Bits, DType, Fact, Node, QuantParams, Role, Tensor, Value, element_count};
use crate::quantize::analysis::layers::weight_slots;
use crate::quantize::integer::rounding::{Method, round};
use crate::quantize::integer::roundings::method;
use crate::support::diagnostic::{Result, ensure};

/// The largest quantized value of a bias, for 8 and for 16 bits. Its weights get a coarser scale if
/// it would be larger, which costs nothing, as the bias then drowns them.
const MAX_BIAS: [f32; 2] = [(1u64 << 26) as f32, (1u64 << 34) as f32];

/// CMSIS-NN sums the products of a 16-bit convolution in an int32, which holds any this many.
const SAFE_DEPTH: usize = 516;

/// With more, it must hold sums that reach this many times as far as the result's range.
const SUM_HEADROOM: f32 = 4.0;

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
            let cell = self.stored(node.inputs[Lstm::CELL_STATE]);
            lstm.quants =
                lstm.quants.or(cell.map(|cell| LstmQuants { hidden: to, state: to, cell }));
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
        let has_one_dynamic_dim = sizes.iter().filter(|&&size| size < 0).count() <= 1;
        let suits_old_releases =
            self.shared.assignment.analysis.options.target.integers().suits_old_releases;
        let Some((&units, rows)) =
            shape.split_last().filter(|_| has_one_dynamic_dim && suits_old_releases)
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

    /// Sets the weights in `slots` and the bias of their sum. The first multiply an input that is
    /// quantized by `from`, for a result that is by `to`.
    fn parameters(
        &mut self,
        node: &Node,
        slots: &[usize],
        bias_slot: usize,
        [from, to]: [QuantParams; 2],
        inputs: &mut [Value],
    ) -> Result<()> {
        let (assignment, old) = (self.shared.assignment, self.old);
        let numbers = Vec::from_iter(slots.iter().map(|&slot| {
            assignment.analysis.layers.number(&assignment.analysis.values, old, node.inputs[slot])
        }));
        let (matrix, method) =
            (&assignment.analysis.layers.matrices[numbers[0]], method(assignment, numbers[0]));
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
            .map(|&number| self.shared.roundings.get(assignment, number).cloned())
            .collect::<Result<Vec<_>>>()?;
        let least = Vec::from_iter(bias.iter().zip(&rounded[0].scales).map(|(bias, scale)| {
            let for_bias = bias.abs() / from.scale / MAX_BIAS[from.bits() as usize];
            let reach = SUM_HEADROOM * (to.range().magnitude() + bias.abs());
            let for_sums = (reach / from.scale / i32::MAX as f32)
                .min(scale * matrix.depth as f32 / SAFE_DEPTH as f32);
            if from.bits() == Bits::Sixteen { for_bias.max(for_sums) } else { for_bias }
        }));
        // The source's kernel took its bias as it is.
        let is_settled = matrix.in_source.is_some() && from.bits() == Bits::Eight;
        if !is_settled && least.iter().zip(&rounded[0].scales).any(|(least, scale)| least > scale) {
            rounded[0] = round(matrix, Method { least_scales: Some(&least), ..method })?;
        }
        for (&slot, rounded) in slots.iter().zip(&rounded) {
            bias.iter_mut().zip(&rounded.drift).for_each(|(bias, drift)| *bias -= drift);
            let weights = match rounded.fact.tensor().zip(rounded.fact.quant) {
                Some((signed, own)) if from.dtype == DType::U8 && own.dtype == DType::I8 => {
                    &quantized(&signed.expanded(false)?, own.in_bytes_of(DType::U8))?
                }
                _ => &rounded.fact,
            };
            inputs[slot] = self.shared_weights(node.inputs[slot], weights);
        }
        let mut values = Vec::from_iter(rounded[0].scales.iter().map(|scale| scale * from.scale));
        let integers = bias
            .iter()
            .zip(&values)
            .map(|(&bias, &scale)| (f64::from(bias) / f64::from(scale)).round() as i64);
        let dtype = if from.bits() == Bits::Eight { DType::I32 } else { DType::I64 };
        let integers = Tensor::from_ints(dtype, &[matrix.rows as i64], integers)?;
        let axis = method.is_per_channel(matrix).then_some(0);
        values.truncate(axis.map_or(1, |_| matrix.rows));
        inputs[bias_slot] =
            self.new.add_value(Fact::quantized(integers, Scales { values, axis, zero: 0 }));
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
