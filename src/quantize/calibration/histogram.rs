//! The histogram and the peaks of one value, in memory that does not grow with the count of samples.

use std::collections::BTreeSet;

use crate::ir::{QuantParams, Range};

/// A histogram's bins are the floats with this many low bits cleared, which is 32 to an octave.
const BIN_SHIFT: u32 = 18;

/// Numbers this far below a tensor's largest count as zeros.
const NEGLIGIBLE: f32 = 1.0 / (1 << 16) as f32;

/// Of a larger tensor, the histogram gets evenly spread elements.
const MAX_COUNTED: usize = 1 << 14;

/// After so many samples its shape is known, and it gets a quarter as many.
const FIRST_SAMPLES: usize = 16;

/// How many samples can be told apart as extreme.
const MAX_EXTREMES: usize = 64;

/// An extreme sample reaches this many times as far as any ordinary one.
const GAP: f32 = 3.0;

/// How many of the largest peaks tell how far the next one may reach.
const TAIL: usize = 16;

/// An input that reaches past the range does so with about this many elements.
const ELEMENTS_PER_PEAK: f64 = 3.0;

/// A 16-bit range goes this many times the spread of the peaks past the largest, within a factor.
const SPREADS: f32 = 8.0;
const MAX_HEADROOM: f32 = 8.0;

#[derive(Clone, Default)]
pub struct Histogram {
    /// The negative numbers and the positive ones, by their size.
    sides: [Side; 2],
    count: f64,
    samples: usize,
    last_sample: Option<u64>,
}

#[derive(Clone, Default)]
struct Side {
    first_bin: u32,
    counts: Vec<f32>,
    /// The samples that reach furthest, with how far, in descending order.
    peaks: Vec<(f32, u64)>,
}

impl Histogram {
    pub fn add(&mut self, elements: &[f32], sample: u64) {
        let range = Range::of(elements);
        self.add_range(range, sample);
        self.count += elements.len() as f64;
        let (least, peaks) =
            ((range.magnitude() * NEGLIGIBLE).max(f32::MIN_POSITIVE), [-range.low, range.high]);
        self.sides
            .iter_mut()
            .zip(peaks)
            .filter(|(_, peak)| *peak >= least)
            .for_each(|(side, peak)| side.cover(least, peak));
        // An odd stride from a moving start visits every channel in turn.
        let counted = if self.samples <= FIRST_SAMPLES { MAX_COUNTED } else { MAX_COUNTED / 4 };
        let stride = (elements.len() / counted) | 1;
        for &x in elements.iter().skip(self.samples % stride).step_by(stride) {
            if x.abs() >= least && (range.low..=range.high).contains(&x) {
                let side = &mut self.sides[usize::from(x > 0.0)];
                side.counts[(bin(x.abs()) - side.first_bin) as usize] += stride as f32;
            }
        }
    }

    /// For a value whose elements are not at hand.
    pub fn add_range(&mut self, range: Range, sample: u64) {
        self.samples += usize::from(self.last_sample.replace(sample) != Some(sample));
        self.sides
            .iter_mut()
            .zip([-range.low, range.high])
            .for_each(|(side, peak)| side.reach(peak, sample));
    }

    /// Of the samples that are not `ignored`, less the `rare` share of those that reach furthest.
    pub fn range(&self, ignored: &BTreeSet<u64>, rare: f32) -> Range {
        let [low, high] = self.sides.each_ref().map(|side| {
            let mut others = side.peaks.iter().filter(|(_, sample)| !ignored.contains(sample));
            let peak = others.nth((self.samples as f32 * rare) as usize).or(side.peaks.last());
            peak.map_or(0.0, |&(peak, _)| peak)
        });
        Range::new(-low, high)
    }

    /// The few samples that reach far beyond all others, if there are any.
    pub fn extremes(&self) -> Vec<u64> {
        let mut peaks = Vec::from_iter(self.sides.iter().flat_map(|side| &side.peaks));
        peaks.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut seen = BTreeSet::new();
        peaks.retain(|(_, sample)| seen.insert(*sample));
        let most = (self.samples / 5).min(MAX_EXTREMES).min(peaks.len().saturating_sub(1));
        let is_gap =
            |&count: &usize| peaks[count].0 > 0.0 && peaks[count - 1].0 >= GAP * peaks[count].0;
        let count = (1..=most).rev().find(is_gap).unwrap_or(0);
        peaks[..count].iter().map(|&&(_, sample)| sample).collect()
    }

