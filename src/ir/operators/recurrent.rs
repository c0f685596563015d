//! The fused RNN kernels, which update a variable tensor, and a virtual recurrent layer that takes and gives
//! its state like any other value.

use super::cell::{Cell, Gate, Steps, check_shapes, layer_work, sequence, sequence_axes, unroll};
use super::matmul::is_quantized;
use crate::ir::DType::F32;
use crate::ir::operators::Activation;
use crate::ir::{
    AxisMap, Effect, Encoded, Encoding, Fact, Integers, Operand, Operands, Operator, Reach, Run,
    Takes, Tensor, Work, no_effect, operands, option, options,
};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

/// RNN or UNIDIRECTIONAL_SEQUENCE_RNN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rnn {
    pub steps: Steps,
    pub activation: Activation,
}

operands!(Rnn {
    INPUT: Data,
    WEIGHTS: Weights(0),
    RECURRENT_WEIGHTS: Weights(0),
    BIAS: Bias,
    STATE: State
});

impl Operator for Rnn {
    const EFFECT: Effect = Effect::Varies;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let [units, features] = x[Self::WEIGHTS].of_rank("the input weights")?;
        check_shapes(x, [Self::RECURRENT_WEIGHTS], &[units, units])?;
        check_shapes(x, [Self::BIAS], &[units])?;
        sequence(self.steps, x, features, &[(Self::STATE, units)])
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        let gate = Gate::new(x, [Self::WEIGHTS, Self::RECURRENT_WEIGHTS, Self::BIAS], run)?;
        unroll(self.steps, x, [Self::STATE], run, |row, [h]| {
            *h = gate.sums(row, h, &[]);
            self.activation.apply(h);
        })
    }

    fn encode(&self, x: Operands<Fact>) -> Result<Encoding<'_>> {
        let asymmetric_quantize_inputs = is_quantized(&x[Self::WEIGHTS]);
        if self.steps == Steps::One {
            let options = options!(RNNOptions RNNOptionsArgs {
                fused_activation_function: self.activation.into(),
                asymmetric_quantize_inputs,
            });
            let version = if asymmetric_quantize_inputs { (3, "2.3.0") } else { (1, "1.5.0") };
            return Encoding::builtin(B::RNN, version, options);
        }
        let options = options!(SequenceRNNOptions SequenceRNNOptionsArgs {
            fused_activation_function: self.activation.into(),
            time_major: self.steps == Steps::TimeMajor,
            asymmetric_quantize_inputs,
        });
        let version = if asymmetric_quantize_inputs { (3, "2.3.0") } else { (1, "1.14.0") };
        Encoding::builtin(B::UNIDIRECTIONAL_SEQUENCE_RNN, version, options)
    }

    fn decode(from: &Encoded) -> Option<Self> {
        match from.code {
            B::RNN => {
                no_effect!(from, RNNOptions: VT_ASYMMETRIC_QUANTIZE_INPUTS);
                Some(Self {
                    steps: Steps::One,
                    activation: option!(from, RNNOptions::VT_FUSED_ACTIVATION_FUNCTION),
                })
            }
            B::UNIDIRECTIONAL_SEQUENCE_RNN => {
                no_effect!(from, SequenceRNNOptions: VT_ASYMMETRIC_QUANTIZE_INPUTS);
                let steps = Steps::of(option!(from, SequenceRNNOptions::VT_TIME_MAJOR));
                Some(Self {
                    steps,
                    activation: option!(from, SequenceRNNOptions::VT_FUSED_ACTIVATION_FUNCTION),
                })
            }
            _ => None,
        }
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        vec![sequence_axes(self, x, &y[0])]
    }

    fn work(&self, x: Operands<Fact>, _: &[Fact]) -> Work {
        layer_work::<Self>(x)
    }
}

/// Virtual: an [`Lstm`](super::Lstm) or an [`Rnn`] whose state operands are its first state. One row of that may
/// stand for the whole batch. After the sequence it gives the last state.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Recurrent<K> {
    pub kernel: K,
    /// Whether the app takes it on itself to reset the state, which then starts from zeros.
    pub app_resets: bool,
}

impl<K: Operator> Takes for Recurrent<K> {
    const OPERANDS: &[Operand] = K::OPERANDS;
}

impl Cell for Rnn {
    const STATES: &[usize] = &[Self::STATE];

    fn steps(&self) -> Steps {
        self.steps
    }
}

impl<K: Cell> Operator for Recurrent<K> {
    const EFFECT: Effect = Effect::UNFOLDED;

    fn infer(&self, x: Operands<Fact>) -> Result<Vec<Fact>> {
        let mut results = self.kernel.infer(x)?;
        let batch = results[0].dims()[self.kernel.steps().batch_axis()];
        results.extend(K::STATES.iter().map(|&slot| Fact::new(F32, [batch, x[slot].dims()[1]])));
        Ok(results)
    }

    fn eval(&self, x: Operands<Tensor>, run: &mut Run) -> Result<Vec<Tensor>> {
        self.kernel.eval(x, run)
    }

    fn encode(&self, _: Operands<Fact>) -> Result<Encoding<'_>> {
        Ok(Encoding::Virtual)
    }

    fn decode(_: &Encoded) -> Option<Self> {
        None
    }

    fn integers(&self) -> Integers {
        Integers::NONE
    }

    fn axis_maps(&self, x: Operands<Fact>, y: &[Fact]) -> Vec<AxisMap> {
        let last_state = |state| {
            let map = AxisMap::new(x, state).same(0, [self.kernel.steps().batch_axis()], 0);
            K::STATES.iter().fold(map, |map, &slot| map.link(slot, 0, 0, Reach::Broadcast))
        };
        self.kernel.axis_maps(x, y).into_iter().chain(y[1..].iter().map(last_state)).collect()
    }

    fn work(&self, x: Operands<Fact>, y: &[Fact]) -> Work {
        self.kernel.work(x, y)
    }
}
