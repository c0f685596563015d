//! One description of a recurrent layer, and the fused op that computes it.
//!
//! The kernels keep their state in variable tensors, which carry over between invocations. To start
//! from the source's initial state each time, an ordinary operator writes that tensor first. This
//! rests on undocumented behaviour of the runtime: `docs/recurrent.md` says which.

use crate::decision::{Checked, Decline, Declined, Fused};
use crate::diagnostic::{Result, ensure};
use crate::ir::op::{Activation, StateStart};
use crate::ir::{Builder, DType, Dim, Fact, Op, Value, fixed_dims};
use crate::options::RnnForm;

pub const FREE_BATCH: &str = "the bare op of --rnn fused-keep-state cannot resize its state; pin the batch with --input-shape";

/// Weights `[units, in]` and `[units, units]`, and a bias `[units]`. Recurrent weights `[units]`
/// are a diagonal.
pub struct Gate {
    pub input: Value,
    pub recurrent: Value,
    pub bias: Value,
}

pub struct Layer {
    /// `[time, batch, in]` if time-major, else `[batch, time, in]`.
    pub input: Value,
    pub time_major: bool,
    /// The kernel's operands between the input and the state, in its order.
    pub weights: Vec<Value>,
    pub activation: Activation,
    /// The initial h, and for an LSTM the initial c.
    pub state: Vec<Value>,
}

pub struct Outputs {
    /// Laid out like the input.
    pub sequence: Value,
    pub states: Vec<Value>,
}

/// Whether `form` lets a layer with this initial state be fused.
pub fn check_form(form: RnnForm, state: &[&Fact]) -> Checked<()> {
    let asked = |what| Err(Declined::new(Decline::ByOption, format!("--rnn {what} was asked for")));
    match form {
        RnnForm::Fused => {}
        RnnForm::Loop => return asked("loop"),
        RnnForm::Unrolled => return asked("unrolled"),
        RnnForm::FusedKeepState => {
            for fact in state {
                ensure!(fixed_dims(fact.dims()).is_some(), FusionDeclined, "{FREE_BATCH}");
                let stored = fact.tensor().map(|tensor| tensor.splat_element().unwrap_or(tensor));
                let zeros = stored
                    .is_some_and(|t| t.floats().is_ok_and(|all| all.iter().all(|&x| x == 0.0)));
                ensure!(
                    zeros,
                    FusionDeclined,
                    "the bare op of --rnn fused-keep-state can start only from zeros"
                );
            }
        }
    }
    Ok(())
}

