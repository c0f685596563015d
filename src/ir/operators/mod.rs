//! The operators of a [`Graph`](crate::ir::Graph), one file for each family.
//!
//! An operator is a struct of its options, an `operands!` list, and an
//! [`Operator`](crate::ir::Operator) impl. `registry` lists those that a file can hold. Most stand for one TFLite
//! operator. A virtual one keeps a meaning whole until `crate::backends` picks its form.

mod activation;
mod binary;
mod blocks;
mod broadcast;
mod cast;
mod composite;
mod control;
mod convolution;
mod custom;
mod detection;
mod fake_quant;
mod fill;
mod foreign;
mod fourier;
mod gather;
mod gemm;
mod join;
mod layout;
mod matmul;
mod nms;
mod normalize;
mod pad;
mod perception;
mod pool;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod registry;
mod resize;
mod resources;
mod scatter;
mod search;
mod slice;
mod state;
mod svdf;
#[cfg(test)]
mod tests;
mod unary;
mod versioned;
mod window;

pub use activation::*;
pub use binary::*;
pub use blocks::*;
pub use broadcast::*;
pub use cast::*;
pub use composite::*;
pub use control::*;
pub use convolution::*;
pub use custom::*;
pub use detection::*;
pub use fake_quant::*;
pub use fill::*;
pub use foreign::*;
pub use fourier::*;
pub use gather::*;
pub use join::*;
pub use layout::*;
pub use matmul::*;
pub use nms::*;
pub use normalize::*;
pub use pad::*;
pub use perception::*;
pub use pool::*;
pub use quantize::*;
pub use random::*;
pub use recurrent::*;
pub use reduce::*;
pub use registry::decode;
pub use resize::*;
pub use resources::*;
pub use scatter::*;
pub use search::*;
pub use slice::*;
pub use state::*;
pub use svdf::*;
pub use unary::*;
pub use versioned::*;
pub use window::*;
