//! Seeded weights and inputs for a case, and the comparison of its results on the interpreter.

use super::header::{Inputs, Run};
use crate::Sample;
use crate::ir::interpret::{Budget, Interpreter};
use crate::ir::testing::{is_close, random};
use crate::ir::{DType, EntryPoint, Fact, Program, Tensor};
use crate::support::diagnostic::Result;
use crate::support::seeded::Seeded;

const SEEDED: &str = "dense<seeded> : tensor<";

/// Several, so that state carries over.
const CALLS_PER_SIZE: usize = 4;

/// Gives each `dense<seeded>` elements from -1 to 1, since quantization needs too many to write out.
pub fn with_seeded_constants(text: &str) -> String {
    let mut pieces = text.split(SEEDED);
    let mut whole = String::from(pieces.next().unwrap_or_default());
    for (seed, rest) in (1..).zip(pieces) {
        let shape = Vec::from_iter(rest.split('x').map_while(|size| size.parse().ok()));
        let bytes = random(&shape, seed).bytes().unwrap();
        let digits = String::from_iter(bytes.iter().map(|byte| format!("{byte:02X}")));
        whole += &format!("dense<\"0x{digits}\"> : tensor<{rest}");
    }
    whole
}

/// Integers are the floors of the reals, and a bool is whether one is positive.
fn draw(fact: &Fact, inputs: &Inputs, size: i64, seeded: &mut Seeded) -> Tensor {
    let shape = Vec::from_iter(fact.dims().iter().map(|dim| dim.fixed().unwrap_or(size)));
    let element = |_| match (seeded.between(inputs.range[0], inputs.range[1]), fact.dtype) {
        (x, DType::Bool) => f64::from(x > 0.0),
        (x, dtype) if dtype.is_float() => x,
        (x, _) => x.floor(),
    };
    Tensor::from_floats(fact.dtype, &shape, (0..shape.iter().product()).map(element)).unwrap()
}

/// Other inputs than those that are compared.
pub fn samples(program: &Program, run: &Run) -> Vec<Sample> {
    let mut seeded = Seeded::new(100);
    let mut sample = |entry: &EntryPoint| {
        let mut sample = Sample::new();
        for (name, &x) in entry.inputs.iter().zip(&entry.graph.inputs) {
            let tensor = draw(entry.graph.fact(x), &run.inputs, 1, &mut seeded);
            let shape = Vec::from_iter(tensor.shape().iter().map(|&size| size as usize));
            sample = match tensor.dtype().is_float() {
                true => sample.input(name, &shape, &tensor.floats().unwrap()),
                false => sample.input(name, &shape, &tensor.ints().unwrap()),
            };
        }
        sample
    };
    (0..run.samples).flat_map(|_| &program.entries).map(&mut sample).collect()
}

/// An output's elements in all calls, as they were found and as they are wanted.
type Pairs = Vec<(f64, f64)>;

/// Compares `converted` with the header's calls, or if it has none with `unconverted`.
pub fn compare(unconverted: &Program, converted: &Program, run: &Run) -> Result<(), String> {
    let entries = if run.calls.is_empty() { &converted.entries } else { &converted.entries[..1] };
    for entry in entries {
        let outputs = match run.calls.is_empty() {
            true => on_seeded_inputs(unconverted, converted, entry, &run.inputs),
            false => on_given_calls(converted, entry, run),
        };
        for (name, pairs) in entry.outputs.iter().zip(outputs.map_err(|error| error.to_string())?) {
            judge(&pairs, run.least_decibels).map_err(|why| format!("output `{name}` {why}"))?;
        }
    }
    Ok(())
}