/// The operator and the notes for the report.
pub fn summary(is_lstm: bool, activation: Activation, diagonal: bool, form: RnnForm) -> Fused {
    let mut notes = Vec::new();
    if form == RnnForm::FusedKeepState {
        notes.push(
            "The state carries over: the app must reset the variable tensors before each sequence.",
        );
    }
    if is_lstm && activation != Activation::Tanh {
        notes.push("TFLite Micro computes this activation wrongly. For it, use --rnn unrolled.");
    }
    if !is_lstm || diagonal {
        notes.push("TFLite Micro lacks this kernel. For it, use --rnn unrolled.");
    }
    let operator =
        if is_lstm { "UNIDIRECTIONAL_SEQUENCE_LSTM" } else { "UNIDIRECTIONAL_SEQUENCE_RNN" };
    (operator.into(), notes.into_iter().map(String::from).collect())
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
        let each = |part: fn(&Gate) -> Value| gates.iter().map(part);
        let absent =
            |count| std::iter::repeat_n(Value::ABSENT, if gates.len() == 1 { 0 } else { count });
        let (peepholes, projection) = (absent(3), absent(2));
        let products = each(|gate| gate.input).chain(each(|gate| gate.recurrent));
        let weights =
            products.chain(peepholes).chain(each(|gate| gate.bias)).chain(projection).collect();
        Self { input, time_major, weights, activation, state }
    }

    fn is_lstm(&self) -> bool {
        self.state.len() == 2
    }

    pub fn summary(&self, form: RnnForm) -> Fused {
        summary(self.is_lstm(), self.activation, false, form)
    }

    pub fn emit(&self, b: &mut Builder, form: RnnForm) -> Result<Outputs> {
        let (time_axis, batch_axis) = if self.time_major { (0, 1) } else { (1, 0) };
        let input = self.input_for_each_state(b, batch_axis)?;
        let mut shape = b.shape(input);
        let states = self.state.iter().map(|&first| start_state(b, first, input, batch_axis, form));
        let states = states.collect::<Result<Vec<_>>>()?;
        shape[2] = b.shape(states[0])[1];

        let mut operands = [&[input], &self.weights[..], &states].concat();
        let (activation, time_major) = (self.activation, self.time_major);
        let op = if self.is_lstm() {
            // Micro needs the four layer-norm operands to be there, even if absent.
            operands.extend([Value::ABSENT; 4]);
            let output_recurrence = self.weights[7];
            Op::SequenceLstm { activation, time_major, diagonal: b.rank(output_recurrence) == 1 }
        } else {
            Op::SequenceRnn { activation, time_major }
        };
        let sequence = b.push(op, &operands, Fact::new(DType::F32, shape))?;

        let mut finals = vec![b.index_axis(sequence, time_axis, -1)?];
        if let Some(&cell) = states.get(1) {
            let always = b.scalar(DType::Bool, 1.0)?;
            let fact = b.fact(cell).clone();
            finals.push(b.push(Op::ReadState, &[always, cell, finals[0]], fact)?);
        }
        Ok(Outputs { sequence, states: finals })
    }

    /// The source broadcasts a batch of one sequence over a larger batch of initial states.
    fn input_for_each_state(&self, b: &mut Builder, batch_axis: usize) -> Result<Value> {
        let mut shape = b.shape(self.input);
        let batch = shape[batch_axis];
        let may_exceed = |rows: Dim| rows != batch && !rows.is(1) && batch.may_equal(Dim::Fixed(1));
        let larger = self.state.iter().filter(|&&first| may_exceed(b.shape(first)[0]));
        let mut sizes = None;
        for first in Vec::from_iter(larger.copied()) {
            let mut wanted = [Dim::Fixed(1); 3];
            wanted[batch_axis] = b.shape(first)[0];
            shape[batch_axis] = wanted[batch_axis].fixed().into();
            let so_far = sizes.map_or_else(|| b.shape_tensor(self.input), Ok)?;
            let operands = [so_far, b.dims_vector(&wanted)?];
            sizes = Some(b.push(Op::BroadcastArgs, &operands, b.fact(so_far).without_value())?);
        }
        let Some(sizes) = sizes else { return Ok(self.input) };
        b.push(Op::BroadcastTo, &[self.input, sizes], Fact::new(DType::F32, shape))
    }
}

/// A variable tensor that holds `first`, with one row for each of the input's batch.
fn start_state(
    b: &mut Builder,
    first: Value,
    input: Value,
    batch_axis: usize,
    form: RnnForm,
) -> Result<Value> {
    let shape = [b.shape(input)[batch_axis], b.shape(first)[1]];
    let fact = Fact::new(DType::F32, shape);
    if form == RnnForm::FusedKeepState {
        return b.push(Op::State(StateStart::Kept), &[], fact);
    }
    let sizes = match fixed_dims(&shape) {
        Some(sizes) => b.int_vector(&sizes),
        None => {
            // PACK hides the sizes until the graph runs, which puts the state on the heap. Sizes
            // known earlier would leave it in the arena, where it can be overrun after a resize.
            let sizes = [b.dim(input, batch_axis)?, b.dim(first, 1)?];
            b.push(Op::Pack { axis: 0 }, &sizes, Fact::new(DType::I32, [Dim::Fixed(2)]))?
        }
    };
    let filled = b.producer(first).filter(|node| node.op == Op::Fill).map(|node| node.inputs[1]);
    match b.uniform(filled.unwrap_or(first)) {
        Some(number) => {
            let number = b.scalar(DType::F32, number)?;
            b.push(Op::State(StateStart::Filled), &[sizes, number], fact)
        }
        None => b.push(Op::State(StateStart::Copied), &[first, sizes], fact),
    }
}
