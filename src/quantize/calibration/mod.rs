//! Runs the samples through the float program, and keeps what quantization needs of them.
//!
//! `measure` runs each sample once. It fills a `histogram` for each tensor, from which `ranges` picks
//! the range, and holds a few calls out as `trials`, on which a quantized program gets its `score`.

pub mod histogram;
pub mod measure;
pub mod ranges;
pub mod score;
pub mod trials;
