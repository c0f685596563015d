//! Writes a layer that has no body of its own in ordinary operators, for a runtime without its kernel.

use super::Layer;
use super::layer::{Outputs, check_form};
use crate::fuse::decision::{Checked, Fused};
use crate::ir::build::{
    Arithmetic, Fills, Formulas, Gathers, Joins, Lists, Loops, Products, Reductions, Reshapes,
    Sizes, Term, Transposes,
};
use crate::ir::operators::{Activation, Binary, Cell, Lstm, Reduction, Rnn, Unary};
use crate::ir::rule::require;
use crate::ir::{Builder, DType, Fact, Value};
use crate::options::profile::Recurrence;
use crate::support::diagnostic::Result;

/// One step of the kernel with these `operands`, whose input is `[batch, in]`. Gives the next states.
pub fn step(
    b: &mut Builder,
    operands: &[Value],
    activation: Activation,
    cell_clip: f32,
) -> Result<Vec<Value>> {
    step_with(b, operands, activation, cell_clip, None)
}

/// `sums` has what goes into the activation of each gate, if that has been computed.
fn step_with(
    b: &mut Builder,
    operands: &[Value],
    activation: Activation,
    cell_clip: f32,
    sums: Option<Vec<Value>>,
) -> Result<Vec<Value>> {
    let activate =
        |b: &mut Builder, x| activation.as_unary().map_or(Ok(x), |kind| b.unary(kind, x));
    if let &[x, weights, recurrent, bias, h] = operands {
        let (new, old) =
            (b.fully_connected(x, weights, Some(bias))?, b.fully_connected(h, recurrent, None)?);
        let sum = b.add(new, old)?;
        return Ok(vec![activate(b, sum)?]);
    }
    let given = |slot: usize| Some(operands[slot]).filter(|&value| value != Value::ABSENT);
    let sum = |b: &mut Builder, number: usize, peephole| match &sums {
        Some(sums) => Ok(sums[number]),
        None => gate_input(b, operands, number, peephole),
    };
    let gate = |b: &mut Builder, number: usize, peephole: usize, c: Value| {
        let sum = sum(b, number, given(peephole).map(|weights| [weights, c]))?;
        b.unary(Unary::Logistic, sum)
    };
    let c = operands[Lstm::CELL_STATE];
    let kept = gate(b, 1, Lstm::CELL_TO_FORGET, c)?;
    let entered = match given(Lstm::INPUT_TO_INPUT) {
        Some(_) => gate(b, 0, Lstm::CELL_TO_INPUT, c)?,
        None => b.formula([kept], |[kept]| 1.0 - kept)?,
    };
    let candidate = sum(b, 2, None)?;
    let candidate = activate(b, candidate)?;
    let c = b.formula([kept, c, entered, candidate], |[f, c, i, g]| {
        let (c, clip) = (f * c + i * g, f64::from(cell_clip));
        if clip > 0.0 { c.min(clip).max(-clip) } else { c }
    })?;
    let (open, squashed) = (gate(b, 3, Lstm::CELL_TO_OUTPUT, c)?, activate(b, c)?);
    let mut h = b.mul(open, squashed)?;
    if let Some(projection) = given(Lstm::PROJECTION) {
        h = b.fully_connected(h, projection, given(Lstm::PROJECTION_BIAS))?;
    }
    Ok(vec![h, c])
}

/// What goes into the four gates of a plain LSTM, from two products instead of eight. Narrow weights stay
/// apart, so that they can be stored as they were.
fn stacked_sums(b: &mut Builder, operands: &[Value]) -> Result<Option<Vec<Value>>> {
    require!(operands.len() == Lstm::NO_OPERANDS.len() && !Lstm::has_extras(b.facts(operands)));
    let groups =
        [Lstm::INPUT_WEIGHTS, Lstm::RECURRENT_WEIGHTS, Lstm::BIASES].map(|slots| &operands[slots]);
    let is_plain = |x: &Fact| x.tensor().is_some_and(|x| x.narrow_source().is_none());
    require!(groups.iter().all(|gates| b.facts(gates).iter().filter(|x| is_plain(x)).count() == 4));
    let [input, recurrent, bias] = groups.map(|gates| b.concat(gates, 0));
    let new = b.fully_connected(operands[Lstm::INPUT], input?, Some(bias?))?;
    let old = b.fully_connected(operands[Lstm::OUTPUT_STATE], recurrent?, None)?;
    let sums = b.add(new, old)?;
    b.split_evenly(sums, 1, 4).map(Some)
}

