//! The fused LSTM kernels, which update variable tensors.

use super::cell::{
    Cell, Gate, Steps, check_shapes, layer_work, matrix, multiply, sequence, sequence_axes, unroll,
    vector,
};
use super::matmul::is_quantized;
use crate::ir::DType::I16;
use crate::ir::operators::Activation;
use crate::ir::{
    self, AxisMap, Bits, Builtin, Effect, Encoded, Encoding, Fact, Integers, Operands, Operator,
    QuantParams, Run, Scaling, Tensor, Value, Work, no_effect, operands, option, options,
};
use crate::support::diagnostic::{Result, bail, ensure};
use crate::support::schema::{ActivationFunctionType, BuiltinOperator as B};
use std::ops::Range;

/// LSTM or UNIDIRECTIONAL_SEQUENCE_LSTM. Without an input gate, that is 1 minus the forget gate.
/// Recurrent weights that are vectors are diagonals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lstm {
    pub steps: Steps,
    /// Of the candidate and of the cell's output. Gates are always sigmoid.
    pub activation: Activation,
    /// The bound on the cell state, or 0 for none.
    pub cell_clip: f32,
    /// In an integer model.
    pub quants: Option<LstmQuants>,
}

/// The kernel rescales between none of these, nor between them and its result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LstmQuants {
    /// With which it writes h: those of its last intermediate.
    pub hidden: QuantParams,
    /// With which it reads h.
    pub state: QuantParams,
    pub cell: QuantParams,
}

operands!(Lstm {
    INPUT: Data,
    INPUT_TO_INPUT: Weights(0) as Optional,
    INPUT_TO_FORGET: Weights(0),
    INPUT_TO_CELL: Weights(0),
    INPUT_TO_OUTPUT: Weights(0),
    RECURRENT_TO_INPUT: Weights(0) as Optional,
    RECURRENT_TO_FORGET: Weights(0),
    RECURRENT_TO_CELL: Weights(0),
    RECURRENT_TO_OUTPUT: Weights(0),
    CELL_TO_INPUT: Weights(0) as Optional,
    CELL_TO_FORGET: Weights(0) as Optional,
    CELL_TO_OUTPUT: Weights(0) as Optional,
    INPUT_BIAS: Bias as Optional,
    FORGET_BIAS: Bias,
    CELL_BIAS: Bias,
    OUTPUT_BIAS: Bias,
    PROJECTION: Weights(0) as Optional,
    PROJECTION_BIAS: Bias as Optional,
    OUTPUT_STATE: State,
    CELL_STATE: State,
    INPUT_NORM: Data as Optional,
    FORGET_NORM: Data as Optional,
    CELL_NORM: Data as Optional,
    OUTPUT_NORM: Data as Optional,
});

