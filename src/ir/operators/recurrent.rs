//! Recurrent layers: the fused kernels, which update variable tensors, and a virtual operator that
//! takes and gives its state like any other value.

use std::ops::Range;

use super::gemm::Matrix;
use super::matmul::is_quantized;
use crate::ir::DType::{F32, I16};
use crate::ir::operators::Activation;
use crate::ir::{
    self, Bits, Builtin, Dim, Dims, Effect, Encoded, Encoding, Fact, Integers, Operand, Operands,
    Operator, QuantParams, Run, Scaling, Takes, Tensor, Value, may_equal, no_effect, operands,
    option, options,
};
use crate::support::diagnostic::{Result, bail, ensure, error};
use crate::support::schema::{ActivationFunctionType, BuiltinOperator as B};

/// Which axis of the input counts the steps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Steps {
    /// The input is `[batch, in]`.
    One,
    /// `[time, batch, in]`
    TimeMajor,
    /// `[batch, time, in]`
    BatchMajor,
}

impl Steps {
    pub(super) fn of(is_time_major: bool) -> Self {
        if is_time_major { Self::TimeMajor } else { Self::BatchMajor }
    }

    pub fn time_axis(self) -> usize {
        usize::from(self == Self::BatchMajor)
    }

    pub fn batch_axis(self) -> usize {
        usize::from(self == Self::TimeMajor)
    }
}

/// LSTM or UNIDIRECTIONAL_SEQUENCE_LSTM. Without an input gate, that is 1 minus the forget gate.
/// Recurrent weights that are vectors are diagonals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lstm {
    pub steps: Steps,
    /// Of the candidate and of the cell's output. Gates are always sigmoid.
    pub activation: Activation,
    /// The bound on the cell state, or 0 for none.
    pub cell_clip: f32,
    /// In an integer model, the quantizations of h and c.
    pub quants: Option<[QuantParams; 2]>,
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
                        quant: self.quants.map(|_| Self::GATE_GRID),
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
            self.quants.iter().for_each(|_| Self::GATE_GRID.snap(sums));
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
                let cell_quant = self.quants.map(|[_, of_c]| of_c);
                let rounded = |x: f32| cell_quant.map_or(x, |quant| quant.real(quant.level(x)));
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
                self.quants.iter().for_each(|[of_h, _]| of_h.snap(h));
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
            self.quants.map(|[of_h, _]| [&[Self::GATE_GRID; 4][..], &[of_h]].concat());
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
        Some(Self { steps, activation, cell_clip, quants: h.quant.zip(c.quant).map(Into::into) })
    }

    fn integers(&self) -> Integers {
        match (self.steps, self.activation) {
            (Steps::TimeMajor | Steps::BatchMajor, Activation::Tanh) => {
                Scaling::Layer.only(Bits::Eight, (1, "2.7.0"))
            }
            _ => Integers::NONE,
        }
    }

    fn steps_per_element(&self, x: Operands<Fact>) -> i64 {
        4 * depth(x, [Self::INPUT, Self::OUTPUT_STATE])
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
    pub const LEAST_VARIANCE: f32 = 1e-8;

    /// In which the integer kernel sums what goes into each gate.
    const GATE_GRID: QuantParams = QuantParams::new(I16, 1.0 / 4096.0, 0);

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

    fn steps_per_element(&self, x: Operands<Fact>) -> i64 {
        depth(x, [Self::INPUT, Self::STATE])
    }
}

/// Virtual: an [`Lstm`] or an [`Rnn`] whose state operands are its first state. One row of that may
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

/// A kernel that runs over a sequence.
pub trait Cell: Operator {
    /// The operands that hold h, and c if there is one.
    const STATES: &[usize];

    fn steps(&self) -> Steps;
}

impl Cell for Lstm {
    const STATES: &[usize] = &[Self::OUTPUT_STATE, Self::CELL_STATE];

    fn steps(&self) -> Steps {
        self.steps
    }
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

