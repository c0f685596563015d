//! Micro's tensor arena: how large it must be, and a plan that makes it smaller.
//!
//! The arena's tail holds what lives as long as the interpreter. Its head holds the tensors, and
//! before them the tables with which they are planned.
//!
//! - `needs` and `scratch` say what one operator takes in each `build`.
//! - `replay` follows the steps of Micro's own allocator.
//! - `sharing` finds the tensors that may lie in the same memory, `packing` places them, and `plan` puts that
//!   in the program.

mod build;
mod needs;
mod packing;
mod plan;
mod replay;
mod scratch;
mod sharing;
#[cfg(test)]
mod tests;

pub use build::Build;
pub use needs::{Layout, Needs, own_bytes};
pub use packing::Effort;
pub use plan::{Usage, plan_memory};
pub use replay::{Arena, arena_bytes};
pub use sharing::{Sharing, sharing_of};
