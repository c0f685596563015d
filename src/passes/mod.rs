//! Passes over a lowered graph.

mod outputs;
mod prune;
mod quantize;
mod simplify;

pub use outputs::separate_outputs;
pub use prune::prune;
pub use quantize::quantize;
pub use simplify::simplify;
