//! Helpers that compose operators, as extension traits of the [`Builder`](crate::ir::Builder).
//!
//! They put operands into the form that an operator takes, and leave out what would change nothing.
//! A file imports the traits that it uses.

mod any_axis;
mod arithmetic;
mod broadcast;
mod cast;
mod complex;
mod fill;
mod float64;
mod formula;
mod gather;
mod join;
mod list;
mod lookup;
mod loops;
mod matmul;
pub mod nms;
mod pad;
mod real;
mod reduce;
mod reshape;
mod sizes;
mod slice;
mod term;
mod transpose;
mod weights;

pub use any_axis::*;
pub use arithmetic::*;
pub use broadcast::*;
pub use cast::*;
pub use complex::*;
pub use fill::*;
pub use float64::*;
pub use formula::*;
pub use gather::*;
pub use join::*;
pub use list::*;
pub use lookup::*;
pub use loops::*;
pub use matmul::*;
pub use pad::*;
pub use reduce::*;
pub use reshape::*;
pub use sizes::*;
pub use slice::*;
pub use term::*;
pub use transpose::*;
