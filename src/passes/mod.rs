//! Passes over a lowered graph.

mod prune;
mod simplify;

pub use prune::prune;
pub use simplify::simplify;
