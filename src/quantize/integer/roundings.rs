//! Keeps rounded weights from one candidate to the next, since most choices leave them as they are.

use std::collections::HashMap;

use super::assignment::Assignment;
use super::rounding::{Method, Rounded, round};
use crate::support::diagnostic::Result;

type Key = (bool, bool, bool, Option<f32>);

/// The last rounding of each matrix, with the choices that it was made by.
#[derive(Default)]
pub struct Roundings(HashMap<usize, (Key, Rounded)>);

impl Roundings {
    pub fn get(&mut self, assignment: &Assignment, number: usize) -> Result<&Rounded> {
        if self.is_stale(assignment, number) {
            // Part of each rounding runs on one thread, so the next matrix is rounded beside it.
            let next = Some(number + 1).filter(|&next| {
                next < assignment.analysis.layers.matrices.len() && self.is_stale(assignment, next)
            });
            let round = |number| {
                round(&assignment.analysis.layers.matrices[number], method(assignment, number))
            };
            let (own, next) =
                rayon::join(|| round(number), || next.map(|next| (next, round(next))));
            self.0.insert(number, (key(assignment, number), own?));
            // A failure is reported at that matrix's own node.
            if let Some((next, Ok(rounded))) = next {
                self.0.insert(next, (key(assignment, next), rounded));
            }
        }
        Ok(&self.0[&number].1)
    }

    fn is_stale(&self, assignment: &Assignment, number: usize) -> bool {
        self.0.get(&number).is_none_or(|(earlier, _)| *earlier != key(assignment, number))
    }
}

fn key(assignment: &Assignment, number: usize) -> Key {
    let method = method(assignment, number);
    let is_equalized = method.input_factors.or(method.output_factors).is_some();
    (
        assignment.choices.uses_gptq,
        method.is_per_tensor,
        method.is_int4,
        assignment.choices.equalizes.filter(|_| is_equalized),
    )
}

pub fn method<'a>(assignment: &'a Assignment, number: usize) -> Method<'a> {
    let is_int4 = assignment.int4.contains(&number);
    Method {
        is_int4,
        moments: assignment
            .found
            .moments
            .get(number)
            .filter(|_| assignment.choices.uses_gptq || is_int4),
        is_trained: assignment.analysis.is_trained,
        input_factors: assignment.equalization.inputs.get(&number).map(Vec::as_slice),
        output_factors: assignment.equalization.outputs.get(&number).map(Vec::as_slice),
        is_per_tensor: assignment.choices.per_tensor.contains(&number),
        least_scales: None,
    }
}
