//! What rules that rewrite graphs are written with.

use crate::ir::Value;
use crate::support::diagnostic::Result;

/// Unwraps an option, or leaves a rule that does not apply.
macro_rules! need {
    ($option:expr) => {
        match $option {
            Some(value) => value,
            None => return Ok(None),
        }
    };
}

/// Leaves a rule unless the condition holds.
macro_rules! require {
    ($condition:expr) => {
        $crate::ir::rule::need!($condition.then_some(()))
    };
}

pub(crate) use {need, require};

/// What a rewrite gives that replaces a node's only result.
pub fn one(result: Result<Value>) -> Result<Option<Vec<Value>>> {
    Ok(Some(vec![result?]))
}
