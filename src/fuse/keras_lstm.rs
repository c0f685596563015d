//! Keras 2's `lstm_*` and `indy_lstm_*` to UNIDIRECTIONAL_SEQUENCE_LSTM.

use super::signature::{Call, require};
use super::{Argument, Checked, Plan, Probe};
use crate::fuse::recurrent;
use crate::fuse::recurrent::{Gate, Layer, Variant};
use crate::ir::DType::F32;
use crate::ir::build::{Reshapes, Slices, Transposes};
use crate::ir::operators::Activation;
use crate::ir::source::Function;
use crate::ir::{Builder, Dim, Value};
use crate::options::profile::Recurrence;
use crate::support::diagnostic::Result;

/// The last result tells Keras which device ran the layer.
const RAN_ON_CPU: f64 = 1.0;

struct Settings {
    units: i64,
    time_major: bool,
    backwards: bool,
    /// Each unit sees only its own last output, and the recurrent kernel has a column per gate.
    independent: bool,
    last_step_only: bool,
    form: Recurrence,
}

pub fn check(call: &Call) -> Checked<Plan> {
    let form = call.options.recurrence();
    recurrent::check_form(form, &[])?;
    require!(call.args.len() != 7, "the layer takes a mask, which the kernel cannot apply");
    let [input, h, c, kernel, recurrent_kernel, bias] =
        call.arguments(["input", "h0", "c0", "kernel", "recurrent_kernel", "bias"])?;
    let [last, sequence, final_h, final_c, device] =
        call.results(["last_output", "sequence", "h", "c", "device"])?;
    let time_major = call.function.attrs.get("time_major")?;
    let backwards = call.function.attrs.get_or("go_backwards", false)?;
    let independent = call.annotation.name().starts_with("indy_");

    let [features, columns] = kernel.fixed_sizes(F32)?;
    require!(
        columns > 0 && columns % 4 == 0,
        "{kernel} must have 4 blocks of columns, not {}",
        kernel.fact
    );
    let units = columns / 4;
    let [first, second, width] = input.sizes(F32)?;
    require!(
        width.may_equal(Dim::Fixed(features)),
        "{input} must have {features} features, not {}",
        input.fact
    );
    let (steps, batch) = if time_major { (first, second) } else { (second, first) };
    require!(!steps.is(0), "{input} must have at least one step");
    let recurrent_columns = if independent { 4 } else { columns };
    recurrent_kernel.is(F32, &[Dim::Fixed(units), Dim::Fixed(recurrent_columns)])?;
    bias.is(F32, &[Dim::Fixed(columns)])?;
    let state = [batch, Dim::Fixed(units)];
    [h, c].into_iter().try_for_each(|first| first.is(F32, &state))?;
    [last, final_h, final_c].into_iter().try_for_each(|result| result.may_be(F32, &state))?;
    device.may_be(F32, &[])?;

    let declared_steps = sequence.fact.dims().get(usize::from(!time_major));
    let last_step_only =
        declared_steps.is_some_and(|dim| dim.is(1)) || stacks_one_step(call.function);
    let probe =
        probe([steps, batch, Dim::Fixed(features), Dim::Fixed(units)], time_major, independent);
    let steps = if last_step_only { Dim::Fixed(1) } else { steps };
    let [first, second] = if time_major { [steps, batch] } else { [batch, steps] };
    sequence.may_be(F32, &[first, second, Dim::Fixed(units)])?;
    recurrent::check_form(form, &[h.fact, c.fact])?;

    let settings = Settings { units, time_major, backwards, independent, last_step_only, form };
    let (operator, notes) =
        recurrent::summary(Variant { has_extras: independent, ..Variant::PLAIN_LSTM }, form)?;
    Ok(Plan { notes, ..Plan::new(operator, move |b, args| build(b, args, &settings)) }.probe(probe))
}

/// An extreme trial starts from a cell state that a clip would change. The device is not compared.
fn probe(sizes: [Dim; 4], time_major: bool, independent: bool) -> Probe {
    Probe::new(sizes, 4, move |sizes, draw| {
        let [steps, batch, features, units] = std::array::from_fn(|at| sizes[at]);
        let input = if time_major { [steps, batch, features] } else { [batch, steps, features] };
        let recurrent = [units, if independent { 4 } else { 4 * units }];
        Ok(vec![
            Argument::Drawn(draw.reals(&input, 4.0)?),
            Argument::Drawn(draw.reals(&[batch, units], 1.0)?),
            Argument::Drawn(draw.reals(&[batch, units], 100.0)?),
            Argument::Weights(
                draw.scaled(&[features, 4 * units], (features as f64).sqrt().recip())?,
            ),
            Argument::Weights(draw.scaled(&recurrent, (units as f64).sqrt().recip())?),
            Argument::Weights(draw.reals(&[4 * units], 1.0)?),
        ])
    })
}

/// Without `return_sequences`, Keras collects only the last step. No attribute says so.
fn stacks_one_step(function: &Function) -> bool {
    let mut nodes = function.body.iter().flat_map(|body| &body.nodes);
    nodes.any(|node| &*node.op == "TensorListStack" && node.attrs.get("num_elements") == Ok(1))
}

fn build(b: &mut Builder, args: &[Value], settings: &Settings) -> Result<Vec<Value>> {
    let &Settings { units, time_major, .. } = settings;
    let time_axis = usize::from(!time_major);
    let input = if settings.backwards { b.reverse(args[0], &[time_axis])? } else { args[0] };
    let kernel = b.transpose(args[3], &[1, 0])?;
    let recurrent = b.transpose(args[4], &[1, 0])?;
    let mut gate = |number: i64| -> Result<Gate> {
        let block =
            |b: &mut Builder, all| b.slice_axis(all, 0, number * units, Some((number + 1) * units));
        let recurrent = match settings.independent {
            true => b.index_axis(recurrent, 0, number)?,
            false => block(b, recurrent)?,
        };
        Ok(Gate { input: block(b, kernel)?, recurrent, bias: block(b, args[5])? })
    };
    let gates = [gate(0)?, gate(1)?, gate(2)?, gate(3)?];
    let layer = Layer::of_gates(input, time_major, &gates, Activation::Tanh, args[1..3].to_vec());
    let outputs = layer.emit(b, settings.form)?;
    let (h, c) = (outputs.states[0], outputs.states[1]);
    let zero = b.scalar(F32, 0.0)?;
    // Where Keras collects every step, it fails on a last output of none.
    let (last, sequence) = match settings.last_step_only {
        true => {
            let last = layer.last_copy(b, 0, zero, h)?;
            (last, b.expand_dims(last, time_axis)?)
        }
        false => (h, outputs.sequence),
    };
    Ok(vec![last, sequence, h, c, b.scalar(F32, RAN_ON_CPU)?])
}
