//! Fusions.
