//! The loop over samples that calibration and the estimates of accuracy share.

use super::{Calibration, Call, Progress};
use crate::ir::interpret::{Budget, Interpreter, Watcher};
use crate::ir::{Program, Tensor};
use crate::support::diagnostic::{Result, error};

/// How many calls each entry point got.
pub struct Coverage(Vec<u64>);

impl Coverage {
    pub fn calls(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Fails unless each signature got one.
    pub fn of_all_signatures(self, program: &Program) -> Result<Self> {
        let Some(missed) = self.0.iter().position(|&calls| calls == 0) else { return Ok(self) };
        let key = &program.entries[missed].key;
        let help =
            "add samples for it under keys such as `0/NAME`, or pick others with --signature";
        Err(error!(InvalidOption, "no sample has the inputs of signature `{key}`").with_help(help))
    }
}

impl Calibration {
    /// As [`Self::read`], but it tells `progress` of each call and counts them.
    pub fn for_each_call(
        &self,
        program: &Program,
        order: &[String],
        progress: Option<&Progress>,
        mut visit: impl FnMut(Call) -> Result<()>,
    ) -> Result<Coverage> {
        let mut calls = vec![0; program.entries.len()];
        self.read(program, order, &mut |call, total| {
            let (entry, number) = (call.entry, call.number);
            visit(call)?;
            calls[entry] += 1;
            progress.iter().for_each(|Progress(progress)| progress(number + 1, total));
            Ok(())
        })?;
        Ok(Coverage(calls))
    }
}

impl Call {
    /// What one call may take, which is far more than any model for a device does.
    pub const BUDGET: Budget = Budget { steps: 1 << 42, elements: 1 << 31 };

    /// The outputs of `program`. An error names the sample.
    pub fn run<'a>(
        &self,
        program: &'a Program,
        interpreter: &mut Interpreter<'a, impl Watcher>,
        budget: Budget,
    ) -> Result<Vec<Tensor>> {
        interpreter.budget = budget;
        let outputs = interpreter.run(&program.entries[self.entry].graph, self.inputs.clone());
        outputs.map_err(|error| error.within(format!("running sample {}", self.number)))
    }
}
