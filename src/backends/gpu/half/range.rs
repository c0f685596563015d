//! The range of float16.

/// The largest float16.
pub const LARGEST: f64 = 65504.0;

/// The least float16 with all its digits. A GPU may take smaller ones for 0.
pub const LEAST: f64 = 1.0 / (1 << 14) as f64;
