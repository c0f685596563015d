//! Takes a model through the stages, and again with a remedy if its integers are too noisy.

use indexmap::IndexSet;

use super::stages::{finish, translate};
use super::{Finished, Purpose, Translated};
use crate::frontend::lower::Lowered;
use crate::fuse::decision::Decision;
use crate::ir::source::Module;
use crate::options::Options;
use crate::quantize::integer;
use crate::support::cancel;
use crate::support::diagnostic::{Code, Diagnostic, error};

/// A program as far as the stages got with it.
pub(super) struct Attempt {
    pub lowered: Lowered,
    pub outcome: Result<Finished, Vec<Diagnostic>>,
    pub could_be_int8: bool,
}

/// Goes through the remedies for an integer model that is too noisy.
pub(super) fn best_attempt(module: &Module, options: &Options, purpose: Purpose) -> Attempt {
    let fails_with =
        |attempt: &Attempt, code| attempt.outcome.as_ref().is_err_and(|all| all[0].code() == code);
    let is_too_noisy = |attempt: &Attempt| fails_with(attempt, Code::TooNoisy);
    let (mut last, mut options) = (attempt(module, options, purpose), options.clone());
    if is_too_noisy(&last)
        && let Some(hybrid) = integer::with_float_activations(&options, &last.lowered.program)
        && let mut other = attempt(module, &hybrid, purpose)
        && let Ok(finished) = &mut other.outcome
        && finished.weights_only.as_ref().is_some_and(integer::is_fair)
    {
        finished.warnings.push(integer::FLOAT_ACTIVATIONS.into());
        return other;
    }
    while is_too_noisy(&last)
        && let Some(next) = integer::next_attempt(&options, &last.lowered.program)
    {
        match attempt(module, &next, purpose) {
            other
                if other.outcome.is_ok()
                    || is_too_noisy(&other)
                    || fails_with(&other, Code::OverBudget) =>
            {
                (last, options) = (other, next)
            }
            _ => break,
        }
    }
    last
}

fn attempt(module: &Module, options: &Options, purpose: Purpose) -> Attempt {
    let Translated { mut lowered, problems, steps, kept, source, could_be_int8, streamed } =
        match translate(module, options) {
            Ok(translated) if purpose == Purpose::Convert => with_demands(translated, options),
            Ok(translated) => translated,
            Err(problem) => {
                let lowered = Lowered { notes: module.notes.clone(), ..Lowered::default() };
                Translated { lowered, problems: vec![problem], ..Translated::default() }
            }
        };
    let mut finish =
        || finish(&mut lowered.program, source.as_ref(), options, &kept, &steps, streamed.as_ref());
    let outcome = match problems.is_empty() {
        true if options.calibration.is_some() => cancel::in_own_pool(finish),
        true => finish(),
        false => Err(problems),
    };
    Attempt { lowered, outcome, could_be_int8 }
}

/// Adds the problems that stop a conversion, but not a look at the model's functions.
fn with_demands(translated: Translated, options: &Options) -> Translated {
    let Translated { lowered, mut problems, .. } = translated;
    if lowered.program.entries.is_empty() {
        let help = "export it with tf.saved_model.save(..., signatures=...) or model.export(...)";
        problems.push(error!(InvalidModel, "the model has no signature").with_help(help));
    }
    if options.require_fusion {
        let required = lowered.decisions.iter().filter_map(Decision::as_error);
        problems = Vec::from_iter(IndexSet::<_>::from_iter(problems.into_iter().chain(required)));
    }
    Translated { lowered, problems, ..translated }
}
