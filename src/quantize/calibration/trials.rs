//! A few of the samples with their float results, on which integer programs are tried.

use std::collections::BTreeSet;

use super::score::{Score, add_call};
use crate::ir::interpret::{Budget, Interpreter, Watcher};
use crate::ir::operators::{AssignVariable, KeptState};
use crate::ir::samples::Call;
use crate::ir::{DType, Program, Tensor};
use crate::support::diagnostic::Result;

/// One call in this many is held out of GPTQ-style rounding and bias correction.
const HELD_OUT: u64 = 4;

/// For each signature, between these many calls are kept, within the limits on their work and size.
const MIN_KEPT: usize = 24;
const MAX_KEPT: usize = 64;
const MAX_STEPS: i64 = 1 << 33;
const MAX_BYTES: u64 = 1 << 25;

/// Of the other calls, this many are kept within a fifth of those limits.
const MAX_IN_SAMPLE: usize = 192;

/// Rounding can keep a loop from ending. A trial may take this many times its float run's work.
const SLACK: i64 = 64;

#[derive(Default)]
pub struct Trials {
    /// Those that were held out. If state carries over, the first calls, with none skipped.
    rows: Vec<Row>,
    /// The first of the others.
    in_sample: Vec<Row>,
    is_stateful: bool,
    /// For each entry point, the calls so far, and how many of them come to one that is kept.
    counts: Vec<[u64; 2]>,
}

struct Row {
    call: Call,
    /// Among the calls of its entry point.
    position: u64,
    /// For each [`Reference`].
    outputs: [Vec<Tensor>; 2],
    /// For each output that has parts, which part each element is of.
    labels: Vec<Option<Tensor>>,
    steps: i64,
    is_held_out: bool,
    is_extreme: bool,
}

/// What outputs are compared with.
#[derive(Clone, Copy)]
pub enum Reference {
    Source,
    /// The float program in the forms that have integer kernels, of which some are not exact.
    Prepared,
}

/// Two programs err alike on one call, so this many for each entry point tell which is better.
pub const FEW: usize = 4;

impl Trials {
    pub fn new(program: &Program) -> Self {
        let mut is_stateful = false;
        for entry in &program.entries {
            entry.graph.walk(&mut |_, node| {
                is_stateful |= node.op.is::<AssignVariable>() || node.op.is::<KeptState>()
            });
        }
        Self { is_stateful, counts: vec![[0, HELD_OUT]; program.entries.len()], ..Self::default() }
    }

    /// Whether the next call may become a trial.
    pub fn holds_out(&self, call: &Call) -> bool {
        let [seen, stride] = self.counts[call.entry];
        is_picked(seen, stride)
    }

    pub fn offer(
        &mut self,
        call: Call,
        outputs: Vec<Tensor>,
        labels: Vec<Option<Tensor>>,
        steps: i64,
    ) {
        let (entry, is_held_out) = (call.entry, self.holds_out(&call));
        let position = self.counts[entry][0];
        self.counts[entry][0] += 1;
        let bytes: u64 = call
            .inputs
            .iter()
            .chain(&outputs)
            .chain(labels.iter().flatten())
            .map(Tensor::byte_len)
            .sum();
        let room = ((MAX_STEPS / steps.max(1)) as usize).min((MAX_BYTES / bytes.max(1)) as usize);
        let outputs = [outputs.clone(), outputs];
        let row = Row { call, position, outputs, labels, steps, is_held_out, is_extreme: false };
        if self.is_stateful {
            let is_unbroken =
                self.rows.len() as u64 + 1 == self.counts.iter().map(|[seen, _]| seen).sum::<u64>();
            let has_room = self.rows.len() < room.clamp(MIN_KEPT, MAX_KEPT * HELD_OUT as usize);
            self.rows.extend((is_unbroken && has_room).then_some(row));
        } else if is_held_out {
            self.rows.push(row);
            // Dropping half keeps them spread over all samples.
            if self.rows.iter().filter(|row| row.call.entry == entry).count()
                > room.clamp(MIN_KEPT, MAX_KEPT)
            {
                self.counts[entry][1] *= 2;
                let stride = self.counts[entry][1];
                self.rows.retain(|row| row.call.entry != entry || is_picked(row.position, stride));
            }
        } else if self.in_sample.len() < (room / 5).min(MAX_IN_SAMPLE) {
            self.in_sample.push(row);
        }
    }

