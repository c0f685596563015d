//! Makes a program right in float16, in which the accelerator computes unless an app asks otherwise.
//!
//! Before legalization, `norms`, `masks`, `logarithms`, `epsilons`, `weights` and `sums` write functions
//! in forms that stay in float16's range, and give the same results in float32. After it:
//!
//! - `exact` says which nodes need float32 whatever the inputs are.
//! - `peaks` finds the tensors that are too large on samples, and `rescale` brings them into the range.
//! - `trial` imitates float16 on the interpreter, with samples or `seeds`, and `search` finds what else
//!   the CPU must run.

mod epsilons;
mod exact;
mod logarithms;
mod masks;
mod norms;
mod peaks;
mod range;
mod rescale;
mod search;
mod seeds;
mod shifts;
mod sums;
mod trial;
mod weights;

use crate::backends::backend::Evidence;
use crate::backends::common::rules;
use crate::backends::figures::{Float16, OutputQuality, Precision};
use crate::ir::{Program, Rewrite};
use crate::support::diagnostic::{Diagnostic, Result, error};
pub use exact::Delegate;
use exact::Kept;
use range::LARGEST;
use trial::Trial;

/// Two passes, since the second would hide whole norms from the first.
const SAFE_FORMS: [&[Rewrite]; 2] = [
    &[
        norms::l2,
        norms::normalized,
        masks::softmax,
        logarithms::of_exponentials,
        logarithms::softmax,
    ],
    &[
        norms::root,
        epsilons::logarithm,
        epsilons::zero_times_large,
        weights::faint,
        sums::mean,
        sums::in_pieces,
        sums::running,
    ],
];

const UNTRIED: &str = "The model was not tried in float16, the GPU's default precision, since it is \
                       too large or takes no seeded inputs. Pass --calibration to have it tried.";

/// Comes before legalization.
pub fn use_safe_forms(program: &mut Program) {
    SAFE_FORMS.into_iter().for_each(|forms| rules::apply(program, forms));
}

/// Leaves on the GPU only what float16 can carry. XNNPACK must carry it all, since what it loses runs on far slower kernels.
pub fn fit(program: &mut Program, evidence: &Evidence, delegate: Delegate) -> Result<Precision> {
    let steps = evidence.steps;
    let measured = evidence.samples.map(|samples| peaks::measure(program, samples, evidence));
    let measured = measured.transpose()?;
    let rescaled = measured.as_ref().map(|found| rescale::into_range(program, &found.peaks));
    let rescaled = rescaled.transpose()?.unwrap_or_default();
    let (mut kept, mut findings, mut outputs) =
        (Kept::new(delegate), Precision::default(), Vec::new());
    for (index, entry) in program.entries.iter().enumerate() {
        let work = trial::work(&entry.graph);
        kept.add_exact(&entry.graph, trial::is_light(work));
        kept.add_makers(&entry.graph, rescaled.unscaled.get(index));
        let trial = match &measured {
            Some(found) => Some(Trial::new(program, entry, found.calls[index].clone(), true)?),
            None => Trial::seeded(program, entry, !steps.is_empty()),
        };
        let Some(trial) = trial else {
            findings.note = Some(UNTRIED);
            continue;
        };
        let mut outcome = trial.run(&kept);
        if !outcome.passes(&trial) {
            if delegate == Delegate::Xnnpack {
                return Err(unsafe_on_cpu(&entry.key, &trial.estimates(&kept, outcome)));
            }
            if let Some((origin, peak)) = rescaled.beyond.get(index).and_then(Option::as_ref) {
                let error = error!(
                    UnsupportedByTarget,
                    "LiteRT's GPU accelerator computes in float16, which ends at {LARGEST}, but a \
                     tensor here reaches {peak:.3e} on the samples, and no exact rescaling avoids that"
                );
                let help = "scale it down in the model, or use --target compiled";
                return Err(error.with_help(help).within(origin.op()).at(origin));
            }
            kept = search::most_on_gpu(&trial, kept, steps);
            outcome = trial.run(&kept);
        }
        if measured.is_some() {
            outputs.extend(trial.estimates(&kept, outcome));
        }
    }
    findings.report =
        measured.map(|found| Float16 { samples: found.count, outputs, rescaled: rescaled.origins });
    program.entries.iter_mut().try_for_each(|entry| kept.apply(&mut entry.graph))?;
    Ok(findings)
}

fn unsafe_on_cpu(key: &str, outputs: &[OutputQuality]) -> Diagnostic {
    let worst = outputs
        .iter()
        .filter_map(|output| Some((&output.name, output.snr_db?)))
        .min_by(|a, b| a.1.total_cmp(&b.1));
    let figure = worst.map(|(name, decibels)| format!(": output `{name}` has {decibels:.1} dB"));
    error!(
        TooNoisy,
        "in float16 arithmetic, `{key}` is too far off on the samples{}",
        figure.unwrap_or_default()
    )
    .with_help("leave out --float16-arithmetic. The weights are then still float16")
}
