//! Rewrites that know neither the source format nor the target, and the engine that runs all rewrites.

pub mod canonicalize;
mod engine;
pub mod optimize;
pub mod patterns;
pub mod prune;
pub mod readers;
pub mod schedule;
#[cfg(test)]
mod tests;

pub use engine::{Filter, edit, rewrite};