impl Operator for Lstm {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let outputs = x[Self::OUTPUT_STATE].of_rank::<2>("the output state")?[1];
        let [units, features] = x[Self::INPUT_TO_FORGET].of_rank("the input weights")?;
        let recurrent = if Self::is_diagonal(x) { vec![units] } else { vec![units, outputs] };
        check_shapes(x, Self::INPUT_WEIGHTS, &[units, features])?;
        check_shapes(x, Self::RECURRENT_WEIGHTS, &recurrent)?;
        check_shapes(x, Self::PEEPHOLES.chain(Self::BIASES).chain(Self::NORMS), &[units])?;
        check_shapes(x, [Self::PROJECTION], &[outputs, units])?;
        check_shapes(x, [Self::PROJECTION_BIAS], &[outputs])?;
        ensure!(
            x.get(Self::PROJECTION).is_some() || outputs.may_equal(units),
            InvalidModel,
            "the projection is missing"
        );
        sequence(
            self.steps,
            x,
            features,
            &[(Self::OUTPUT_STATE, outputs), (Self::CELL_STATE, units)],
        )
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let is_hybrid = self.quants.is_none() && x[Self::INPUT_TO_FORGET].scales().is_some();
        let gate = |number: usize, peephole: Option<usize>, run: &mut Run| {
            let [input, recurrent, bias, norm] =
                [Self::INPUT_WEIGHTS, Self::RECURRENT_WEIGHTS, Self::BIASES, Self::NORMS]
                    .map(|slots| slots.start + number);
            let plain =
                x.get(input).map(|_| Gate::new(x, [input, recurrent, bias], run)).transpose()?;
            plain
                .map(|plain| {
                    Ok(Gate {
                        peephole: vector(x, peephole)?,
                        quant: self.quants.map(|_| Self::GATE_QUANT),
                        norm: vector(x, Some(norm))?,
                        is_hybrid,
                        ..plain
                    })
                })
                .transpose()
        };
        let peepholes = [
            Some(Self::CELL_TO_INPUT),
            Some(Self::CELL_TO_FORGET),
            None,
            Some(Self::CELL_TO_OUTPUT),
        ];
        let gates = (0..4)
            .map(|number| gate(number, peepholes[number], run))
            .collect::<Result<Vec<_>>>()?;
        let [enter, Some(forget), Some(candidate), Some(leave)] = &gates[..] else {
            bail!(InvalidModel, "a gate is missing")
        };
        let projection =
            x.get(Self::PROJECTION).map(|_| matrix(x, Self::PROJECTION, run)).transpose()?;
        let projection_bias = vector(x, Some(Self::PROJECTION_BIAS))?;
        let sigmoid =
            |sums: Vec<f32>| Vec::from_iter(sums.into_iter().map(|x| 1.0 / (1.0 + libm::expf(-x))));
        let activate = |sums: &mut [f32]| {
            self.activation.apply(sums);
            // LiteRT's fixed-point tanh is only about as fine as its operand.
            self.quants.iter().for_each(|_| Self::GATE_QUANT.snap(sums));
        };
        let mut cell = ir::Range::default();
        let results =
            unroll(self.steps, x, [Self::OUTPUT_STATE, Self::CELL_STATE], run, |row, [h, c]| {
                let kept = sigmoid(forget.sums(row, h, c));
                let entered = enter.as_ref().map_or_else(
                    || kept.iter().map(|f| 1.0 - f).collect(),
                    |gate| sigmoid(gate.sums(row, h, c)),
                );
                let mut added = candidate.sums(row, h, c);
                activate(&mut added);
                // The integer kernel rounds each product. A gate that is nearly open adds up those errors.
                let cell_quant = self.quants.map(|quants| quants.cell);
                let rounded = |x: f32| cell_quant.map_or(x, |quant| quant.real(quant.quantize(x)));
                for (at, c) in c.iter_mut().enumerate() {
                    *c = rounded(rounded(kept[at] * *c) + rounded(entered[at] * added[at]));
                    if self.cell_clip > 0.0 {
                        *c = c.clamp(-self.cell_clip, self.cell_clip);
                    }
                }

                cell = cell.hull(ir::Range::of(c));
                let mut output = c.clone();
                activate(&mut output);
                output
                    .iter_mut()
                    .zip(sigmoid(leave.sums(row, h, c)))
                    .for_each(|(y, open)| *y *= open);
                match &projection {
                    Some(projection) => multiply(projection, is_hybrid, &output, h),
                    None => *h = output,
                }
                Activation::None.after_bias(projection_bias.as_deref(), h);
                if let Some(LstmQuants { hidden, state, .. }) = self.quants {
                    h.iter_mut().for_each(|h| *h = state.real(hidden.quantize(*h)));
                }
            });
        run.machine.saw_cell(cell);
        results
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let asymmetric_quantize_inputs = is_quantized(&x[Self::INPUT_TO_FORGET]);
        let fused_activation_function: ActivationFunctionType = self.activation.into();
        if self.steps == Steps::One {
            let options = options!(LSTMOptions LSTMOptionsArgs { fused_activation_function, cell_clip: self.cell_clip, asymmetric_quantize_inputs });
            return Encoding::builtin(
                B::LSTM,
                if asymmetric_quantize_inputs { (4, "2.3.0") } else { (1, "1.7.0") },
                options,
            );
        }
        let diagonal_recurrent_tensors = Self::is_diagonal(x);
        let version = match () {
            () if diagonal_recurrent_tensors => (4, "2.12.0"),
            () if asymmetric_quantize_inputs => (3, "2.3.0"),
            () => (1, "1.13.1"),
        };
        let options = options!(UnidirectionalSequenceLSTMOptions UnidirectionalSequenceLSTMOptionsArgs {
            fused_activation_function,
            cell_clip: self.cell_clip,
            time_major: self.steps == Steps::TimeMajor,
            diagonal_recurrent_tensors,
            asymmetric_quantize_inputs,
        });
        let intermediates =
            self.quants.map(|quants| [&[Self::GATE_QUANT; 4][..], &[quants.hidden]].concat());
        let (code, intermediates) =
            (B::UNIDIRECTIONAL_SEQUENCE_LSTM, intermediates.unwrap_or_default());
        Ok(Encoding::Builtin(Builtin { code, version, options, intermediates }))
    }

    fn decode(from: &Encoded) -> Option<Self> {
        let (steps, activation, clips) = match from.code {
            B::LSTM => {
                no_effect!(from, LSTMOptions: VT_ASYMMETRIC_QUANTIZE_INPUTS);
                let clips = [
                    option!(from, LSTMOptions::VT_CELL_CLIP),
                    option!(from, LSTMOptions::VT_PROJ_CLIP),
                ];
                (Steps::One, option!(from, LSTMOptions::VT_FUSED_ACTIVATION_FUNCTION), clips)
            }
            B::UNIDIRECTIONAL_SEQUENCE_LSTM => {
                no_effect!(from, UnidirectionalSequenceLSTMOptions: VT_ASYMMETRIC_QUANTIZE_INPUTS, VT_DIAGONAL_RECURRENT_TENSORS);
                let steps =
                    Steps::of(option!(from, UnidirectionalSequenceLSTMOptions::VT_TIME_MAJOR));
                let clips = [
                    option!(from, UnidirectionalSequenceLSTMOptions::VT_CELL_CLIP),
                    option!(from, UnidirectionalSequenceLSTMOptions::VT_PROJ_CLIP),
                ];
                (
                    steps,
                    option!(from, UnidirectionalSequenceLSTMOptions::VT_FUSED_ACTIVATION_FUNCTION),
                    clips,
                )
            }
            _ => return None,
        };
        let (h, c) = (from.x.get(Self::OUTPUT_STATE)?, from.x.get(Self::CELL_STATE)?);
        let cell_clip = Self::only_clip(clips, from.x.get(Self::PROJECTION))?;
        // A projection rescales from the intermediate to the state.
        let hidden = from.last_intermediate.filter(|_| from.x.get(Self::PROJECTION).is_none());
        let quants = h.quant.zip(c.quant).map(|(state, cell)| LstmQuants {
            hidden: hidden.unwrap_or(state),
            state,
            cell,
        });
        Some(Self { steps, activation, cell_clip, quants })
    }

    fn integers(&self) -> Integers {
        match (self.steps, self.activation) {
            (Steps::TimeMajor | Steps::BatchMajor, Activation::Tanh) => {
                Scaling::Layer.only(Bits::Eight, (1, "2.7.0"))
            }
            _ => Integers::NONE,
        }
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![sequence_axes(self, x, &y[0])]
    }

    fn work(&self, x: Operands<Fact>, _: &[Fact]) -> Work {
        layer_work::<Self>(x)
    }
}

