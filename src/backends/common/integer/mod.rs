//! What integer models need on any target.
//!
//! - `kernels` has a back end's rules, and says how a node runs in integers, if it can.
//! - `forms` writes those that cannot in others that can, while they are still float, and `flat` does
//!   so for 3-D convolutions. `prepare` runs them.
//! - `masks` shrinks the huge numbers with which attention masks its scores.
//! - `stages` splits sums that would overflow.
//! - `resizing` knows the sizes that RESIZE_BILINEAR gets right.

mod flat;
pub mod forms;
mod kernels;
mod masks;
mod prepare;
mod resizing;
mod stages;

pub use kernels::{Floats, Forms, IntegerKernels, PerTensorWeights, Way};
pub use masks::MASKED;
pub use prepare::{finish_preparing, prepare};
pub use resizing::Resizing;
