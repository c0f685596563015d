//! Rewrites that know neither the source format nor the target.

pub mod optimize;
pub mod prune;
