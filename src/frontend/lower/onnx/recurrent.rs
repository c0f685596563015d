//! `LSTM`, `GRU` and `RNN`, as a loop for each direction. Those that a kernel computes then fuse like any other loop.
//!
//! The gates are input, output, forget and candidate in an LSTM, and update, reset and candidate in a GRU.

use super::attributes::Attributes;
use crate::frontend::lower::recurrence::{Sequence, all_full};
use crate::frontend::lower::source_op::{Args, Rule, SourceOp, multi};
use crate::frontend::lower::tensorflow::as_tensorflow;
use crate::ir::build::{
    Arithmetic, Fills, Formulas, Gathers, Joins, Products, Reshapes, Slices, Transposes,
};
use crate::ir::source::{Attr, Attrs};
use crate::ir::{Builder, Dim, Value};
use crate::support::diagnostic::{Result, bail, ensure};

pub const ENTRIES: &[SourceOp] = &[
    multi("onnx.LSTM", |b, args| layer(b, args, 4, &["Sigmoid", "Tanh", "Tanh"])),
    multi("onnx.GRU", |b, args| layer(b, args, 3, &["Sigmoid", "Tanh"])),
    multi("onnx.RNN", |b, args| layer(b, args, 1, &["Tanh"])),
];

/// Those that a layer may name, with how many of `alpha` and `beta` each takes.
const ACTIVATIONS: &[(&str, usize)] = &[
    ("Relu", 0),
    ("Sigmoid", 0),
    ("Softplus", 0),
    ("Softsign", 0),
    ("Tanh", 0),
    ("Elu", 1),
    ("LeakyRelu", 1),
    ("HardSigmoid", 2),
];

struct Cell<'a> {
    units: i64,
    activations: &'a [(&'static str, Attrs)],
    clip: Option<f32>,
    couples_gates: bool,
    resets_after: bool,
}

fn activations(args: &Args, defaults: Vec<&str>) -> Result<Vec<(&'static str, Attrs)>> {
    let count = defaults.len();
    let names = args.attrs.get_or("activations", defaults)?;
    ensure!(names.len() >= count, InvalidModel, "it needs {count} activations");
    let mut numbers = [
        args.attrs.get_or::<Vec<f32>>("activation_alpha", Vec::new())?,
        args.attrs.get_or("activation_beta", Vec::new())?,
    ]
    .map(Vec::into_iter);
    let activation = |name: &str| {
        let Some(&(name, count)) =
            ACTIVATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))
        else {
            bail!(UnsupportedUse, "the activation {name} is not supported");
        };
        let own = ["alpha", "beta"].into_iter().zip(&mut numbers).take(count);
        Ok((
            name,
            own.filter_map(|(key, numbers)| Some((key, Attr::Float(numbers.next()?)))).collect(),
        ))
    };
    names.into_iter().map(activation).collect()
}

fn layer(b: &mut Builder, args: &Args, gates: i64, defaults: &[&str]) -> Result<Vec<Value>> {
    let ([x, weights, recurrent], is_batch_first) = (args.first()?, args.flag("layout", false)?);
    let backwards: &[bool] =
        match args.word("direction", &["forward", "reverse", "bidirectional"])? {
            "forward" => &[false],
            "reverse" => &[true],
            _ => &[false, true],
        };
    let swap = if is_batch_first { [1, 0, 2] } else { [0, 1, 2] };
    let (x, activations) =
        (b.transpose(x, &swap)?, activations(args, defaults.repeat(backwards.len()))?);
    let ([steps, batch, _], [_, _, Dim::Fixed(units)]) =
        (b.shape_of_rank(x, "the input")?, b.shape_of_rank(recurrent, "the recurrent weights")?)
    else {
        bail!(UnsupportedUse, "the number of units must be fixed");
    };
    let lengths = args
        .given(4)
        .filter(|&lengths| !all_full(b, lengths, steps))
        .map(|it| b.index32(it))
        .transpose()?;
    let mut results = vec![Vec::new(); if gates == 4 { 3 } else { 2 }];
    for (at, (&is_backwards, activations)) in
        (0..).zip(backwards.iter().zip(activations.chunks(defaults.len())))
    {
        let turned = |b: &mut Builder, rows| match lengths {
            _ if !is_backwards => Ok(rows),
            Some(lengths) => as_tensorflow(
                b,
                "ReverseSequence",
                &[rows, lengths],
                [("seq_dim", Attr::Int(0)), ("batch_dim", Attr::Int(1))],
            ),
            None => b.reverse_axis(rows, 0),
        };
        let (mut state, shape) = (Vec::new(), vec![batch, Dim::Fixed(units)]);
        for slot in 5..4 + results.len() {
            state.push(match args.given(slot) {
                Some(all) => b
                    .index_axis(all, usize::from(is_batch_first), at)
                    .and_then(|own| b.narrow_shape(own, shape.clone()))?,
                None => b.zeros(b.dtype(x), &shape)?,
            });
        }
        let biases = match args.given(3) {
            Some(all) => b.index_axis(all, 0, at)?,
            None => b.zeros(b.dtype(x), &[Dim::Fixed(2 * gates * units)])?,
        };
        let biases = b.split(biases, 0, &[gates * units; 2])?;
        let mut parameters = vec![
            b.index_axis(weights, 0, at)?,
            biases[0],
            b.index_axis(recurrent, 0, at)?,
            biases[1],
        ];
        parameters
            .extend(args.given(7).map(|peepholes| b.index_axis(peepholes, 0, at)).transpose()?);
        let (couples_gates, resets_after) =
            (args.flag("input_forget", false)?, args.flag("linear_before_reset", false)?);
        let cell = Cell {
            units,
            activations,
            clip: args.attrs.optional("clip")?,
            couples_gates,
            resets_after,
        };
        let sequence = Sequence { rows: turned(b, x)?, lengths };
        let (rows, state) = sequence.run(b, state, &parameters, |b, x, state, parameters| {
            cell.step(b, x, state, parameters)
        })?;
        results[0].push(turned(b, rows)?);
        results[1..].iter_mut().zip(state).for_each(|(all, last)| all.push(last));
    }
    // Exporters put the directions beside the units again, so these transposes cancel.
    let sequence = b.pack(&results[0], 2)?;
    let sequence =
        b.transpose(sequence, if is_batch_first { &[1, 0, 2, 3] } else { &[0, 2, 1, 3] });
    [sequence]
        .into_iter()
        .chain(results[1..].iter().map(|all| b.pack(all, usize::from(is_batch_first))))
        .collect()
}