    /// The range near `seen` for which clipping and rounding to 8 bits together lose least, on inputs
    /// that the samples do not hold. It stays within `bounds`, and holds `seen` unless it `clips`.
    pub fn least_error(&self, seen: Range, bounds: Range, clips: bool) -> Range {
        let (whole, most, counted) =
            ([-seen.low, seen.high], [-bounds.low, bounds.high], self.counted());
        let mut limits = whole;
        for side in [0, 1, 0, 1] {
            let spread = if whole[side] < most[side] {
                self.sides[side].spread(whole[side], self.samples)
            } else {
                0.0
            };
            let error = |limit: f32| {
                let step = f64::from(limit + limits[1 - side]) / 255.0;
                self.sides[side].clipping(limit, whole[side], spread) + counted * step * step / 12.0
            };
            let tried = (if clips { -64 } else { 0 }..=24)
                .map(|power| (whole[side] * 1.025f32.powi(power)).min(most[side].max(whole[side])));
            limits[side] = tried
                .map(|limit| (error(limit), limit))
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .map_or(whole[side], |(_, limit)| limit);
        }
        Range::new(-limits[0], limits[1])
    }

    /// The factor by which hardly any input will exceed `whole`. Few samples or a long tail raise it.
    pub fn headroom(&self, whole: Range) -> f32 {
        let sides = self.sides.iter().zip([-whole.low, whole.high]);
        let limits =
            sides.map(|(side, limit)| limit + SPREADS * side.spread(limit, self.samples) as f32);
        (limits.fold(0.0, f32::max) / whole.magnitude().max(f32::MIN_POSITIVE)).min(MAX_HEADROOM)
    }

    /// The power of what `quant` loses, over that of the value.
    pub fn noise_ratio(&self, quant: QuantParams) -> f64 {
        let signal: f64 =
            self.sides.iter().flat_map(Side::bins).map(|(x, count)| count * x * x).sum();
        // An element that rounds to 0 loses no more than itself.
        let (bins, step) = (self.sides.iter().flat_map(Side::bins), f64::from(quant.scale));
        let rounding: f64 = bins.map(|(x, count)| count * (x * x).min(step * step / 12.0)).sum();
        if signal > 0.0 { rounding / signal } else { 0.0 }
    }

    /// The share of the elements that are below a positive `bound`.
    pub fn share_below(&self, bound: f32) -> f64 {
        let above = self.sides[1].bins().filter(|&(x, _)| x >= f64::from(bound));
        1.0 - above.map(|(_, count)| count).sum::<f64>() / self.count.max(1.0)
    }

    /// The elements that are not zeros, since 0 is always exact.
    fn counted(&self) -> f64 {
        self.sides.iter().flat_map(Side::bins).map(|(_, count)| count).sum()
    }
}

fn bin(size: f32) -> u32 {
    size.to_bits() >> BIN_SHIFT
}

impl Side {
    /// Makes room for the bins from `least` to `most`.
    fn cover(&mut self, least: f32, most: f32) {
        if self.counts.is_empty() {
            self.first_bin = bin(least);
        }
        let missing = self.first_bin.saturating_sub(bin(least));
        self.counts.splice(..0, std::iter::repeat_n(0.0, missing as usize));
        self.first_bin -= missing;
        self.counts.resize(
            self.counts.len().max((bin(most) + 1).saturating_sub(self.first_bin) as usize),
            0.0,
        );
    }

    fn reach(&mut self, mut peak: f32, sample: u64) {
        if let Some(earlier) = self.peaks.iter().position(|&(_, other)| other == sample) {
            peak = peak.max(self.peaks.remove(earlier).0);
        }
        self.peaks.insert(self.peaks.partition_point(|&(other, _)| other >= peak), (peak, sample));
        self.peaks.truncate(MAX_EXTREMES + 1);
    }

    /// The middle and the count of each bin, from the largest down.
    fn bins(&self) -> impl Iterator<Item = (f64, f64)> {
        let middle = |at: usize| {
            f32::from_bits((self.first_bin + at as u32) << BIN_SHIFT | 1 << (BIN_SHIFT - 1))
        };
        self.counts
            .iter()
            .enumerate()
            .rev()
            .map(move |(at, &count)| (middle(at).into(), count.into()))
    }

    /// By how much, on average, an input that reaches past `whole` will do so. The largest peaks
    /// of the samples thin out much as an exponential distribution does.
    fn spread(&self, whole: f32, samples: usize) -> f64 {
        let peaks =
            Vec::from_iter(self.peaks.iter().map(|&(peak, _)| peak).filter(|&peak| peak <= whole));
        let top = &peaks[..peaks.len().min(TAIL).min((samples / 2).max(2))];
        top.split_last().map_or(0.0, |(last, above)| {
            f64::from(above.iter().map(|peak| peak - last).sum::<f32>()) / above.len().max(1) as f64
        })
    }

    /// The squared error of clipping at `limit`, over as many inputs as there were samples. One of those
    /// will reach past `whole`.
    fn clipping(&self, limit: f32, whole: f32, spread: f64) -> f64 {
        let (limit, whole) = (f64::from(limit), f64::from(whole));
        let beyond = self.bins().take_while(|&(x, _)| x > limit && whole > limit);
        let unseen = match whole - limit {
            short if short >= 0.0 => (short + spread).powi(2) + spread * spread,
            short => 2.0 * spread * spread * libm::exp(short / spread),
        };
        beyond.map(|(x, count)| count * (x.min(whole) - limit).powi(2)).sum::<f64>()
            + ELEMENTS_PER_PEAK * unseen
    }
}
