//! Non-max suppression by TensorFlow's rules, on LiteRT's kernel.

pub mod kernel;
mod padded;
pub mod rows;

pub use padded::padded_nms;
