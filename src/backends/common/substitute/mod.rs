//! Other forms of builtins, for the runtimes that lack them. Each target picks those that it needs,
//! and offers them only nodes whose shapes are fixed.

mod fourier;
mod functions;
mod indexing;
mod reductions;

pub use fourier::*;
pub use functions::*;
pub use indexing::*;
pub use reductions::*;

use crate::ir::{Builder, Pending, Rewrite, Value};
use crate::support::diagnostic::Result;

/// What the first of the `rewrites` that applies makes of a node.
pub fn first_of(
    rewrites: &[Rewrite],
    b: &mut Builder,
    node: &Pending,
) -> Result<Option<Vec<Value>>> {
    rewrites.iter().find_map(|rewrite| rewrite(b, node).transpose()).transpose()
}
