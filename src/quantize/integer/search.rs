//! Tries ways to quantize on the samples that were held out, and keeps what measures best.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use super::assignment::{Assignment, Choices};
use super::emit::emit;
use super::groups::Groups;
use super::remedies::{Goal, POOR_DECIBELS, needs_split, too_noisy};
use super::rounding::{Method, round};
use super::roundings::Roundings;
use super::sensitivity::{losses, noise_sources};
use crate::ir::interpret::Interpreter;
use crate::ir::{Bits, Program};
use crate::options::RangeMethod;
use crate::quantize::analysis::Analysis;
use crate::quantize::analysis::values::Id;
use crate::quantize::calibration::measure::Measurements;
use crate::quantize::calibration::ranges::Reach;
use crate::quantize::calibration::score::Score;
use crate::quantize::calibration::trials::{FEW, Reference};
use crate::support::diagnostic::{Diagnostic, Origin, Result};

/// With trials that take more work than this, the refinements are tried together and not one by one.
const CHEAP: i64 = 1 << 32;

/// The work of finding how much each layer loses, and of dropping promotions that are not needed.
pub const SEARCH_STEPS: i64 = 1 << 38;

/// Ranges without room to spare must bring the noise below this share, which is 3 decibels.
const MIN_MAX_LOSS: f64 = 0.5;

/// Where they clip more than they will, they may raise it by this factor.
const CLIPPED_LOSS: f64 = 1.6;

/// Per-tensor scales may add this much to the noise, which is half a decibel.
const PER_TENSOR_LOSS: f64 = 1.12;

/// If not all dense layers can have them, so many of the largest are tried one by one.
const PER_TENSOR_TRIES: usize = 12;

/// The convolutions are tried so often, each time half as many. Those with fewer channels save too little.
const CONVOLUTION_TRIES: usize = 3;
const MANY_CHANNELS: usize = 32;

pub struct Search<'a> {
    pub analysis: &'a Analysis<'a>,
    pub found: &'a Measurements,
    pub groups: &'a Groups,
    pub roundings: Roundings,
}

pub struct Candidate {
    pub choices: Choices,
    pub program: Program,
    pub score: Score,
    estimate: OnceCell<Result<Score>>,
}

pub type Outcome<T> = Result<T, Vec<Diagnostic>>;

