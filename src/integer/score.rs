//! How far a program's outputs are from the expected ones.

use crate::diagnostic::Result;
use crate::ir::{Program, Tensor};

/// An exact result has this many.
const MAX_DECIBELS: f64 = 150.0;

/// For one output.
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

/// For each entry point, a tally for each output.
type Tallies = Vec<Vec<Tally>>;

#[derive(Clone, Default)]
pub struct Score {
    pub held_out: Tallies,
    /// Of only the first [`FEW`](super::trials::FEW) of those calls.
    pub first: Tallies,
    /// Of calls that the weights were fitted to.
    pub fitted: Tallies,
}

pub fn add_call(tallies: &mut [Tally], wanted: &[Tensor], found: &[Tensor]) -> Result<()> {
    for ((tally, wanted), found) in tallies.iter_mut().zip(wanted).zip(found) {
        *tally = tally.plus(Tally::of(wanted, found)?);
    }
    Ok(())
}

impl Tally {
    fn of(wanted: &Tensor, found: &Tensor) -> Result<Self> {
        let dtype = wanted.dtype();
        if dtype.size().is_none() || dtype.is_complex() {
            return Ok(Self::default());
        }
        let (is_real, mut signal, mut noise) = (dtype.is_float(), 0.0, 0.0);
        // A result of another size is all noise.
        let found = if found.shape() == wanted.shape() { found.floats()? } else { Vec::new() };
        for (at, wanted) in
            wanted.floats()?.into_iter().enumerate().filter(|(_, wanted)| wanted.is_finite())
        {
            let found = found.get(at).copied().filter(|found| found.is_finite());
            signal += if is_real { wanted * wanted } else { 1.0 };
            noise += if is_real {
                (found.unwrap_or(0.0) - wanted).powi(2)
            } else {
                f64::from(found != Some(wanted))
            };
        }
        Ok(Self { signal, noise, worst_noise: noise, is_real, is_measured: true })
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
}

pub fn decibels(noise_ratio: f64) -> f64 {
    (-10.0 * libm::log10(noise_ratio)).min(MAX_DECIBELS)
}

impl Score {
    pub fn of(program: &Program) -> Self {
        let empty = Vec::from_iter(
            program.entries.iter().map(|entry| vec![Tally::default(); entry.outputs.len()]),
        );
        Self { held_out: empty.clone(), first: empty.clone(), fitted: empty }
    }

    /// What choices are compared by.
    pub fn loss(&self) -> f64 {
        self.held_out.iter().flatten().map(Tally::ratio).sum()
    }

    pub fn first_loss(&self) -> f64 {
        self.first.iter().flatten().map(Tally::ratio).sum()
    }

    /// For each output of all entry points, the tallies of the held-out calls and of all calls.
    fn both(&self) -> impl Iterator<Item = [Tally; 2]> {
        let pairs = self.held_out.iter().flatten().zip(self.fitted.iter().flatten());
        pairs.map(|(&held_out, &fitted)| [held_out, held_out.plus(fitted)])
    }

    /// The worse of each output's two. Fitted calls flatter the weights, but a few held-out ones
    /// may miss a rare and large error.
    pub fn estimates(&self) -> impl Iterator<Item = Tally> {
        self.both()
            .map(|[held_out, all]| if all.ratio() > held_out.ratio() { all } else { held_out })
    }

    /// For each output, whether one call has most of the noise of all.
    pub fn rests_on_one_call(&self) -> impl Iterator<Item = bool> {
        self.both().map(|[_, all]| all.is_real && all.worst_noise > all.noise / 2.0)
    }

    /// Of the real output that has the fewest.
    pub fn least_decibels(&self) -> Option<f64> {
        let reals = self.estimates().filter(|tally| tally.is_real);
        reals.map(|tally| decibels(tally.ratio())).reduce(f64::min)
    }
}