/// What goes into the activation of gate `number`. A peephole is its weights and the cell state.
fn gate_input(
    b: &mut Builder,
    operands: &[Value],
    number: usize,
    peephole: Option<[Value; 2]>,
) -> Result<Value> {
    let [input, recurrent, bias, scale] =
        [Lstm::INPUT_WEIGHTS, Lstm::RECURRENT_WEIGHTS, Lstm::BIASES, Lstm::NORMS]
            .map(|slots| operands[slots][number]);
    let is_normalized = scale != Value::ABSENT;
    let new = b.fully_connected(operands[Lstm::INPUT], input, (!is_normalized).then_some(bias))?;
    let old = match b.rank(recurrent) {
        1 => b.mul(operands[Lstm::OUTPUT_STATE], recurrent)?,
        _ => b.fully_connected(operands[Lstm::OUTPUT_STATE], recurrent, None)?,
    };
    let mut sum = b.add(new, old)?;
    if let Some([weights, c]) = peephole {
        sum = b.formula([sum, weights, c], |[sum, weights, c]| sum + c * weights)?;
    }
    if !is_normalized {
        return Ok(sum);
    }
    b.formula([sum, scale, bias], |[sum, scale, bias]| {
        let centred = sum - mean(sum);
        centred
            * (mean(centred.square()) + f64::from(Lstm::LEAST_VARIANCE)).unary(Unary::Rsqrt)
            * scale
            + bias
    })
}

fn mean(rows: Term) -> Term {
    rows.apply(|b, rows| b.reduce(Reduction::Mean, rows, &[1], true))
}

impl Layer {
    /// The fused layer if `form` allows it, and else a loop. It also says which, for the report.
    pub fn emit_any(&self, b: &mut Builder, form: Recurrence) -> Result<(Checked<Fused>, Outputs)> {
        let state = Vec::from_iter(self.state().into_iter().map(|value| b.fact(value)));
        let outcome = check_form(form, &state).and_then(|()| self.summary(b, form));
        let outputs = if outcome.is_ok() { self.emit(b, form)? } else { self.emit_loop(b, form)? };
        Ok((outcome, outputs))
    }

    /// A loop, which is then rewritten like one from the source.
    pub fn emit_loop(&self, b: &mut Builder, form: Recurrence) -> Result<Outputs> {
        let order: &[usize] = if self.time_major { &[0, 1, 2] } else { &[1, 0, 2] };
        let slots = if self.is_lstm() { Lstm::STATES } else { Rnn::STATES };
        let mut operands = self.operands.clone();
        let rows = b.transpose(operands[Lstm::INPUT], order)?;
        operands[Lstm::INPUT] = rows;
        for &slot in slots {
            let sizes = [b.dim(rows, 1)?, b.dim(operands[slot], 1)?];
            operands[slot] =
                b.pack(&sizes, 0).and_then(|sizes| b.broadcast_to(operands[slot], sizes))?;
        }
        // A body sees only its variables, and the constants that it holds itself.
        let constants = Vec::from_iter((0..operands.len()).map(|slot| {
            let is_fixed = operands[slot] != Value::ABSENT && !slots.contains(&slot);
            is_fixed.then(|| b.tensor(operands[slot]).cloned()).flatten()
        }));
        let carried = (0..operands.len())
            .filter(|&slot| operands[slot] != Value::ABSENT && constants[slot].is_none());
        let carried = Vec::from_iter(carried);
        let count = b.dim(rows, 0)?;
        let list = b.blank_rows(DType::F32, count, &b.shape(operands[slots[0]]))?;
        let initial = Vec::from_iter(
            [b.int(0), count, list].into_iter().chain(carried.iter().map(|&slot| operands[slot])),
        );
        let cond = |b: &mut Builder, v: &[Value]| b.binary(Binary::Less, v[0], v[1]);
        let results = b.while_loop(&initial, cond, |b, v| {
            let constant = |tensor: &Option<_>| {
                tensor.clone().map_or(Value::ABSENT, |tensor| b.constant(tensor))
            };
            let mut inner = Vec::from_iter(constants.iter().map(constant));
            carried.iter().zip(&v[3..]).for_each(|(&slot, &value)| inner[slot] = value);
            let mut of_step = inner.clone();
            of_step[Lstm::INPUT] = b.gather(inner[Lstm::INPUT], v[0], 0, 0)?;
            // In an integer model each gate gains from a range of its own.
            let sums = if form.bits.is_none() { stacked_sums(b, &of_step)? } else { None };
            let states = step_with(b, &of_step, self.activation, self.cell_clip, sums)?;
            slots.iter().zip(&states).for_each(|(&slot, &state)| inner[slot] = state);
            let output = b.expand_dims(states[0], 0)?;
            let next =
                [b.with_scalar(Binary::Add, v[0], 1.0)?, v[1], b.write_rows(v[2], output, v[0])?];
            Ok(next.into_iter().chain(carried.iter().map(|&slot| inner[slot])).collect())
        })?;
        let states = carried.iter().zip(&results[3..]).filter(|(slot, _)| slots.contains(slot));
        Ok(Outputs {
            sequence: b.transpose(results[2], order)?,
            states: states.map(|(_, &state)| state).collect(),
        })
    }
}
