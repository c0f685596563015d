//! The fused LSTM and RNN kernels, as layers again, whose form the target and `--rnn` pick.
//!
//! A state that some operator has written is the layer's first state. One that carries over between calls
//! stays in its variable tensor where the target has the kernel, and else moves to a resource variable.

use crate::backends::RecurrentKernels;
use crate::frontend::lower::Lowering;
use crate::fuse::decision::Decision;
use crate::fuse::recurrent::{self, Layer, check_form};
use crate::ir::operators::{Cell, KeptState, Lstm, LstmQuants, Rnn, Steps};
use crate::ir::{Builder, DType, Fact, Op, Tensor, Value};
use crate::options::profile::Recurrence;
use crate::options::{Options, RnnForm};
use crate::support::diagnostic::{Result, ensure, error};

/// The tanh of the int8 LSTM takes a cell state of 0 to 6 whole bits.
const CELL_SCALES: std::ops::RangeInclusive<f32> = 1.0 / 32768.0..=1.0 / 512.0;

impl Lowering<'_> {
    /// Gives the kernel's result, and then its last states.
    pub(super) fn recurrent_layer(
        &mut self,
        b: &mut Builder,
        op: &Op,
        inputs: &[Value],
        declared: &[Fact],
    ) -> Result<Option<Vec<Value>>> {
        let kept = |b: &Builder, x: Value| {
            (x != Value::ABSENT)
                .then(|| b.made_by::<KeptState>(x))
                .flatten()
                .map(|(it, _)| it.shape)
        };
        let (form, mut operands) = (self.options.recurrence(), inputs.to_vec());
        let (steps, activation, cell_clip, slots) = match (op.get(), op.get()) {
            (Some(&Lstm { steps, activation, cell_clip, .. }), _) => {
                operands.resize(Lstm::NO_OPERANDS.len(), Value::ABSENT);
                (steps, activation, cell_clip, Lstm::STATES)
            }
            (_, Some(&Rnn { steps, activation })) => (steps, activation, 0.0, Rnn::STATES),
            _ => {
                // An unrolled loop, or a layer that is written as a loop, would lose the variable tensor.
                let is_rewritten = self.depth > 0 || form.bits.is_some();
                ensure!(
                    !is_rewritten || inputs.iter().all(|&x| kept(b, x).is_none()),
                    UnsupportedUse,
                    "its state cannot be kept in a loop, in a branch or in an integer model"
                );
                return Ok(None);
            }
        };
        op.infer(b.facts(inputs))?;
        let shapes = Vec::from_iter(slots.iter().filter_map(|&slot| kept(b, operands[slot])));
        let is_whole = shapes.is_empty() || shapes.len() == slots.len();
        ensure!(is_whole, UnsupportedUse, "only a part of its state carries over between calls");
        let quants = op
            .get()
            .and_then(|lstm: &Lstm| lstm.quants)
            .filter(|_| self.options.prequantized.is_some());
        let mut layer = Layer {
            operands,
            time_major: steps == Steps::TimeMajor,
            activation,
            cell_clip,
            quants,
        };
        let start_from = |layer: &mut Layer, state: &[Value]| {
            slots.iter().zip(state).for_each(|(&slot, &first)| layer.operands[slot] = first);
        };
        let keeps = !shapes.is_empty()
            && (steps == Steps::One
                || form.asked.is_none_or(|form| form == RnnForm::FusedKeepState));
        let is_bare = keeps && self.depth == 0 && has_bare_kernel(b, &layer, steps, form);
        if let Some(Lstm { quants: Some(LstmQuants { hidden, state, cell }), .. }) = op.get() {
            let is_as_in_source =
                is_bare && quants.is_some() && form.target.integers().keeps_lstm_state;
            let is_sound = declared.first().is_some_and(|y| y.quant == Some(*state))
                && state.gap(*hidden).is_none()
                && CELL_SCALES.contains(&cell.scale);
            if !is_sound && !is_as_in_source {
                let error = error!(
                    UnsupportedUse,
                    "LiteRT's int8 kernel ignores some of its scales, so no other form gives the same results"
                );
                return Err(error.with_help("convert the float model that it was made from"));
            }
        }
        let Options { calibration, keep_float, .. } = self.options;
        let has_ranges = calibration.is_some() || !keep_float.is_empty();
        if keeps && quants.is_some() && !form.target.integers().keeps_lstm_state && !has_ranges {
            let error = error!(
                UnsupportedByTarget,
                "its state carries over between calls, which the int8 kernel of CMSIS-NN cannot do. \
                 A loop can, but the file has no ranges for its gates"
            );
            return Err(error.with_help(
                "pass --rnn fused if each call is to start from zeros, and else --calibration",
            ));
        }
        if is_bare && steps == Steps::One {
            return b.push_many(op.clone(), inputs).map(Some);
        }
        let mut decisions = Vec::new();
        let mut emit = |b: &mut Builder, layer: &Layer, form| match steps {
            Steps::One => recurrent::step(b, &layer.operands, activation, cell_clip)
                .map(|next| [&next[..1], &next].concat()),
            _ => over_sequence(b, layer, form, &mut decisions),
        };
        let results = if keeps && !is_bare {
            let form = Recurrence { asked: None, ..form };
            self.resources.with_state(b, &shapes, &[], |b, state| {
                start_from(&mut layer, state);
                emit(b, &layer, form).map(|results| [&results, &results[1..]].concat())
            })?
        } else {
            let zeros =
                shapes.iter().map(|shape| Ok(b.constant(Tensor::zeros(DType::F32, shape)?)));
            start_from(&mut layer, &zeros.collect::<Result<Vec<_>>>()?);
            let asked = if is_bare { Some(RnnForm::FusedKeepState) } else { form.asked };
            emit(b, &layer, Recurrence { asked, ..form })?
        };
        self.decisions.append(&mut decisions);
        Ok(Some(results))
    }
}

/// The int8 kernel of CMSIS-NN does not keep its state, so an integer model gets it only on request, or
/// if the source has it.
fn has_bare_kernel(b: &Builder, layer: &Layer, steps: Steps, form: Recurrence) -> bool {
    match (form.asked, steps) {
        (Some(asked), _) => matches!(asked, RnnForm::Fused | RnnForm::FusedKeepState),
        (None, Steps::One) => form.kernels() == RecurrentKernels::All,
        (None, _) => {
            (form.bits.is_none()
                || layer.quants.is_some() && form.target.integers().keeps_lstm_state)
                && check_form(form, &[]).and_then(|()| layer.summary(b, form)).is_ok()
        }
    }
}

fn over_sequence(
    b: &mut Builder,
    layer: &Layer,
    form: Recurrence,
    decisions: &mut Vec<Decision>,
) -> Result<Vec<Value>> {
    let (outcome, outputs) = layer.emit_any(b, form)?;
    decisions.push(Decision::on_layer(&b.origin, b.origin.op(), outcome));
    Ok([vec![outputs.sequence], outputs.states].concat())
}
