//! The library's entry point, and the Python binding.

pub mod converter;
pub mod known_ops;
#[cfg(feature = "python")]
pub mod python;
#[cfg(test)]
mod python_types;
mod setters;
#[cfg(test)]
mod snapshots;
