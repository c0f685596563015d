//! Smaller number types: for the weights alone, or for a whole integer model.
//!
//! Each folder uses only those above it:
//!
//! - `analysis` says what the float program shows before any sample runs.
//! - `calibration` runs the samples, and turns what they show into ranges and scores.
//! - `weights` narrows only the weights, and `integer` the activations too.

mod analysis;
mod calibration;
pub mod integer;
pub mod prequantized;
pub mod weights;
