//! What was decided about each annotated function and each recurrent loop, for the report.

use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};

use indexmap::{IndexMap, IndexSet};

use crate::report::{Check, Fusion};
use crate::support::diagnostic::{Diagnostic, Origin, Result, error};

pub type Checked<T> = Result<T, Declined>;

#[derive(Clone, Debug)]
pub struct Declined {
    pub reason: String,
    pub kind: Decline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decline {
    /// The signature breaks a rule of the fusion, or the body computes something else.
    Mismatch,
    /// No fusion has this name.
    Unknown,
    /// An option asks for the body.
    ByOption,
    /// It was declined, and the body is a stub that must not be lowered.
    Fatal,
}

impl Declined {
    pub fn new(kind: Decline, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), kind }
    }
}

/// An attribute that is missing or of the wrong kind is a mismatch.
impl From<Diagnostic> for Declined {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::new(Decline::Mismatch, diagnostic.message())
    }
}

/// What the check of an annotation found.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Agrees,
    Differs(String),
    Unchecked(String),
}

impl Finding {
    pub fn unchecked(reason: impl Into<String>) -> Self {
        Self::Unchecked(reason.into())
    }
}

/// The operator, and how it differs from the source.
pub type Fused = (String, Vec<String>);

#[derive(Clone, PartialEq, Eq)]
pub struct Decision {
    pub entry: Fusion,
    declined: Option<Decline>,
}

impl Hash for Decision {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.entry.hash(state);
    }
}

impl Decision {
    /// The decision on a recurrent layer that is one node: a loop, or an op hint.
    pub fn on_layer(origin: &Origin, annotation: &str, outcome: Checked<Fused>) -> Self {
        let reason = if annotation.is_empty() { "it has no annotation" } else { "it has no body" };
        Self::new(
            origin.function(),
            annotation,
            Some(origin.clone()),
            outcome,
            Finding::unchecked(reason),
        )
    }

    pub fn new(
        function: &str,
        annotation: &str,
        call: Option<Origin>,
        outcome: Checked<Fused>,
        finding: Finding,
    ) -> Self {
        let (check, check_reason) = match finding {
            Finding::Agrees => (Check::Agrees, None),
            Finding::Differs(difference) => (Check::Differs, Some(difference)),
            Finding::Unchecked(reason) => (Check::Unchecked, Some(reason)),
        };
        let declined = outcome.as_ref().err().cloned();
        let (operator, notes) = outcome.ok().unzip();
        Self {
            declined: declined.as_ref().map(|declined| declined.kind),
            entry: Fusion {
                function: function.into(),
                annotation: annotation.into(),
                fused: operator.is_some(),
                operator,
                reason: declined.map(|declined| declined.reason),
                call,
                check,
                check_reason,
                notes: notes.unwrap_or_default(),
            },
        }
    }

    /// The error that this decision is when every fusion is required.
    pub fn as_error(&self) -> Option<Diagnostic> {
        let Fusion { reason, check, check_reason, .. } = &self.entry;
        let untrue = check_reason.as_ref().filter(|_| *check == Check::Differs);
        untrue
            .or(reason.as_ref().filter(|_| self.declined != Some(Decline::ByOption)))
            .map(|reason| self.error(reason))
    }

    /// The error that leads those about the function's body, if a known fusion was declined.
    pub fn as_cause(&self) -> Option<Diagnostic> {
        let had_a_chance = matches!(self.declined, Some(Decline::Mismatch | Decline::ByOption));
        let reason = self
            .entry
            .reason
            .as_ref()
            .filter(|_| had_a_chance && !self.entry.annotation.is_empty())?;
        Some(self.error(reason))
    }

    fn error(&self, reason: &str) -> Diagnostic {
        let error = error!(FusionDeclined, "`{}` was not fused: {reason}", self.entry.function);
        self.entry.call.iter().fold(error, Diagnostic::at)
    }
}

/// One list without repeats. A loop in the body of a declined function is the same layer as that
/// function, so the two decisions become one.
pub fn merge(on_calls: Vec<Decision>, on_loops: Vec<Decision>) -> Vec<Decision> {
    let mut loops_in: IndexMap<String, IndexSet<Decision>> = IndexMap::new();
    let fused_calls: HashSet<_> = on_calls
        .iter()
        .filter(|call| call.entry.fused)
        .map(|call| call.entry.call.clone())
        .collect();
    let mut undone = HashMap::new();
    for decision in on_loops {
        if !decision.entry.fused && fused_calls.contains(&decision.entry.call) {
            undone.entry(decision.entry.call.clone()).or_insert(decision);
            continue;
        }
        loops_in.entry(decision.entry.function.clone()).or_default().insert(decision);
    }
    let mut merged = IndexSet::new();
    let mut absorbed = HashSet::new();
    for mut decision in on_calls {
        // A layer that was fused at its call may have become a loop once its readers were known.
        if let Some(undone) = undone.get(&decision.entry.call).filter(|_| decision.entry.fused) {
            let Fusion { fused, operator, reason, notes, .. } = undone.entry.clone();
            let entry = Fusion { fused, operator, reason, notes, ..decision.entry };
            decision = Decision { entry, ..undone.clone() };
            merged.insert(decision);
            continue;
        }
        let loops = loops_in.get(&decision.entry.function).filter(|loops| loops.len() == 1);
        if let (Some(loops), Some(reason)) = (loops, decision.entry.reason.clone()) {
            let Fusion { annotation, call, check, check_reason, .. } = decision.entry.clone();
            absorbed.insert(decision.entry.function.clone());
            let Decision { entry, declined } = loops[0].clone();
            if declined != Some(Decline::Mismatch) || decision.declined == Some(Decline::Unknown) {
                decision = Decision {
                    entry: Fusion { annotation, call, check, check_reason, ..entry },
                    declined,
                };
            }
            if decision.entry.fused {
                decision
                    .entry
                    .notes
                    .push(format!("Fused by its loop, not its annotation: {reason}."));
            }
        }
        merged.insert(decision);
    }
    loops_in.retain(|function, _| !absorbed.contains(function));
    merged.into_iter().chain(loops_in.into_values().flatten()).collect()
}
