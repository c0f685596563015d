//! Passes over a lowered graph.

mod in_place;
mod outputs;
mod prune;
mod quantize;
mod simplify;
mod unread_state;

pub use in_place::guard_shared_memory;
pub use outputs::separate_outputs;
pub use prune::prune;
pub use quantize::quantize;
pub use simplify::simplify;
pub use unread_state::drop_unread_state;
