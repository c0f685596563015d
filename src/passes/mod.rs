//! Passes over a lowered graph.

mod outputs;
mod prune;
mod simplify;

pub use outputs::separate_outputs;
pub use prune::prune;
pub use simplify::simplify;