    fn steps_per_element(&self, x: Operands<Fact>) -> i64 {
        self.kernel.steps_per_element(x)
    }
}

fn check_shapes(
    x: Operands<Fact>,
    slots: impl IntoIterator<Item = usize>,
    shape: &[Dim],
) -> Result<()> {
    for (slot, found) in slots.into_iter().filter_map(|slot| Some((slot, x.get(slot)?))) {
        ensure!(
            may_equal(found.dims(), shape),
            InvalidModel,
            "operand {slot} must have shape {}, not {found}",
            Dims(shape)
        );
    }
    Ok(())
}

/// The fact of the outputs. `states` has each state's operand and its width, with h first.
fn sequence(
    steps: Steps,
    x: Operands<Fact>,
    features: Dim,
    states: &[(usize, Dim)],
) -> Result<Vec<Fact>> {
    let [input] = x.first();
    let (mut shape, rank) = (input.dims().to_vec(), if steps == Steps::One { 2 } else { 3 });
    let fits = input.dtype == F32 && shape.len() == rank && shape[rank - 1].may_equal(features);
    ensure!(
        fits,
        InvalidModel,
        "the input must be float32 of rank {rank} with {features} features, not {input}"
    );
    for &(slot, width) in states {
        let [rows, _] = x[slot].of_rank("a state")?;
        check_shapes(
            x,
            [slot],
            &[if rows.is(1) { rows } else { shape[steps.batch_axis()] }, width],
        )?;
    }
    shape[rank - 1] = states[0].1;
    Ok(vec![Fact::new(F32, shape)])
}

/// The widths of these operands together.
fn depth(x: Operands<Fact>, slots: [usize; 2]) -> i64 {
    slots.iter().filter_map(|&slot| x[slot].dims().last()?.fixed()).sum()
}

/// Calls `step` with the input's rows at each time. Gives the sequence of h, and the last states.
fn unroll<const N: usize>(
    steps: Steps,
    x: Operands<Tensor>,
    states: [usize; N],
    run: &Run,
    mut step: impl FnMut(&[f32], &mut [Vec<f32>; N]),
) -> Result<Vec<Tensor>> {
    let ([input], shape) = (x.first(), run.shape()?);
    let order = if steps == Steps::BatchMajor { [1, 0, 2] } else { [0, 1, 2] };
    let input = input
        .reshape(&[&[1], input.shape()].concat()[input.shape().len() - 2..])?
        .transpose(&order)?;
    let ([time, batch, features], input) =
        ([0, 1, 2].map(|axis| input.shape()[axis]), input.f32s()?);
    let shapes = states.map(|slot| [batch, x[slot].shape()[1]]);
    let mut state = [const { Vec::new() }; N];
    for (number, slot) in states.into_iter().enumerate() {
        state[number] = x[slot].broadcast(&shapes[number])?.f32s()?.to_vec();
    }
    let mut sequence = Vec::new();
    for at in (0..time).filter(|_| batch > 0) {
        step(&input[(at * batch * features) as usize..], &mut state);
        sequence.extend_from_slice(&state[0]);
    }
    let sequence = Tensor::from_f32s(F32, &[time, batch, shapes[0][1]], sequence)?
        .transpose(&order)?
        .reshape(&shape);
    let finals =
        state.into_iter().zip(shapes).map(|(last, shape)| Tensor::from_f32s(F32, &shape, last));
    [sequence].into_iter().chain(finals).collect()
}

fn matrix(x: Operands<Tensor>, slot: usize, run: &mut Run) -> Result<std::sync::Arc<Matrix>> {
    let fast = run.machine.is_fast();
    run.prepared(slot, &x[slot], || Matrix::new(&x[slot], fast))
}

/// `x` may have more rows than `results`.
fn multiply(matrix: &Matrix, is_hybrid: bool, x: &[f32], results: &mut [f32]) {
    let read = results.len() / matrix.outputs.max(1) * matrix.depth;
    match is_hybrid {
        true => matrix.multiply(&round_rows(&x[..read], matrix.depth), results),
        false => matrix.multiply(x, results),
    }
}

