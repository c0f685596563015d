//! Stores weights as float16, int8 or int4. Inputs, outputs, biases and state stay float32.
//!
//! A kernel that can multiply by int8 weights is given them directly. For any other, an operator in
//! front of it expands the weights to float32.

mod blocks;
mod findings;
mod layers;
mod measure;
mod narrow;
mod prepare;
mod recover;
mod rewrite;
mod scales;
pub mod sparse;
mod storage;
mod stored;
mod vocabulary;

pub use blocks::BLOCK_SIZES;
pub use findings::float_weights;
pub use measure::measure;
pub use rewrite::{narrow_weights, prepare};
