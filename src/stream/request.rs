//! What `--stream` asks for, checked against the model's inputs.

use crate::frontend::lower::declared_inputs;
use crate::ir::operators::Refused;
use crate::ir::source::Module;
use crate::ir::{Dim, Fact, Program};
use crate::options::{Options, StreamAxis};
use crate::report::StreamedInput;
use crate::support::diagnostic::{Code, Diagnostic, Result, ensure, error};
use crate::support::limits::MAX_DIM;

/// A sequence is lowered at a length of at least so many hops and so many frames. No layer may reach over half of that.
const PINNED_HOPS: i64 = 1 << 11;
const PINNED_FRAMES: i64 = 1 << 14;

pub struct Request {
    pub inputs: Vec<StreamedInput>,
    /// All inputs of the signature.
    declared: Vec<(String, Fact)>,
}

impl Request {
    pub fn of(module: &Module, options: &Options) -> Result<Option<Self>> {
        if options.stream.is_empty() {
            return Ok(None);
        }
        let signatures = declared_inputs(module, options)?;
        let Ok([declared]) = <[_; 1]>::try_from(signatures) else {
            return Err(error!(InvalidOption, "--stream takes one signature")
                .with_help("pick it with --signature"));
        };
        let input = |(name, &StreamAxis(axis, hop)): (&String, &StreamAxis)| {
            let fact = declared.iter().find(|(known, _)| known == name).map(|(_, fact)| fact);
            let fact = fact.ok_or_else(|| {
                let names =
                    Vec::from_iter(declared.iter().map(|(name, _)| format!("`{name}`"))).join(", ");
                error!(InvalidOption, "--stream: the model has no input `{name}`; it has {names}")
            })?;
            ensure!(
                axis < fact.dims().len(),
                InvalidOption,
                "--stream: `{name}` is {fact}, which has no axis {axis}"
            );
            let window = fact.dims()[axis].fixed();
            let most = window.unwrap_or(MAX_DIM / PINNED_HOPS / 4);
            ensure!(
                (1..=most as u64).contains(&hop),
                InvalidOption,
                "--stream: the hop of `{name}` must be from 1 to {most}"
            );
            let is_known =
                |(at, dim): (usize, &Dim)| at == 0 || at == axis || dim.fixed().is_some();
            if !fact.dims().iter().enumerate().all(is_known) {
                let error = error!(
                    InvalidOption,
                    "--stream: `{name}` is {fact}, and its state needs a fixed shape"
                );
                return Err(error.with_help("pin its other dimensions with --input-shape"));
            }
            Ok(StreamedInput {
                name: name.clone(),
                axis,
                hop,
                window: window.map(|size| size as u64),
            })
        };
        let inputs = options.stream.iter().map(input).collect::<Result<Vec<_>>>()?;
        let is_alike = inputs.iter().all(|it| it.window.is_some() == inputs[0].window.is_some());
        ensure!(is_alike, InvalidOption, "--stream: the axes must be all fixed or all dynamic");
        Ok(Some(Self { inputs, declared }))
    }

    /// If not, the source takes a window.
    pub fn is_sequence(&self) -> bool {
        self.inputs[0].window.is_none()
    }

    /// Why a sequence of several inputs may not have been lowered.
    pub fn misfit(&self, program: &Program) -> Option<Diagnostic> {
        let is_invalid =
            Refused::reasons(program.graphs()).iter().any(|it| it.code() == Code::InvalidModel);
        (is_invalid && self.is_sequence() && self.inputs.len() > 1).then(|| {
            error!(InvalidOption, "--stream: the hops must be in proportion to the inputs' lengths")
        })
    }

    /// How many hops long a sequence is pinned. The second length shows what depends on it.
    pub fn lengths(&self) -> [i64; 2] {
        let least = self.inputs.iter().map(|input| input.hop as i64).min().unwrap_or(1);
        let hops = PINNED_HOPS.max(PINNED_FRAMES / least);
        [hops, hops + 7]
    }

    /// The options with which the source has fixed shapes: a batch size of 1, and sequences of so many `hops`.
    pub fn pinned(&self, options: &Options, hops: i64) -> Options {
        let mut pinned = options.clone();
        for (name, fact) in self.declared.iter().filter(|(_, fact)| !fact.dims().is_empty()) {
            let mut sizes = Vec::from_iter(fact.dims().iter().map(|dim| dim.fixed()));
            for input in self.inputs.iter().filter(|input| input.name == *name) {
                sizes[input.axis].get_or_insert(hops * input.hop as i64);
            }
            sizes[0].get_or_insert(1);
            pinned.input_shapes.insert(name.clone(), sizes);
        }
        pinned
    }
}