impl Cell<'_> {
    fn activate(&self, b: &mut Builder, which: usize, x: Value) -> Result<Value> {
        let (name, attrs) = &self.activations[which];
        let entry = super::elementwise::ENTRIES
            .iter()
            .find(|entry| entry.name.strip_prefix("onnx.") == Some(name));
        let Some(SourceOp { rule: Rule::One(lower), name: op, .. }) = entry else {
            unreachable!("{name} has a plain rule")
        };
        lower(b, &Args { op, inputs: &[x], attrs })
    }

    fn gate(&self, b: &mut Builder, which: usize, sum: Value) -> Result<Value> {
        let sum = self.clip.map_or(Ok(sum), |clip| {
            b.formula([sum], |[sum]| sum.min(f64::from(clip)).max(-f64::from(clip)))
        })?;
        self.activate(b, which, sum)
    }

    /// The parameters are the weights and the bias for the input, those for the state, and perhaps peepholes.
    fn step(
        &self,
        b: &mut Builder,
        x: Value,
        state: &[Value],
        parameters: &[Value],
    ) -> Result<Vec<Value>> {
        let new = b.fully_connected(x, parameters[0], Some(parameters[1]))?;
        if self.activations.len() == 2 {
            return self
                .gated_step(b, new, state[0], [parameters[2], parameters[3]])
                .map(|h| vec![h]);
        }
        let sums = b
            .fully_connected(state[0], parameters[2], Some(parameters[3]))
            .and_then(|old| b.add(new, old))?;
        let &[_, c] = state else { return Ok(vec![self.gate(b, 0, sums)?]) };
        let sums = b.split(sums, 1, &[self.units; 4])?;
        let peepholes =
            parameters.get(4).map(|&all| b.split(all, 0, &[self.units; 3])).transpose()?;
        let gate = |b: &mut Builder, at: usize, c| {
            let seen = peepholes.as_ref().map(|all| {
                b.formula([sums[at], all[at], c], |[sum, weights, c]| sum + c * weights)
            });
            self.gate(b, 0, seen.unwrap_or(Ok(sums[at]))?)
        };
        let entered = gate(b, 0, c)?;
        let kept = if self.couples_gates {
            b.formula([entered], |[entered]| 1.0 - entered)?
        } else {
            gate(b, 2, c)?
        };
        let operands = [kept, c, entered, self.gate(b, 1, sums[3])?];
        let c =
            b.formula(operands, |[kept, c, entered, candidate]| kept * c + entered * candidate)?;
        let (open, squashed) = (gate(b, 1, c)?, self.activate(b, 2, c)?);
        Ok(vec![b.mul(open, squashed)?, c])
    }

    fn gated_step(
        &self,
        b: &mut Builder,
        new: Value,
        h: Value,
        [weights, bias]: [Value; 2],
    ) -> Result<Value> {
        let (new, rows) =
            (b.split(new, 1, &[self.units; 3])?, if self.resets_after { 3 } else { 2 });
        let product = |b: &mut Builder, h, start, end| {
            let (weights, bias) =
                (b.slice_axis(weights, 0, start, end)?, b.slice_axis(bias, 0, start, end)?);
            b.fully_connected(h, weights, Some(bias))
        };
        let old = product(b, h, 0, Some(rows * self.units))
            .and_then(|old| b.split(old, 1, &vec![self.units; rows as usize]))?;
        let [update, reset] =
            [0, 1].map(|at| b.add(new[at], old[at]).and_then(|sum| self.gate(b, 0, sum)));
        let remembered = match old.get(2) {
            Some(&old) => b.mul(reset?, old)?,
            None => b.mul(reset?, h).and_then(|h| product(b, h, 2 * self.units, None))?,
        };
        let candidate = b.add(new[2], remembered).and_then(|sum| self.gate(b, 1, sum))?;
        b.formula([update?, h, candidate], |[update, h, candidate]| {
            candidate + update * (h - candidate)
        })
    }
}