/// What a hybrid kernel makes of its input: each row gets 8 bits over its own range.
pub fn round_rows(elements: &[f32], width: usize) -> Vec<f32> {
    let mut rounded = elements.to_vec();
    for row in rounded.chunks_mut(width.max(1)) {
        QuantParams::covering(ir::Range::of(row), Bits::Eight).snap(row);
    }
    rounded
}

fn vector(x: Operands<Tensor>, slot: Option<usize>) -> Result<Option<Vec<f32>>> {
    slot.and_then(|slot| x.get(slot)).map(|x| Ok(x.f32s()?.to_vec())).transpose()
}

struct Gate {
    input: std::sync::Arc<Matrix>,
    /// The matrix, or else the diagonal.
    recurrent: Result<std::sync::Arc<Matrix>, Vec<f32>>,
    bias: Vec<f32>,
    peephole: Option<Vec<f32>>,
    norm: Option<Vec<f32>>,
    /// In the integer kernel, that of the input's share of the sum with the bias, and of the state's.
    quant: Option<QuantParams>,
    /// Whether the weights are int8 in a float model.
    is_hybrid: bool,
}

impl Gate {
    fn new(
        x: Operands<Tensor>,
        [input, recurrent, bias]: [usize; 3],
        run: &mut Run,
    ) -> Result<Self> {
        let recurrent =
            match x.get(recurrent).ok_or_else(|| error!(InvalidModel, "a gate is incomplete"))? {
                diagonal if diagonal.shape().len() == 1 => Err(diagonal.f32s()?.to_vec()),
                _ => Ok(matrix(x, recurrent, run)?),
            };
        let is_hybrid = x[input].scales().is_some();
        let (input, bias) = (matrix(x, input, run)?, vector(x, Some(bias))?);
        let bias = bias.unwrap_or_else(|| vec![0.0; input.outputs]);
        Ok(Self { input, recurrent, bias, peephole: None, norm: None, quant: None, is_hybrid })
    }

    /// What goes into the gate's activation, for each row of the batch.
    fn sums(&self, x: &[f32], h: &[f32], c: &[f32]) -> Vec<f32> {
        let units = self.input.outputs;
        let rows = h.len() / self.recurrent.as_ref().map_or(units, |matrix| matrix.depth).max(1);
        let (mut sums, mut from_h) = (vec![0.0; rows * units], vec![0.0; rows * units]);
        multiply(&self.input, self.is_hybrid, x, &mut sums);
        if let Some(stored) = self.quant.map(QuantParams::nearest) {
            for (sum, bias) in sums.iter_mut().zip(self.bias.iter().cycle()) {
                *sum = stored(*sum + bias) - bias;
            }
        }
        let mut add = |weights: &[f32], state: &[f32]| {
            sums.iter_mut()
                .zip(state)
                .zip(weights.iter().cycle())
                .for_each(|((sum, x), w)| *sum += w * x);
        };
        match &self.recurrent {
            Ok(matrix) => {
                multiply(matrix, self.is_hybrid, h, &mut from_h);
                self.quant.iter().for_each(|quant| quant.snap(&mut from_h));
                add(&[1.0], &from_h);
            }
            Err(diagonal) => add(diagonal, h),
        }
        self.peephole.iter().for_each(|weights| add(weights, c));
        for row in sums.chunks_mut(units.max(1)) {
            if let Some(scales) = &self.norm {
                let mean = row.iter().sum::<f32>() / units as f32;
                let variance =
                    row.iter().map(|x| (x - mean) * (x - mean)).sum::<f32>() / units as f32;
                let factor = (variance + Lstm::LEAST_VARIANCE).sqrt().recip();
                row.iter_mut().zip(scales).for_each(|(x, scale)| *x = (*x - mean) * factor * scale);
            }
            Activation::None.after_bias(Some(&self.bias), row);
        }
        sums
    }
}
