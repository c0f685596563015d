//! One description of a recurrent layer, however the source spells it.

use crate::backends::RecurrentKernels;
use crate::fuse::decision::{Checked, Decline, Declined, Fused};
use crate::ir::build::{Arithmetic, Sizes, Slices};
use crate::ir::operators::{
    Activation, Binary, BroadcastArgs, BroadcastTo, Cell, Fill, Lstm, LstmQuants, Recurrent, Rnn,
    Steps,
};
use crate::ir::{Builder, DType, Dim, Fact, Takes, Value, fixed_dims, may_be_empty};
use crate::options::RnnForm;
use crate::options::profile::Recurrence;
use crate::support::diagnostic::{Result, ensure};

pub const FREE_BATCH: &str = "the bare op of --rnn fused-keep-state cannot resize its state; pin the batch with --input-shape";

/// Weights `[units, in]` and `[units, units]`, and a bias `[units]`. Recurrent weights `[units]`
/// are a diagonal.
pub struct Gate {
    pub input: Value,
    pub recurrent: Value,
    pub bias: Value,
}

pub struct Layer {
    /// Those of [`Lstm`] or of [`Rnn`], with the initial state.
    pub operands: Vec<Value>,
    /// Whether the input is `[time, batch, in]`, and not `[batch, time, in]`.
    pub time_major: bool,
    pub activation: Activation,
    /// The bound on an LSTM's cell state, or 0 for none.
    pub cell_clip: f32,
    /// If the source has them.
    pub quants: Option<LstmQuants>,
}

pub struct Outputs {
    /// Laid out like the input.
    pub sequence: Value,
    pub states: Vec<Value>,
}

/// Whether `form` lets a layer with this initial state be fused.
pub fn check_form(form: Recurrence, state: &[&Fact]) -> Checked<()> {
    let asked = |what| Err(Declined::new(Decline::ByOption, format!("--rnn {what} was asked for")));
    match form.asked {
        None if form.kernels() == RecurrentKernels::None => {
            return Err(Declined::new(Decline::ByOption, form.why_not_fused()));
        }
        None | Some(RnnForm::Fused) => {}
        Some(RnnForm::Loop) => return asked("loop"),
        Some(RnnForm::Unrolled) => return asked("unrolled"),
        Some(RnnForm::FusedKeepState) => {
            for fact in state {
                ensure!(fixed_dims(fact.dims()).is_some(), FusionDeclined, "{FREE_BATCH}");
                ensure!(
                    is_zeros(fact),
                    FusionDeclined,
                    "the bare op of --rnn fused-keep-state can start only from zeros"
                );
            }
        }
    }
    Ok(())
}

fn is_zeros(fact: &Fact) -> bool {
    let stored = fact.tensor().map(|tensor| tensor.splat_element().unwrap_or(tensor));
    stored.is_some_and(|stored| stored.floats().is_ok_and(|all| all.iter().all(|&x| x == 0.0)))
}

fn holds_zeros(b: &Builder, x: Value) -> bool {
    is_zeros(b.fact(b.operands_of(x, Fill).map_or(x, |[_, element]| element)))
}

/// What tells the fused kernels and their variants apart.
#[derive(Clone, Copy, PartialEq)]
pub struct Variant {
    pub is_lstm: bool,
    pub activation: Activation,
    /// Diagonal recurrent weights, coupled gates, peepholes or a projection.
    pub has_extras: bool,
}

impl Variant {
    pub const PLAIN_LSTM: Self =
        Self { is_lstm: true, activation: Activation::Tanh, has_extras: false };
}

/// A note that says nothing about results.
pub const LACKED_BY_MICRO: &str = "TFLite Micro lacks this kernel. For it, use --target micro.";

/// The operator and the notes for the report, unless the target lacks the kernel.
pub fn summary(variant: Variant, form: Recurrence) -> Checked<Fused> {
    if form.asked.is_none()
        && form.kernels() == RecurrentKernels::PlainLstm
        && variant != Variant::PLAIN_LSTM
    {
        return Err(Declined::new(Decline::ByOption, form.why_not_fused()));
    }
    let mut notes = Vec::new();
    if form.is(RnnForm::FusedKeepState) {
        notes.push(
            "The state carries over: the app must reset the variable tensors before each sequence.",
        );
    }
    if variant != Variant::PLAIN_LSTM {
        notes.push(LACKED_BY_MICRO);
    }
    let operator = if variant.is_lstm {
        "UNIDIRECTIONAL_SEQUENCE_LSTM"
    } else {
        "UNIDIRECTIONAL_SEQUENCE_RNN"
    };
    Ok((operator.into(), notes.into_iter().map(String::from).collect()))
}

