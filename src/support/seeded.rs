//! Random numbers that are the same on every run and every platform.

use std::f64::consts::TAU;

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

/// It has its own distributions, since those of `rand` may change between releases.
#[derive(Clone)]
pub struct Seeded(SplitMix64);

impl Seeded {
    pub fn new(seed: u64) -> Self {
        Self(SplitMix64::seed_from_u64(seed))
    }

    /// From 0 up to 1, also once it is rounded to float32.
    pub fn fraction(&mut self) -> f64 {
        (self.0.next_u64() >> 40) as f64 / f64::from(1 << 24)
    }

    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.fraction()
    }

    pub fn below(&mut self, end: i64) -> i64 {
        (self.0.next_u64() % end.max(1) as u64) as i64
    }

    pub fn normal(&mut self) -> f64 {
        (-2.0 * libm::log(1.0 - self.fraction())).sqrt() * libm::cos(TAU * self.fraction())
    }
}
