//! What was decided about each annotated function and each recurrent loop, for the report.

use crate::diagnostic::{Diagnostic, Origin, error};
use crate::fuse::{Decline, Verdict};
use crate::ir::source::Function;
use crate::report::Fusion;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Decision {
    pub entry: Fusion,
    /// Whether the user's own options kept it from fusing.
    pub by_option: bool,
}

impl Decision {
    pub fn of(verdict: &Verdict, function: &Function, call: Option<Origin>) -> Self {
        let (plan, declined) = (verdict.outcome.as_ref().ok(), verdict.outcome.as_ref().err());
        let entry = Fusion {
            function: function.name.to_string(),
            annotation: verdict.annotation.clone(),
            fused: plan.is_some(),
            operator: plan.map(|plan| plan.operator.clone()),
            reason: declined.map(|declined| declined.reason.clone()),
            call,
            notes: plan.map(|plan| plan.notes.clone()).unwrap_or_default(),
        };
        Self { entry, by_option: declined.is_some_and(|d| d.kind == Decline::ByOption) }
    }

    /// The error that this decision is when every fusion is required.
    pub fn as_error(&self) -> Option<Diagnostic> {
        let Fusion { function, reason, call, .. } = &self.entry;
        let reason = reason.as_ref().filter(|_| !self.by_option)?;
        let error = error!(FusionDeclined, "`{function}` was not fused: {reason}");
        Some(call.iter().fold(error, Diagnostic::at))
    }
}