impl<'a> Search<'a> {
    pub fn assignment<'c>(&self, choices: &'c Choices) -> Outcome<Assignment<'c>>
    where
        'a: 'c,
    {
        Assignment::new(self.analysis, self.found, self.groups, choices)
            .map_err(|error| vec![error])
    }

    pub fn candidate(&mut self, choices: Choices) -> Outcome<Candidate> {
        self.tried_on(self.found.trials.len(), choices)
    }

    pub fn tried_on(&mut self, rows: usize, choices: Choices) -> Outcome<Candidate> {
        let (program, trials) =
            (emit(&self.assignment(&choices)?, &mut self.roundings)?, &self.found.trials);
        let score = match rows {
            0 => Score::default(),
            _ => trials
                .score(&program, &mut Interpreter::fast(), rows, Reference::Source)
                .map_err(|error| vec![error])?,
        };
        Ok(Candidate { choices, program, score, estimate: OnceCell::new() })
    }

    /// The score on all the calls that were kept, which the report gives.
    pub fn estimate(&self, candidate: &Candidate) -> Outcome<Score> {
        let complete = || self.found.trials.complete(&candidate.program, candidate.score.clone());
        candidate.estimate.get_or_init(complete).clone().map_err(|error| vec![error])
    }

    fn reaches(&self, candidate: &Candidate, goal: f64) -> Outcome<bool> {
        let reaches = |score: &Score| score.least_decibels() >= goal;
        Ok(reaches(&candidate.score) && reaches(&self.estimate(candidate)?))
    }

    /// Starts from `plain`, and adds each refinement that lowers the loss.
    pub fn refine(&mut self, plain: Choices) -> Outcome<Candidate> {
        let method = self.analysis.options.ranges;
        let clipped = if method == RangeMethod::MinMax { Reach::default() } else { Reach::Clipped };
        // The ranges of channels hold the extreme samples too.
        let equalizes = !self.analysis.chains.is_empty() && method != RangeMethod::Robust;
        if self.found.trials.steps() > CHEAP {
            let equalizes = equalizes.then_some(0.4);
            let all = Choices { uses_gptq: true, reach: clipped, equalizes, ..plain.clone() };
            let rows = FEW * self.analysis.program.entries.len();
            let to_beat = self.tried_on(rows, plain.clone())?.score.first_loss();
            let mut best = self.candidate(all)?;
            if best.score.first_loss() >= to_beat {
                best = self.candidate(plain)?;
            }
            return self.or_min_max(best);
        }
        let changes: [&dyn Fn(&mut Choices); 5] = [
            &|choices| choices.uses_gptq = true,
            &|choices| choices.reach = clipped,
            &|choices| choices.equalizes = equalizes.then_some(0.4),
            &|choices| choices.equalizes = equalizes.then_some(0.7),
            &|choices| choices.uses_gptq = true,
        ];
        let mut best = self.candidate(plain)?;
        for change in changes.into_iter().filter(|_| self.found.calls > 0) {
            let mut choices = best.choices.clone();
            change(&mut choices);
            if choices != best.choices {
                let next = self.candidate(choices)?;
                best = if next.score.loss() < best.score.loss() { next } else { best };
            }
        }
        self.or_min_max(best)
    }

    /// Takes the ranges from the least value to the greatest if they are clearly better. They clip no
    /// sample, but will clip other inputs, so ranges that clip the furthest samples must do well too.
    fn or_min_max(&mut self, best: Candidate) -> Outcome<Candidate> {
        let has_narrow_ranges = self.analysis.bits == Bits::Eight && self.found.calls > 0;
        if self.analysis.options.ranges != RangeMethod::Auto || !has_narrow_ranges {
            return Ok(best);
        }
        let with = |reach| Choices { reach, ..best.choices.clone() };
        if self.found.trials.steps() > CHEAP {
            let first =
                self.tried_on(FEW * self.analysis.program.entries.len(), with(Reach::MinMax))?;
            if first.score.first_loss() >= MIN_MAX_LOSS * best.score.first_loss() {
                return Ok(best);
            }
        }
        let (to_beat, plain) =
            (self.estimate(&best)?.loss_on_all(), self.candidate(with(Reach::MinMax))?);
        if self.estimate(&plain)?.loss_on_all() >= MIN_MAX_LOSS * to_beat {
            return Ok(best);
        }
        let short = self.candidate(with(Reach::Short))?;
        Ok(if self.estimate(&short)?.loss_on_all() < CLIPPED_LOSS * to_beat { plain } else { best })
    }

    /// Promotes as few layers to int16 as it takes to reach `goal`, and says which.
    pub fn promote(&mut self, start: Candidate, goal: Goal) -> Outcome<(Candidate, Vec<Origin>)> {
        let (analysis, first) = (self.analysis, self.estimate(&start)?);
        if first.least_decibels() >= goal.aim {
            return Ok((start, Vec::new()));
        }
        let is_poor = |score: &Score| score.least_decibels() < goal.least.min(POOR_DECIBELS);
        if let Some(error) = needs_split(analysis, self.groups, &first).filter(|_| is_poor(&first))
        {
            return Err(vec![error]);
        }
        // What helps most changes once the activations no longer drown the weights' errors.
        let may_promote = analysis.options.widest_bits() == Some(Bits::Sixteen);
        let all = if may_promote { self.ranked(&start.choices)? } else { Vec::new() };
        let plain = Choices { int4: start.choices.int4.clone(), ..Choices::default() };
        let widest = (!all.is_empty()).then(|| self.refine(promoting(&plain, &all)));
        let widest = widest.transpose()?;
        let last = widest.as_ref().map_or(Ok(first.clone()), |widest| self.estimate(widest))?;
        let Some(widest) = widest.filter(|_| last.least_decibels() > first.least_decibels()) else {
            let is_enough = first.least_decibels() >= goal.least;
            return if is_enough {
                Ok((start, Vec::new()))
            } else {
                Err(vec![too_noisy(analysis, &first, goal)])
            };
        };
        if last.least_decibels() < goal.least {
            return Err(vec![too_noisy(analysis, &last, goal)]);
        }
        // The last decibel would take nearly all layers.
        let goal = goal.aim.min(last.least_decibels() - 1.0).max(goal.least);
        let (mut low, mut high, mut best) = (0, all.len(), widest);
        while high - low > 1 {
            let middle = (low + high) / 2;
            let next = self.candidate(promoting(&best.choices, &all[..middle]))?;
            if self.reaches(&next, goal)? { (high, best) = (middle, next) } else { low = middle }
        }
        // A layer may no longer be needed once its neighbours are promoted.
        let mut chosen = all[..high].to_vec();
        let tries = (SEARCH_STEPS / 4 / self.found.trials.steps().max(1)) as usize;
        for at in (0..high.saturating_sub(1)).rev().take(tries) {
            let fewer = [&chosen[..at], &chosen[at + 1..]].concat();
            let next = self.candidate(promoting(&best.choices, &fewer))?;
            if self.reaches(&next, goal)? {
                (chosen, best) = (fewer, next);
            }
        }
        Ok((best, chosen.into_iter().map(|(origin, _)| origin).collect()))
    }

    /// Gives layers a per-tensor scale where that costs little, which saves 8 bytes of flash for each channel.
    /// Dense layers come first. On a microcontroller they then stay FULLY_CONNECTED, which also takes less RAM
    /// than the convolution that per-channel scales need.
    pub fn use_per_tensor_scales(
        &mut self,
        start: Candidate,
        goal: Option<f64>,
    ) -> Outcome<Candidate> {
        let matrices = &self.analysis.layers.matrices;
        let mut dense = Vec::from_iter((0..matrices.len()).filter(|&at| matrices[at].is_dense));
        dense.sort_by_key(|&at| std::cmp::Reverse(matrices[at].tensor.len()));
        if self.found.calls == 0 {
            let is_exact = |&at: &usize| {
                let method = Method { is_trained: true, is_per_tensor: true, ..Method::default() };
                round(&matrices[at], method).is_ok_and(|rounded| rounded.noise_ratio < 1e-9)
            };
            let per_tensor = dense.into_iter().filter(is_exact).collect();
            return self.candidate(Choices { per_tensor, ..start.choices });
        }
        let tries = if self.found.trials.steps() > CHEAP { 0 } else { PER_TENSOR_TRIES };
        let singles = dense.chunks(1).take(tries).filter(|_| dense.len() > 1);
        let (allowed, mut best) = (start.score.loss() * PER_TENSOR_LOSS, start);
        for more in [&dense[..]].into_iter().chain(singles) {
            self.add_per_tensor(&mut best, more, allowed, goal)?;
        }
        let convolutions = self.convolutions_by_harm().map_err(|error| vec![error])?;
        let (mut rest, mut count) = (&convolutions[..], convolutions.len());
        for _ in 0..if tries == 0 { 1 } else { CONVOLUTION_TRIES } {
            if self.add_per_tensor(&mut best, &rest[..count], allowed, goal)? {
                rest = &rest[count..];
            }
            count = count.div_ceil(2).min(rest.len());
        }
        Ok(best)
    }

    /// Says whether `best` has taken `more`, which it does if its loss stays `allowed`.
    fn add_per_tensor(
        &mut self,
        best: &mut Candidate,
        more: &[usize],
        allowed: f64,
        goal: Option<f64>,
    ) -> Outcome<bool> {
        let mut choices = best.choices.clone();
        choices.per_tensor.extend(more);
        if choices == best.choices {
            return Ok(false);
        }
        let next = self.candidate(choices)?;
        let is_harmless = next.score.loss() <= allowed
            && goal.map_or(Ok(true), |goal| self.reaches(&next, goal))?;
        if is_harmless {
            *best = next;
        }
        Ok(is_harmless)
    }

    /// Those with many channels, from the one whose weights lose least by one scale for each channel that it has.
    fn convolutions_by_harm(&self) -> Result<Vec<usize>> {
        let (matrices, mut ranked) = (&self.analysis.layers.matrices, Vec::new());
        for (number, matrix) in matrices.iter().enumerate() {
            let is_given = matrix.in_source.is_some() || self.analysis.is_trained;
            if !matrix.is_dense
                && !is_given
                && matrix.allows_per_channel
                && matrix.rows >= MANY_CHANNELS
            {
                let rounded = round(matrix, Method { is_per_tensor: true, ..Method::default() })?;
                ranked.push((number, rounded.noise_ratio / matrix.rows as f64));
            }
        }
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        Ok(ranked.into_iter().map(|(number, _)| number).collect())
    }

    /// The layers that have 8-bit results, from the one whose rounding the outputs feel most.
    fn ranked(&self, choices: &Choices) -> Outcome<Vec<(Origin, BTreeSet<Id>)>> {
        let assignment = self.assignment(choices)?;
        let mut sources = noise_sources(&assignment);
        sources.retain(|_, source| !source.narrow_groups(&assignment).is_empty());
        let rows = self.affordable_rows(sources.len(), SEARCH_STEPS).max(1);
        let losses = losses(&assignment, sources.values(), false, rows).collect::<Result<Vec<_>>>();
        let losses = losses.map_err(|error| vec![error])?;
        let mut ranked = Vec::from_iter(sources.iter().zip(losses));
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        Ok(ranked
            .into_iter()
            .map(|((&origin, source), _)| (origin.clone(), source.narrow_groups(&assignment)))
            .collect())
    }

    /// How many of the trials can run `runs` times within this many `steps`.
    pub fn affordable_rows(&self, runs: usize, steps: i64) -> usize {
        let trials = &self.found.trials;
        let each = trials.steps() / trials.len().max(1) as i64;
        ((steps / each.max(1) / runs.max(1) as i64) as usize).min(trials.len())
    }
}

fn promoting(choices: &Choices, layers: &[(Origin, BTreeSet<Id>)]) -> Choices {
    Choices {
        promoted: layers.iter().flat_map(|(_, groups)| groups).copied().collect(),
        ..choices.clone()
    }
}
