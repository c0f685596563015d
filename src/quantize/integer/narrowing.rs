//! Gives int4 weights to the layers that lose least for each byte that this saves.

use super::assignment::Choices;
use super::rounding::{Method, round};
use super::search::{Candidate, Outcome, SEARCH_STEPS, Search};

impl Search<'_> {
    /// Saves at least `bytes`, or as many as it can.
    pub fn use_int4(&mut self, start: Candidate, bytes: u64) -> Outcome<Candidate> {
        let matrices = &self.analysis.layers.matrices;
        let with = |int4| Choices { int4, ..start.choices.clone() };
        let all = self.assignment(&with((0..matrices.len()).collect()))?.int4;
        let saved = |number: usize| matrices[number].tensor.len() as u64 / 2;
        if all.iter().copied().map(saved).sum::<u64>() <= bytes {
            return self.candidate(with(all));
        }
        let rows =
            self.affordable_rows(all.len(), SEARCH_STEPS).max(1).min(self.found.trials.len());
        let (before, mut ranked) =
            (self.tried_on(rows, start.choices.clone())?.score.loss(), Vec::new());
        for &number in &all {
            let loss = match rows {
                0 => {
                    let rounded =
                        round(&matrices[number], Method { is_int4: true, ..Method::default() });
                    rounded.map_err(|error| vec![error])?.noise_ratio
                }
                _ => (self.tried_on(rows, with([number].into()))?.score.loss() - before).max(0.0),
            };
            ranked.push(Layer { number, loss, bytes: saved(number) });
        }
        self.candidate(with(cheapest(ranked, bytes).into_iter().collect()))
    }
}

#[derive(Clone, Copy)]
struct Layer {
    number: usize,
    loss: f64,
    bytes: u64,
}

/// Takes the layers in the order of their loss for each byte. The one that would be the last may be far larger
/// than needed, so it also tries going on without that.
fn cheapest(mut layers: Vec<Layer>, bytes: u64) -> Vec<usize> {
    layers.sort_by(|a, b| (a.loss / a.bytes as f64).total_cmp(&(b.loss / b.bytes as f64)));
    let (mut taken, mut saved, mut loss, mut best) =
        (Vec::new(), 0, 0.0, (f64::INFINITY, Vec::new()));
    for layer in layers {
        if saved + layer.bytes < bytes {
            taken.push(layer.number);
            (saved, loss) = (saved + layer.bytes, loss + layer.loss);
        } else if loss + layer.loss < best.0 {
            best = (loss + layer.loss, [&taken[..], &[layer.number]].concat());
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_layer_is_passed_over_if_a_small_one_is_enough() {
        let layers = [(1.0, 100), (50.0, 1000), (8.0, 100), (90.0, 100)];
        let layers = (0..).zip(layers).map(|(number, (loss, bytes))| Layer { number, loss, bytes });
        let chosen = |bytes| cheapest(layers.clone().collect(), bytes);
        assert_eq!([100, 150, 400, 1250].map(chosen), [&[0][..], &[0, 2], &[0, 1], &[0, 1, 2, 3]]);
    }
}
