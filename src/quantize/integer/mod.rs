//! Makes a legalized float program an integer one.
//!
//! 1. The [`Analysis`] finds the values that must share their quantization parameters.
//! 2. Calibration runs the samples once, and keeps ranges, moments and a few trials.
//! 3. An `assignment` turns some choices into widths and quantization parameters, and `emit` writes
//!    its program.
//! 4. `search` runs such programs on the trials, and keeps the best. If that is too noisy, it promotes
//!    layers to int16 by their `sensitivity`, and then `remedies` says what to try next.
//!
//! In the result each real value still has the type float32, and its
//! [`QuantParams`](crate::ir::QuantParams) say how it is stored. So the interpreter runs it as it runs
//! any other, and rounds after each node.

mod assignment;
mod emit;
mod feedback;
mod findings;
mod groups;
mod narrowing;
mod remedies;
mod rounding;
mod roundings;
mod search;
mod sensitivity;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use super::analysis::Analysis;
use super::analysis::equalize::Equalization;
use super::calibration::measure::{Measurements, calibrate};
use super::calibration::ranges::{Reach, ranges};
use crate::backends::integer::PerTensorWeights;
use crate::ir::{Bits, Program};
use crate::options::Options;
use crate::quantize::analysis::kept::Reason;
use crate::quantize::analysis::relations::Handling;
use crate::quantize::analysis::values::activations;
use crate::report::IntegerModel;
use crate::support::diagnostic::{Diagnostic, Origin, Result, error};
use assignment::{Assignment, Choices};
use groups::Groups;
use remedies::Goal;
use search::Search;

pub use super::analysis::Kept;
pub use remedies::{FLOAT_ACTIVATIONS, is_fair, next_attempt, with_float_activations};

pub struct Quantized {
    pub program: Program,
    pub report: IntegerModel,
    pub warnings: Vec<String>,
}

/// `steps` are the nodes of recurrent cells, which get 16 bits since their errors add up. `source`
/// is what the program was before it was prepared, if that changed it.
pub fn quantize(
    program: &Program,
    source: Option<&Program>,
    options: &Options,
    bits: Bits,
    kept: &Kept,
    steps: &HashSet<Origin>,
) -> Result<Quantized, Vec<Diagnostic>> {
    let analyse =
        |kept| Analysis::new(program, options, bits, kept, steps).map_err(|error| vec![error]);
    let with_unranged;
    let mut analysis = analyse(kept)?;
    if options.prequantized.is_some() && options.calibration.is_none() {
        let origins = unranged(&analysis).map_err(|error| vec![error])?;
        if !origins.is_empty() {
            with_unranged = kept.clone().with(origins, Reason::NoRange);
            analysis = analyse(&with_unranged)?;
        }
    }
    let unwanted = findings::unwanted_islands(&analysis);
    if !unwanted.is_empty() {
        return Err(unwanted);
    }
    let mut found = measure(&analysis).map_err(|error| vec![error])?;
    source
        .into_iter()
        .try_for_each(|source| found.trials.expect(source))
        .map_err(|error| vec![error])?;
    let groups = Groups::new(
        &analysis,
        &found,
        &ranges(&analysis, &found, &Equalization::default(), Reach::default()),
    );
    let mut search = Search {
        analysis: &analysis,
        found: &found,
        groups: &groups,
        roundings: Default::default(),
    };
    let best = search.refine(Choices::default())?;
    let best = match options.flash_to_save {
        0 => best,
        bytes => search.use_int4(best, bytes)?,
    };
    let goal = Goal::of(options);
    let (best, promoted) = match goal {
        Some(goal) => search.promote(best, goal)?,
        None => (best, Vec::new()),
    };
    let best = match options.target.integers().per_tensor_weights {
        PerTensorWeights::WhereHarmless => {
            search.use_per_tensor_scales(best, goal.map(|goal| goal.least))?
        }
        PerTensorWeights::WithoutSamples if found.calls == 0 => {
            search.use_per_tensor_scales(best, None)?
        }
        _ => best,
    };
    let estimate = search.estimate(&best)?;
    let report = findings::describe(&mut search, &best, &estimate, promoted)?;
    let warnings = findings::warnings(&analysis, &best.program, &report, &estimate);
    Ok(Quantized { warnings, program: best.program, report })
}

/// The nodes that compute a tensor which has no range without samples.
fn unranged(analysis: &Analysis) -> Result<Vec<Origin>> {
    let (found, choices) = (Measurements::default(), Choices::default());
    let known = ranges(analysis, &found, &Equalization::default(), Reach::default());
    let groups = Groups::new(analysis, &found, &known);
    let assignment = Assignment::new(analysis, &found, &groups, &choices)?;
    let nodes = analysis.values.nodes.iter().zip(&analysis.relations.handlings);
    let lacking = nodes.filter(|&(&(graph, node), &handling)| {
        let mut tensors = activations(graph, &node.inputs).chain(activations(graph, &node.outputs));
        handling == Handling::Computes
            && tensors
                .any(|x| assignment.quant(analysis.values.id(graph, x), analysis.bits).is_none())
    });
    Ok(lacking.map(|((_, node), _)| node.origin.clone()).collect())
}

fn measure(analysis: &Analysis) -> Result<Measurements> {
    let help = "pass --calibration samples.npz, with about 100 typical inputs";
    match &analysis.options.calibration {
        Some(samples) => calibrate(analysis, samples),
        None if analysis.options.min_snr.is_some() => {
            Err(error!(InvalidOption, "--min-snr needs samples to measure on").with_help(help))
        }
        None if analysis.is_trained || analysis.options.prequantized.is_some() => {
            Ok(Measurements::default())
        }
        None => Err(error!(
            InvalidOption,
            "the model has no ranges from training, so an integer model needs samples"
        )
        .with_help(help)),
    }
}
