//! A few of the samples with their float results, on which integer programs are tried.

use std::collections::BTreeSet;

use crate::diagnostic::Result;
use crate::interpret::{Budget, Interpreter, Watcher};
use crate::ir::{Program, Tensor};
use crate::operators::{AssignVariable, KeptState};
use crate::samples::Call;

/// One call in this many is held out of what the weights are fitted to.
const HELD_OUT: u64 = 4;

/// For each signature, between these many calls are kept, within the limits on their work and size.
const MIN_KEPT: usize = 24;
const MAX_KEPT: usize = 64;
const MAX_STEPS: i64 = 1 << 33;
const MAX_BYTES: u64 = 1 << 25;

/// Rounding can keep a loop from ending. A trial may take this many times its float run's work.
const SLACK: i64 = 64;

/// An exact result has this many.
const MAX_DECIBELS: f64 = 150.0;

#[derive(Default)]
pub struct Trials {
    rows: Vec<Row>,
    /// State carries over, so the first calls are kept and none is skipped.
    is_stateful: bool,
    /// For each entry point, the calls so far, and how many of them come to one that is kept.
    counts: Vec<[u64; 2]>,
}

struct Row {
    call: Call,
    /// Among the calls of its entry point.
    position: u64,
    outputs: Vec<Tensor>,
    steps: i64,
    is_scored: bool,
}

/// How far one output is from the float program's.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    signal: f64,
    noise: f64,
    /// For an output that is not real, the signal counts its elements and the noise those that differ.
    pub is_real: bool,
    pub is_measured: bool,
}

/// Two programs err alike on one call, so this many for each entry point tell which is better.
pub const FEW: usize = 4;

#[derive(Clone, Default)]
pub struct Score {
    /// For each entry point, a tally for each output.
    pub tallies: Vec<Vec<Tally>>,
    /// The same of only the first [`FEW`] calls.
    first: Vec<Vec<Tally>>,
}

impl Trials {
    pub fn new(program: &Program) -> Self {
        let mut is_stateful = false;
        for entry in &program.entries {
            entry.graph.walk(&mut |_, node| {
                is_stateful |= node.op.is::<AssignVariable>() || node.op.is::<KeptState>()
            });
        }
        Self { rows: Vec::new(), is_stateful, counts: vec![[0, HELD_OUT]; program.entries.len()] }
    }

    /// Whether the next call may become a trial.
    pub fn holds_out(&self, call: &Call) -> bool {
        let [seen, stride] = self.counts[call.entry];
        is_picked(seen, stride)
    }

    pub fn offer(&mut self, call: Call, outputs: Vec<Tensor>, steps: i64) {
        let (entry, is_scored) = (call.entry, self.holds_out(&call));
        let position = self.counts[entry][0];
        self.counts[entry][0] += 1;
        let bytes: u64 = call.inputs.iter().chain(&outputs).map(Tensor::byte_len).sum();
        let room = ((MAX_STEPS / steps.max(1)) as usize).min((MAX_BYTES / bytes.max(1)) as usize);
        let row = Row { call, position, outputs, steps, is_scored };
        if self.is_stateful {
            let is_unbroken =
                self.rows.len() as u64 + 1 == self.counts.iter().map(|[seen, _]| seen).sum::<u64>();
            let has_room = self.rows.len() < room.clamp(MIN_KEPT, MAX_KEPT * HELD_OUT as usize);
            self.rows.extend((is_unbroken && has_room).then_some(row));
        } else if is_scored {
            self.rows.push(row);
            // Dropping half keeps them spread over all samples.
            if self.rows.iter().filter(|row| row.call.entry == entry).count()
                > room.clamp(MIN_KEPT, MAX_KEPT)
            {
                self.counts[entry][1] *= 2;
                let stride = self.counts[entry][1];
                self.rows.retain(|row| row.call.entry != entry || is_picked(row.position, stride));
            }
        }
    }

