//! Which linked classes share quantization parameters, and which are better moved in float32.

use std::collections::BTreeSet;

use super::feedback;
use crate::ir::Bits;
use crate::options::IoType;
use crate::quantize::analysis::Analysis;
use crate::quantize::analysis::relations::{Fixed, Link, hull};
use crate::quantize::analysis::values::Id;
use crate::quantize::calibration::measure::Measurements;
use crate::quantize::calibration::ranges::{Ranges, fixed, is_in_steps};

/// By this factor a range may grow to save a QUANTIZE, for 8 and for 16 bits.
const TOLERANCE: [f32; 2] = [1.1, 8.0];

/// A part of an output is drowned if all parts together need this many times its range.
const DROWNED: f32 = 2.0;

/// The classes that share quantization parameters, each known by one of them.
pub struct Groups {
    /// For each value.
    pub group_of: Vec<Id>,
    pub fixed: Vec<Option<Fixed>>,
    /// Those that lead to a float32 output and are moved in float32, since no one scale serves them.
    pub floats: BTreeSet<Id>,
    /// The classes of each part that an output's scale is too coarse for, and of that output.
    pub drowned: Vec<[Id; 2]>,
}

impl Groups {
    /// Goes from the last link to the first, so that a trained range reaches back to its layer.
    pub fn new(analysis: &Analysis, found: &Measurements, ranges: &Ranges) -> Self {
        let (classes, mut sets) = (&analysis.relations.classes, analysis.relations.sets());
        let mut fixed = Vec::from_iter(classes.iter().map(|class| fixed(analysis, found, class)));
        let mut are_fine = Vec::from_iter(classes.iter().map(|class| class.is_interpolated));
        let keeps_scales = analysis.options.prequantized.is_some();
        let (floats, drowned) =
            if keeps_scales { Default::default() } else { unequal_parts(analysis, ranges) };
        let mut spans = Vec::from_iter(ranges.iter().map(|both| both.map(|[narrow, _]| narrow)));
        let is_in_integers =
            |link: &&Link| !floats.contains(&link.from) && !floats.contains(&link.to);
        for link in analysis.relations.links.iter().rev().filter(is_in_integers) {
            let (from, to) = (sets.find(link.from), sets.find(link.to));
            let is_wide =
                analysis.bits == Bits::Sixteen || is_in_steps(analysis, &classes[link.from]);
            let both = hull(spans[from], spans[to]).unwrap_or_default();
            let suits = |class: Id, tolerance: f32| {
                let tolerance =
                    if are_fine[class] { tolerance.min(TOLERANCE[0]) } else { tolerance };
                spans[class].is_none_or(|own| both.width() <= tolerance * own.width())
            };
            let (is_only_reader, tolerance) =
                (classes[link.from].readers == 1, TOLERANCE[usize::from(is_wide)]);
            let unites = match (fixed[from], fixed[to]) {
                (Some(one), Some(other)) => one == other,
                (None, Some(Fixed::Trained(_))) => is_only_reader || keeps_scales,
                // Sharing a scale would hide that no sample reached it.
                _ if spans[from].is_none() => false,
                (None, Some(_)) => is_only_reader,
                (Some(Fixed::Cell), None) => false,
                (Some(_), None) => spans[to].is_some() && suits(from, 1.01) && suits(to, tolerance),
                (None, None) => suits(to, tolerance) && (is_only_reader || suits(from, tolerance)),
            };
            if unites && from != to {
                sets.unite(from, to);
                (fixed[to], spans[to]) = (fixed[to].or(fixed[from]), hull(spans[from], spans[to]));
                are_fine[to] |= are_fine[from];
            }
        }
        for [input, output] in feedback::pairs(analysis, found, ranges) {
            let (input, output) = (sets.find(input), sets.find(output));
            if fixed[input].zip(fixed[output]).is_none_or(|(one, other)| one == other) {
                sets.unite(input, output);
                fixed[output] = fixed[output].or(fixed[input]);
            }
        }
        Self { group_of: sets.flattened(), fixed, floats, drowned }
    }
}

/// [`Groups::floats`] and [`Groups::drowned`].
fn unequal_parts(analysis: &Analysis, ranges: &Ranges) -> (BTreeSet<Id>, Vec<[Id; 2]>) {
    let (mut floats, mut drowned, whole) = (BTreeSet::new(), Vec::new(), &analysis.parts.whole);
    let width = |class: Id| ranges[class].map_or(0.0, |[narrow, _]| narrow.width());
    for tail in analysis.parts.tails.iter().filter(|tail| !tail.joined.is_empty()) {
        let (output, before) = (tail.joined[0], drowned.len());
        let is_drowned =
            |&&part: &&Id| whole.contains(&part) || DROWNED * width(part) < width(output);
        drowned.extend(tail.parts.iter().filter(is_drowned).map(|&part| [part, output]));
        floats.extend(tail.joined.iter().filter(|_| drowned.len() > before));
    }
    floats
        .extend(analysis.outputs().map(|(.., class)| class).filter(|class| whole.contains(class)));
    floats.retain(|_| analysis.options.output_type.unwrap_or_default() == IoType::Float32);
    (floats, drowned)
}