impl Lstm {
    /// Each of these holds the gates in the order input, forget, candidate, output.
    pub const INPUT_WEIGHTS: Range<usize> = Self::INPUT_TO_INPUT..Self::RECURRENT_TO_INPUT;
    pub const RECURRENT_WEIGHTS: Range<usize> = Self::RECURRENT_TO_INPUT..Self::CELL_TO_INPUT;
    pub const BIASES: Range<usize> = Self::INPUT_BIAS..Self::PROJECTION;
    pub const NORMS: Range<usize> = Self::INPUT_NORM..Self::OUTPUT_NORM + 1;
    /// The candidate has none.
    pub const PEEPHOLES: Range<usize> = Self::CELL_TO_INPUT..Self::INPUT_BIAS;

    /// What the kernel adds to the variance of a gate that it normalizes.
    pub const LEAST_VARIANCE: f32 = Gate::LEAST_VARIANCE;

    /// In which the integer kernel sums what goes into each gate.
    const GATE_QUANT: QuantParams = QuantParams::new(I16, 1.0 / 4096.0, 0);

    /// All operands, absent.
    pub const NO_OPERANDS: [Value; Self::NORMS.end] = [Value::ABSENT; Self::NORMS.end];

    /// Of the bounds on the cell and on the projection, the first, unless the second has an effect.
    pub(super) fn only_clip([of_cell, other]: [f32; 2], projection: Option<&Fact>) -> Option<f32> {
        (of_cell >= 0.0 && (other == 0.0 || projection.is_none())).then_some(of_cell)
    }

    /// Whether it is more or less than four gates with full weights.
    pub fn has_extras(x: Operands<Fact>) -> bool {
        let has = |slot| x.get(slot).is_some();
        Self::is_diagonal(x)
            || !has(Self::INPUT_TO_INPUT)
            || [Self::CELL_TO_FORGET, Self::PROJECTION, Self::FORGET_NORM].into_iter().any(has)
    }

    pub fn is_diagonal(x: Operands<Fact>) -> bool {
        x[Self::RECURRENT_TO_OUTPUT].rank() == Some(1)
    }
}

impl Cell for Lstm {
    const STATES: &[usize] = &[Self::OUTPUT_STATE, Self::CELL_STATE];

    fn steps(&self) -> Steps {
        self.steps
    }
}
