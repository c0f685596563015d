//! How far a program's outputs are from the expected ones.

use crate::ir::{Program, Tensor};
use crate::report::OutputQuality;
use crate::support::diagnostic::Result;

/// An exact result has this many.
const MAX_DECIBELS: f64 = 150.0;

/// For one output, or one part of it.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    signal: f64,
    noise: f64,
    /// That of the call that has most.
    worst_noise: f64,
    /// For an output that is not real, the signal counts its elements and the noise those that differ.
    pub is_real: bool,
    pub is_measured: bool,
}

/// For each entry point and output, the tally of the whole and then one for each label of a part.
type Tallies = Vec<Vec<Vec<Tally>>>;

/// A real output or part, by its number among the outputs of all entry points, and its label.
#[derive(Clone, Copy, Default)]
pub struct Worst {
    pub output: usize,
    pub label: usize,
    pub tally: Tally,
}

#[derive(Clone, Default)]
pub struct Score {
    pub held_out: Tallies,
    /// Of only the first [`FEW`](super::trials::FEW) of those calls.
    pub first: Tallies,
    /// Of the calls that the rounding of the weights has seen.
    pub in_sample: Tallies,
}

pub fn add_call(
    outputs: &mut [Vec<Tally>],
    wanted: &[Tensor],
    found: &[Tensor],
    labels: &[Option<Tensor>],
) -> Result<()> {
    for (((sums, wanted), found), labels) in outputs.iter_mut().zip(wanted).zip(found).zip(labels) {
        *sums = plus(sums, &Tally::of(wanted, found, labels.as_ref())?);
    }
    Ok(())
}

fn plus(one: &[Tally], other: &[Tally]) -> Vec<Tally> {
    let at = |tallies: &[Tally], label: usize| tallies.get(label).copied().unwrap_or_default();
    (0..one.len().max(other.len())).map(|label| at(one, label).plus(at(other, label))).collect()
}

/// The mean of an output's parts, if it has any.
fn loss(outputs: &Tallies) -> f64 {
    let of_output = |tallies: &Vec<Tally>| {
        let parts = Vec::from_iter(tallies[1..].iter().filter(|part| part.is_measured));
        match parts.len() {
            0 => tallies[0].ratio(),
            count => parts.into_iter().map(Tally::ratio).sum::<f64>() / count as f64,
        }
    };
    outputs.iter().flatten().map(of_output).sum()
}

impl Tally {
    fn of(wanted: &Tensor, found: &Tensor, labels: Option<&Tensor>) -> Result<Vec<Self>> {
        let dtype = wanted.dtype();
        if dtype.size().is_none() || dtype.is_complex() {
            return Ok(Vec::new());
        }
        let (is_real, labels) = (dtype.is_float(), labels.map_or(Ok(Vec::new()), Tensor::floats)?);
        let mut sums = vec![[0.0; 2]; 1 + labels.iter().copied().fold(0.0, f64::max) as usize];
        // A result of another size is all noise.
        let found = if found.shape() == wanted.shape() { found.floats()? } else { Vec::new() };
        for (at, wanted) in
            wanted.floats()?.into_iter().enumerate().filter(|(_, wanted)| wanted.is_finite())
        {
            let found = found.get(at).copied().filter(|found| found.is_finite());
            let [signal, noise] = match is_real {
                true => [wanted * wanted, (found.unwrap_or(0.0) - wanted).powi(2)],
                false => [1.0, f64::from(found != Some(wanted))],
            };
            let part = labels.get(at).map(|&label| label as usize).filter(|&label| label > 0);
            for label in part.into_iter().chain([0]) {
                sums[label] = [sums[label][0] + signal, sums[label][1] + noise];
            }
        }
        let tally = |(label, [signal, noise]): (usize, [f64; 2])| {
            let is_measured = label == 0 || signal > 0.0;
            Self { signal, noise, worst_noise: noise, is_real, is_measured }
        };
        Ok(sums.into_iter().enumerate().map(tally).collect())
    }

    fn plus(self, other: Self) -> Self {
        Self {
            signal: self.signal + other.signal,
            noise: self.noise + other.noise,
            worst_noise: self.worst_noise.max(other.worst_noise),
            is_real: self.is_real || other.is_real,
            is_measured: self.is_measured || other.is_measured,
        }
    }

    pub fn ratio(&self) -> f64 {
        if self.noise == 0.0 { 0.0 } else { self.noise / self.signal.max(self.noise * 1e-6) }
    }

    /// As the report gives it.
    pub fn snr_db(&self) -> f64 {
        rounded(decibels(self.ratio()), 10.0)
    }

    pub fn quality(&self, signature: &str, name: &str) -> OutputQuality {
        OutputQuality {
            signature: signature.into(),
            name: name.into(),
            snr_db: self.is_real.then(|| self.snr_db()),
            agreement: (!self.is_real).then(|| rounded(1.0 - self.ratio(), 1000.0)),
        }
    }
}

pub fn rounded(x: f64, steps: f64) -> f64 {
    // JSON has no infinity, which an output of only noise would give.
    (x.max(-MAX_DECIBELS) * steps).round() / steps
}

pub fn decibels(noise_ratio: f64) -> f64 {
    (-10.0 * libm::log10(noise_ratio)).min(MAX_DECIBELS)
}

impl Score {
    pub fn of(program: &Program) -> Self {
        let empty = Vec::from_iter(
            program.entries.iter().map(|entry| vec![vec![Tally::default()]; entry.outputs.len()]),
        );
        Self { held_out: empty.clone(), first: empty.clone(), in_sample: empty }
    }

    /// What choices are compared by.
    pub fn loss(&self) -> f64 {
        loss(&self.held_out)
    }

    /// The same with the calls that were not held out.
    pub fn loss_on_all(&self) -> f64 {
        loss(&vec![self.both().map(|(_, all)| all).collect()])
    }

    pub fn first_loss(&self) -> f64 {
        loss(&self.first)
    }

    /// For each output of all entry points, the tallies of the held-out calls and of all calls.
    fn both(&self) -> impl Iterator<Item = (&[Tally], Vec<Tally>)> {
        let pairs = self.held_out.iter().flatten().zip(self.in_sample.iter().flatten());
        pairs.map(|(held_out, in_sample)| (&held_out[..], plus(held_out, in_sample)))
    }

    /// The worse of each two. In-sample calls flatter the weights, but a few held-out ones may miss a rare
    /// and large error.
    pub fn estimates(&self) -> impl Iterator<Item = Vec<Tally>> {
        self.both().map(|(held_out, mut all)| {
            for (all, &held_out) in all.iter_mut().zip(held_out).filter(|(_, one)| one.is_measured)
            {
                *all = if all.ratio() > held_out.ratio() { *all } else { held_out };
            }
            all
        })
    }

    /// For each output, whether one call has most of the noise of all.
    pub fn rests_on_one_call(&self) -> impl Iterator<Item = bool> {
        self.both().map(|(_, all)| all[0].is_real && all[0].worst_noise > all[0].noise / 2.0)
    }

    pub fn worst(&self) -> Option<Worst> {
        let all = self.estimates().enumerate().flat_map(|(output, tallies)| {
            tallies.into_iter().enumerate().map(move |(label, tally)| Worst {
                output,
                label,
                tally,
            })
        });
        all.filter(|one| one.tally.is_real && one.tally.is_measured)
            .max_by(|a, b| a.tally.ratio().total_cmp(&b.tally.ratio()))
    }

    pub fn least_decibels(&self) -> f64 {
        self.worst().map_or(MAX_DECIBELS, |worst| decibels(worst.tally.ratio()))
    }
}
