//! The library's entry point, its error, and the Python binding.

pub mod converter;
pub mod error;
pub mod known_ops;
#[cfg(feature = "python")]
mod python;
#[cfg(test)]
mod snapshots;
