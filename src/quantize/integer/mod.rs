//! Makes a legalized float program an integer one.
//!
//! 1. `relations` finds the values that must share a quantization.
//! 2. `calibrate` runs the samples once, and keeps ranges, moments and a few trials.
//! 3. A `plan` turns some choices into widths and quantizations, and `emit` writes its program.
//! 4. `search` runs such programs on the trials, and keeps the best. If that is too noisy, `remedies`
//!    says what to try next.
//!
//! In the result each real value still has the type float32, and its [`QuantParams`](crate::ir::QuantParams) says
//! how it is stored. So the interpreter runs it as it runs any other, and rounds after each node.

mod blame;
mod calibrate;
mod emit;
mod equalize;
mod feedback;
mod findings;
mod groups;
mod kept;
mod layers;
mod model;
mod observed;
mod parts;
mod plan;
mod ranges;
mod relations;
mod remedies;
mod rounding;
pub mod score;
mod search;
#[cfg(test)]
mod tests;
mod trials;
mod values;

use std::collections::HashSet;

use crate::backends::integer::PerTensorWeights;
use crate::ir::{Bits, Program};
use crate::options::Options;
use crate::report::IntegerModel;
use crate::support::diagnostic::{Diagnostic, Origin, Result, error};
use calibrate::{Measurements, calibrate};
use equalize::Equalization;
use groups::Groups;
use model::Model;
use plan::Choices;
use ranges::{Reach, ranges};
use remedies::Goal;
use search::Search;

pub use calibrate::PER_CALL;
pub use findings::rounded;
pub use kept::Kept;
pub use remedies::next_attempt;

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
    let model = Model::new(program, options, bits, kept, steps).map_err(|error| vec![error])?;
    let unwanted = findings::unwanted_islands(&model);
    if !unwanted.is_empty() {
        return Err(unwanted);
    }
    let mut found = measure(&model).map_err(|error| vec![error])?;
    source
        .into_iter()
        .try_for_each(|source| found.trials.expect(source))
        .map_err(|error| vec![error])?;
    let groups = Groups::new(
        &model,
        &found,
        &ranges(&model, &found, &Equalization::default(), Reach::default()),
    );
    let mut search =
        Search { model: &model, found: &found, groups: &groups, roundings: Default::default() };
    let best = search.refine(Choices::default())?;
    let goal = Goal::of(options);
    let (best, lifted) = match goal {
        Some(goal) => search.lift(best, goal)?,
        None => (best, Vec::new()),
    };
    let best = match options.target.integers().per_tensor_weights {
        PerTensorWeights::WhereHarmless => {
            search.share_scales(best, goal.map(|goal| goal.least))?
        }
        PerTensorWeights::WithoutSamples if found.calls == 0 => search.share_scales(best, None)?,
        _ => best,
    };
    let estimate = search.estimate(&best)?;
    let report = findings::describe(&mut search, &best, &estimate, lifted)?;
    let warnings = findings::warnings(&model, &best.program, &report, &estimate);
    Ok(Quantized { warnings, program: best.program, report })
}

fn measure(model: &Model) -> Result<Measurements> {
    let help = "pass --calibration samples.npz, with about 100 typical inputs";
    match &model.options.calibration {
        Some(samples) => calibrate(model, samples, model.options.on_sample.as_ref()),
        None if model.options.min_snr.is_some() => {
            Err(error!(InvalidOption, "--min-snr needs samples to measure on").with_help(help))
        }
        None if model.is_trained => Ok(Measurements::default()),
        None => Err(error!(
            InvalidOption,
            "the model has no ranges from training, so an integer model needs samples"
        )
        .with_help(help)),
    }
}