impl Layer {
    /// One gate makes a simple RNN. Four, in the order input, forget, candidate, output, an LSTM.
    pub fn of_gates(
        input: Value,
        time_major: bool,
        gates: &[Gate],
        activation: Activation,
        state: Vec<Value>,
    ) -> Self {
        if let [Gate { input: weights, recurrent, bias }] = *gates {
            return Self {
                operands: vec![input, weights, recurrent, bias, state[0]],
                time_major,
                activation,
                cell_clip: 0.0,
                quants: None,
            };
        }
        let mut operands = Lstm::NO_OPERANDS.to_vec();
        (operands[Lstm::INPUT], operands[Lstm::OUTPUT_STATE], operands[Lstm::CELL_STATE]) =
            (input, state[0], state[1]);
        for (number, gate) in gates.iter().enumerate() {
            operands[Lstm::INPUT_WEIGHTS][number] = gate.input;
            operands[Lstm::RECURRENT_WEIGHTS][number] = gate.recurrent;
            operands[Lstm::BIASES][number] = gate.bias;
        }
        Self { operands, time_major, activation, cell_clip: 0.0, quants: None }
    }

    pub(super) fn is_lstm(&self) -> bool {
        self.operands.len() == Lstm::OPERANDS.len()
    }

    /// The initial h, and for an LSTM the initial c.
    pub fn state(&self) -> Vec<Value> {
        let slots = if self.is_lstm() { Lstm::STATES } else { Rnn::STATES };
        slots.iter().map(|&slot| self.operands[slot]).collect()
    }

    pub fn summary(&self, b: &Builder, form: Recurrence) -> Checked<Fused> {
        let is_lstm = self.is_lstm();
        let has_extras = is_lstm && Lstm::has_extras(b.facts(&self.operands));
        summary(Variant { is_lstm, activation: self.activation, has_extras }, form)
    }

    /// Whether `form` lets the layer be fused with its first state, if it `gives_cell_state` or not.
    pub(super) fn check_state(
        &self,
        b: &Builder,
        form: Recurrence,
        gives_cell_state: bool,
    ) -> Checked<()> {
        if form.fuses_only_from_zeros()
            && (gives_cell_state || !self.state().into_iter().all(|first| holds_zeros(b, first)))
        {
            let reason =
                "the int8 kernel of CMSIS-NN starts only from zeros, and gives no cell state";
            return Err(Declined::new(Decline::ByOption, reason));
        }
        Ok(())
    }

    pub fn emit(&self, b: &mut Builder, form: Recurrence) -> Result<Outputs> {
        let steps = if self.time_major { Steps::TimeMajor } else { Steps::BatchMajor };
        let (activation, app_resets, mut operands) =
            (self.activation, form.is(RnnForm::FusedKeepState), self.operands.clone());
        operands[Lstm::INPUT] = self.input_for_each_state(b, steps.batch_axis())?;
        let mut results = match self.is_lstm() {
            true => b.push_many(
                Recurrent {
                    kernel: Lstm {
                        steps,
                        activation,
                        cell_clip: self.cell_clip,
                        quants: self.quants,
                    },
                    app_resets,
                },
                &operands,
            )?,
            false => {
                b.push_many(Recurrent { kernel: Rnn { steps, activation }, app_resets }, &operands)?
            }
        };
        let sequence = results.remove(0);
        if !may_be_empty(&b.shape(sequence)[steps.time_axis()..][..1]) {
            // As a slice, the last h can merge with what reads it.
            results[0] = b.index_axis(sequence, steps.time_axis(), -1)?;
        }
        Ok(Outputs { sequence, states: results })
    }

    /// What a variable holds at the end that starts as `first`, and to which each step copies state
    /// `number`. Keras keeps its last output so. Without a step that is not the `last` state.
    pub fn last_copy(
        &self,
        b: &mut Builder,
        number: usize,
        first: Value,
        last: Value,
    ) -> Result<Value> {
        let (input, time) = (self.operands[Lstm::INPUT], usize::from(!self.time_major));
        let state = self.state()[number];
        let starts_alike = first == state || holds_zeros(b, first) && holds_zeros(b, state);
        if starts_alike || !may_be_empty(&b.shape(input)[time..=time]) {
            return Ok(last);
        }
        let (steps, zero) = (b.dim(input, time)?, b.int(0));
        let has_run = b.binary(Binary::Greater, steps, zero)?;
        b.select(has_run, last, first)
    }

    /// The source broadcasts a batch of one sequence over a larger batch of initial states.
    fn input_for_each_state(&self, b: &mut Builder, batch_axis: usize) -> Result<Value> {
        let (input, state) = (self.operands[Lstm::INPUT], self.state());
        let mut shape = b.shape(input);
        let batch = shape[batch_axis];
        let may_exceed = |rows: Dim| rows != batch && !rows.is(1) && batch.may_equal(Dim::Fixed(1));
        let larger = state.iter().filter(|&&first| may_exceed(b.shape(first)[0]));
        let mut sizes = None;
        for first in Vec::from_iter(larger.copied()) {
            let mut wanted = [Dim::Fixed(1); 3];
            wanted[batch_axis] = b.shape(first)[0];
            shape[batch_axis] = wanted[batch_axis].fixed().into();
            let so_far = sizes.map_or_else(|| b.shape_tensor(input), Ok)?;
            let operands = [so_far, b.dims_vector(&wanted)?];
            sizes = Some(b.push_as(BroadcastArgs, &operands, b.fact(so_far).without_value())?);
        }
        let Some(sizes) = sizes else { return Ok(input) };
        b.push_as(BroadcastTo, &[input, sizes], Fact::new(DType::F32, shape))
    }
}