fn judge(pairs: &Pairs, least_decibels: Option<f64>) -> Result<(), String> {
    let Some(least) = least_decibels else {
        let wrong = pairs.iter().find(|&&(found, wanted)| !is_close(found, wanted));
        return wrong.map_or(Ok(()), |(found, wanted)| Err(format!("has {found} for {wanted}")));
    };
    let signal: f64 = pairs.iter().map(|(_, wanted)| wanted * wanted).sum();
    let noise: f64 = pairs.iter().map(|(found, wanted)| (found - wanted).powi(2)).sum();
    let decibels = 10.0 * (signal / noise).log10();
    if decibels >= least { Ok(()) } else { Err(format!("has {decibels:.1} dB")) }
}

fn started(program: &Program) -> Result<Interpreter<'_>> {
    let mut interpreter = Interpreter::reproducible(Budget::UNLIMITED);
    interpreter.start(program)?;
    Ok(interpreter)
}

/// An app can pass only quantized values to an integer input.
fn as_passed(fact: &Fact, input: Tensor) -> Result<Tensor> {
    match fact.quant {
        Some(quant) if fact.dtype == DType::F32 => input.snapped(quant),
        _ => Ok(input),
    }
}

fn on_seeded_inputs<'a>(
    unconverted: &Program,
    converted: &'a Program,
    entry: &'a EntryPoint,
    inputs: &Inputs,
) -> Result<Vec<Pairs>> {
    let source = unconverted.entries.iter().find(|source| source.key == entry.key).unwrap();
    let place = |names: &[String], name| names.iter().position(|other| other == name).unwrap();
    let (mut before, mut after) = (started(unconverted)?, started(converted)?);
    let (mut seeded, facts) = (Seeded::new(200), entry.graph.facts(&entry.graph.inputs));
    let mut outputs = vec![Pairs::new(); entry.outputs.len()];
    for &size in inputs.sizes.iter().flat_map(|size| [size; CALLS_PER_SIZE]) {
        let drawn = Vec::from_iter(facts.iter().map(|fact| draw(fact, inputs, size, &mut seeded)));
        let by_name = source.inputs.iter().map(|name| drawn[place(&entry.inputs, name)].clone());
        let wanted = before.run(&source.graph, by_name.collect())?;
        let passed = facts.iter().zip(drawn).map(|(fact, input)| as_passed(fact, input));
        let found = after.run(&entry.graph, passed.collect::<Result<_>>()?)?;
        for ((name, found), pairs) in entry.outputs.iter().zip(found).zip(&mut outputs) {
            let wanted = &wanted[place(&source.outputs, name)];
            assert_eq!((found.dtype(), found.shape()), (wanted.dtype(), wanted.shape()), "{name}");
            pairs.extend(found.floats()?.into_iter().zip(wanted.floats()?));
        }
    }
    Ok(outputs)
}

fn on_given_calls<'a>(
    program: &'a Program,
    entry: &'a EntryPoint,
    run: &Run,
) -> Result<Vec<Pairs>> {
    let (mut interpreter, facts) = (started(program)?, entry.graph.facts(&entry.graph.inputs));
    let mut outputs = vec![Pairs::new(); entry.outputs.len()];
    for [inputs, wanted] in &run.calls {
        assert_eq!([inputs.len(), wanted.len()], [facts.len(), outputs.len()], "counts of tensors");
        let input = |(fact, elements): (&Fact, &Vec<f64>)| {
            let shape = Vec::from_iter(fact.dims().iter().map(|dim| dim.fixed().unwrap_or(1)));
            as_passed(fact, Tensor::from_floats(fact.dtype, &shape, elements.iter().copied())?)
        };
        let inputs = facts.iter().zip(inputs).map(input).collect::<Result<_>>()?;
        let found = interpreter.run(&entry.graph, inputs)?;
        for ((found, wanted), pairs) in found.iter().zip(wanted).zip(&mut outputs) {
            assert_eq!(found.len() as usize, wanted.len(), "the count of an output's elements");
            pairs.extend(found.floats()?.into_iter().zip(wanted.iter().copied()));
        }
    }
    Ok(outputs)
}
