//! Non-max suppression by TensorFlow's rules, on LiteRT's kernel.

pub mod kernel;
mod padded;
pub mod rows;
mod soft;

pub use padded::padded_nms;
pub use soft::soft_nms;