    /// An extreme sample's signal would hide what it does to the others.
    pub fn leave_out(&mut self, samples: &BTreeSet<u64>) {
        if self.rows.iter().any(|row| row.is_scored && !samples.contains(&row.call.number)) {
            self.rows
                .iter_mut()
                .for_each(|row| row.is_scored &= !samples.contains(&row.call.number));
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
    ) -> Result<Score> {
        let tallies = Vec::from_iter(
            program.entries.iter().map(|entry| vec![Tally::default(); entry.outputs.len()]),
        );
        let mut score = Score { first: tallies.clone(), tallies };
        interpreter.budget = Budget::UNLIMITED;
        interpreter.start(program)?;
        let (mut seen, each) =
            (vec![0; program.entries.len()], count.div_ceil(program.entries.len()));
        for row in &self.rows {
            let (entry, graph) = (row.call.entry, &program.entries[row.call.entry].graph);
            if !self.is_stateful && (!row.is_scored || seen[entry] >= each) {
                continue;
            }
            seen[entry] += 1;
            let inputs = row.call.inputs.iter().zip(graph.facts(&graph.inputs).iter());
            let inputs = inputs.map(|(input, fact)| {
                fact.grid.map_or(Ok(input.clone()), |grid| input.snapped(grid))
            });
            interpreter.budget.steps = row.steps.saturating_mul(SLACK).max(MAX_STEPS);
            let outputs =
                interpreter.run(graph, inputs.collect::<Result<_>>()?).map_err(|error| {
                    error
                        .within(format!("in integers, sample {} fails", row.call.number))
                        .with_help("name what leads up to it with --keep-float")
                })?;
            for ((tally, wanted), found) in score.tallies[entry]
                .iter_mut()
                .zip(&row.outputs)
                .zip(&outputs)
                .filter(|_| row.is_scored)
            {
                tally.add(wanted, found)?;
            }
            if seen[entry] <= FEW {
                score.first[entry].clone_from(&score.tallies[entry]);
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
}

/// Picks one position in `stride`, and half of those for twice the stride. Steps of the golden ratio
/// spread them evenly, and fall in with no period that the samples may have.
fn is_picked(position: u64, stride: u64) -> bool {
    position.wrapping_mul(0x9E37_79B9_7F4A_7C15) <= u64::MAX / stride
}

impl Tally {
    fn add(&mut self, wanted: &Tensor, found: &Tensor) -> Result<()> {
        let dtype = wanted.dtype();
        if dtype.size().is_none() || dtype.is_complex() {
            return Ok(());
        }
        (self.is_real, self.is_measured) = (dtype.is_float(), true);
        // A result of another size is all noise.
        let found = if found.shape() == wanted.shape() { found.floats()? } else { Vec::new() };
        for (at, wanted) in
            wanted.floats()?.into_iter().enumerate().filter(|(_, wanted)| wanted.is_finite())
        {
            let found = found.get(at).copied().filter(|found| found.is_finite());
            self.signal += if self.is_real { wanted * wanted } else { 1.0 };
            self.noise += if self.is_real {
                (found.unwrap_or(0.0) - wanted).powi(2)
            } else {
                f64::from(found != Some(wanted))
            };
        }
        Ok(())
    }

    pub fn ratio(&self) -> f64 {
        if self.noise == 0.0 { 0.0 } else { self.noise / self.signal.max(self.noise * 1e-6) }
    }
}

pub fn decibels(noise_ratio: f64) -> f64 {
    (-10.0 * libm::log10(noise_ratio)).min(MAX_DECIBELS)
}

impl Score {
    /// What choices are compared by.
    pub fn loss(&self) -> f64 {
        self.tallies.iter().flatten().map(Tally::ratio).sum()
    }

    pub fn first_loss(&self) -> f64 {
        self.first.iter().flatten().map(Tally::ratio).sum()
    }

    /// Of the real output that has the fewest.
    pub fn least_decibels(&self) -> Option<f64> {
        self.tallies
            .iter()
            .flatten()
            .filter(|tally| tally.is_real)
            .map(|tally| decibels(tally.ratio()))
            .reduce(f64::min)
    }
}
