//! The two programs that a conversion passes through. Neither knows a file format.
//!
//! - [`source`] holds what a reader found: functions of TensorFlow ops, named by open strings,
//!   because a body that is about to be fused may hold ops that are never supported.
//! - [`Graph`] holds what will be written: a closed set of [`Op`]s, with a [`Fact`] for each value.

mod builder;
mod copier;
mod fact;
mod graph;
pub mod op;
mod print;
pub mod source;
pub mod tensor;
mod types;
mod verify;

pub use builder::Builder;
pub use copier::Copier;
pub use fact::{Fact, Known, List};
pub use graph::{Entry, Graph, Node, Program, Subgraph, Value};
pub use op::Op;
pub use tensor::Tensor;
pub use types::{DType, Dim, Dims, Shape, element_count, fixed_dims, shape_of};
pub use verify::verify;