    /// Takes the expected outputs from the program as it was before it was prepared.
    pub fn expect(&mut self, source: &Program) -> Result<()> {
        if self.rows.is_empty() {
            return Ok(());
        }
        let mut interpreter = Interpreter::fast();
        interpreter.start(source)?;
        for row in self.rows.iter_mut().chain(&mut self.in_sample) {
            let budget = Budget { steps: row.allowed_steps(), ..Budget::UNLIMITED };
            row.outputs[Reference::Source as usize] =
                row.call.run(source, &mut interpreter, budget)?;
        }
        Ok(())
    }

    /// An extreme sample's signal would hide what it does to the others.
    pub fn leave_out(&mut self, samples: &BTreeSet<u64>) {
        if self.rows.iter().any(|row| row.is_held_out && !samples.contains(&row.call.number)) {
            for row in self.rows.iter_mut().chain(&mut self.in_sample) {
                row.is_extreme = samples.contains(&row.call.number);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// The work of running them all once.
    pub fn steps(&self) -> i64 {
        self.rows.iter().map(|row| row.steps).sum()
    }

    /// Runs `program` on about `count` of them.
    pub fn score<'a>(
        &self,
        program: &'a Program,
        interpreter: &mut Interpreter<'a, impl Watcher>,
        count: usize,
        reference: Reference,
    ) -> Result<Score> {
        let mut score = Score::of(program);
        interpreter.budget = Budget::UNLIMITED;
        interpreter.start(program)?;
        let (mut seen, each) =
            (vec![0; program.entries.len()], count.div_ceil(program.entries.len()));
        for row in &self.rows {
            let entry = row.call.entry;
            if !self.is_stateful && (row.is_extreme || seen[entry] >= each) {
                continue;
            }
            seen[entry] += 1;
            let outputs = row.run(program, interpreter)?;
            if !row.is_extreme {
                let part = if row.is_held_out { &mut score.held_out } else { &mut score.in_sample };
                add_call(
                    &mut part[entry],
                    &row.outputs[reference as usize],
                    &outputs,
                    &row.labels,
                )?;
            }
            if seen[entry] <= FEW {
                score.first[entry].clone_from(&score.held_out[entry]);
            }
            if self.is_stateful
                && count < self.len()
                && seen.iter().sum::<usize>() > count.max(HELD_OUT as usize)
            {
                break;
            }
        }
        Ok(score)
    }

    /// Adds the calls that were not held out to the `score` of `program`.
    pub fn complete(&self, program: &Program, mut score: Score) -> Result<Score> {
        if self.in_sample.is_empty() {
            return Ok(score);
        }
        let mut interpreter = Interpreter::fast();
        interpreter.start(program)?;
        for row in self.in_sample.iter().filter(|row| !row.is_extreme) {
            let (wanted, found) =
                (&row.outputs[Reference::Source as usize], row.run(program, &mut interpreter)?);
            add_call(&mut score.in_sample[row.call.entry], wanted, &found, &row.labels)?;
        }
        Ok(score)
    }
}

impl Row {
    fn allowed_steps(&self) -> i64 {
        self.steps.saturating_mul(SLACK).max(MAX_STEPS)
    }

    fn run<'a>(
        &self,
        program: &'a Program,
        interpreter: &mut Interpreter<'a, impl Watcher>,
    ) -> Result<Vec<Tensor>> {
        let graph = &program.entries[self.call.entry].graph;
        let inputs = self.call.inputs.iter().zip(graph.facts(&graph.inputs).iter());
        let inputs = inputs.map(|(input, fact)| match fact.quant {
            Some(quant) if fact.dtype == DType::F32 => input.snapped(quant),
            _ => Ok(input.clone()),
        });
        interpreter.budget.steps = self.allowed_steps();
        interpreter.run(graph, inputs.collect::<Result<_>>()?).map_err(|error| {
            error
                .within(format!("in integers, sample {} fails", self.call.number))
                .with_help("name what leads up to it with --keep-float")
        })
    }
}

/// Picks one position in `stride`, and half of those for twice the stride. Steps of the golden ratio
/// spread them evenly, and fall in with no period that the samples may have.
fn is_picked(position: u64, stride: u64) -> bool {
    position.wrapping_mul(0x9E37_79B9_7F4A_7C15) <= u64::MAX / stride
}
