//! The hidden command through which the tests and the benchmark reach the interpreter. It is not a
//! stable interface.
//!
//! It reads a JSON list of calls from standard input, and prints a list of their answers.

use std::collections::BTreeMap;
use std::io;
use std::time::Instant;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::output::Failure;
use super::source::Source;
use crate::ir::interpret::{Budget, Interpreter};
use crate::ir::{DType, Tensor, Value};
use crate::support::diagnostic::{Result, ensure, error};
use crate::{Converter, Error};

#[derive(Args)]
pub struct Interpret {
    /// Run the graph as it is before legalization, in the arithmetic that folding uses
    #[arg(long)]
    meaning: bool,
    #[arg(long, default_value = "1")]
    threads: usize,
    #[command(flatten)]
    source: Source,
}

#[derive(Deserialize)]
struct Call {
    signature: String,
    inputs: BTreeMap<String, Array>,
}

#[derive(Serialize)]
struct Answer {
    outputs: BTreeMap<String, Array>,
    seconds: f64,
}

#[derive(Serialize, Deserialize)]
struct Array {
    dtype: String,
    shape: Vec<i64>,
    /// Each string, or else all the little-endian elements as one item.
    bytes: Vec<Vec<u8>>,
}

impl Interpret {
    pub fn run(self) -> Result<String, Failure> {
        let calls: Vec<Call> =
            serde_json::from_reader(io::stdin().lock()).map_err(io::Error::from)?;
        let converter = self.source.converter();
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(self.threads)
            .build()
            .map_err(io::Error::other)?;
        let answers = pool.install(|| answer(&converter, self.meaning, calls))?;
        Ok(serde_json::to_string(&answers).map_err(io::Error::from)?)
    }
}

fn answer(converter: &Converter, meaning: bool, calls: Vec<Call>) -> Result<Vec<Answer>, Error> {
    let program = converter.program(meaning)?;
    let mut interpreter =
        if meaning { Interpreter::reproducible(Budget::UNLIMITED) } else { Interpreter::fast() };
    interpreter.start(&program)?;
    let mut answers = Vec::new();
    for mut call in calls {
        let entry =
            program.entries.iter().find(|entry| entry.keys().any(|key| *key == call.signature));
        let entry = entry
            .ok_or_else(|| error!(InvalidOption, "there is no signature `{}`", call.signature))?;
        let input = |(name, &value): (&String, &Value)| {
            let array = call
                .inputs
                .remove(name)
                .ok_or_else(|| error!(InvalidOption, "`{name}` is not given"))?;
            array.into_tensor(entry.graph.fact(value).dtype)
        };
        let inputs =
            entry.inputs.iter().zip(&entry.graph.inputs).map(input).collect::<Result<_>>()?;
        let start = Instant::now();
        let outputs = interpreter.run(&entry.graph, inputs)?;
        let seconds = start.elapsed().as_secs_f64();
        let outputs = entry
            .outputs
            .iter()
            .zip(outputs)
            .map(|(name, tensor)| Ok((name.clone(), Array::of(&tensor)?)));
        answers.push(Answer { outputs: outputs.collect::<Result<_>>()?, seconds });
    }
    Ok(answers)
}

impl Array {
    fn of(tensor: &Tensor) -> Result<Self> {
        let items =
            if tensor.dtype() == DType::String { tensor.strings()? } else { vec![tensor.bytes()?] };
        let bytes = items.into_iter().map(Vec::from).collect();
        Ok(Self { dtype: tensor.dtype().to_string(), shape: tensor.shape().to_vec(), bytes })
    }

    fn into_tensor(self, dtype: DType) -> Result<Tensor> {
        ensure!(
            self.dtype == dtype.to_string(),
            InvalidOption,
            "{} is given for {dtype}",
            self.dtype
        );
        match dtype {
            DType::String => {
                Tensor::from_strings(&self.shape, self.bytes.into_iter().map(Into::into).collect())
            }
            _ => Tensor::from_bytes(dtype, &self.shape, self.bytes.concat().into()),
        }
    }
}
