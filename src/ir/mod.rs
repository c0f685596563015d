//! The two programs that a conversion passes through.
//!
//! - [`source`] holds what a reader found: functions of TensorFlow ops, named by open strings,
//!   because a body that is about to be fused may hold ops that are never supported.
//! - [`Graph`] holds what will be written: [`Operator`]s, with a [`Fact`] for each value.

mod axes;
pub mod build;
mod builder;
mod codes;
mod copier;
mod decoding;
mod effect;
mod encoding;
mod fact;
mod fold;
mod graph;
mod integers;
pub mod interpret;
mod op;
mod operands;
mod operator;
pub mod operators;
pub mod prequantized;
mod print;
mod quant_params;
pub mod rule;
mod run;
pub mod samples;
mod sampling;
pub mod source;
mod structure;
pub mod tensor;
#[cfg(test)]
pub mod testing;
mod types;
mod value;
mod verify;
mod work;

pub use axes::{AxisMap, Link, Reach, Sliding};
pub use builder::{Builder, Pending, Rewrite};
pub use codes::{FIRST_RELEASE, Union, Version, dtype_of, tensor_type};
pub use copier::Copier;
pub use decoding::{Encoded, Field, OptionTable, from_front};
pub(crate) use decoding::{no_effect, option, vector};
pub use effect::{Effect, Folding};
pub(crate) use encoding::options;
pub use fact::{Fact, Known, List};
pub use fold::{fold, fold_up_to};
pub use graph::{EntryPoint, Program, Subgraph};
pub use integers::{Integers, Scaling};
pub(crate) use operands::operands;
pub use operands::{Arity, Operand, Operands, Role, Takes};
pub use operator::Operator;
pub use quant_params::{Bits, LEAST_SCALE, QuantParams, ROUNDING, Range};
pub use run::{Constants, PIECE, zeros};
pub use sampling::Sampling;
pub use structure::{Builtin, Encoding, Graph, Machine, Node, Op, Run, Sink, Table};
pub use tensor::Tensor;
pub use types::{DType, Dim, Dims, Shape, element_count, fixed_dims, shape_of};
pub use types::{check_shape, may_be_empty, may_equal, resolve_axis};
pub use value::Value;
#[cfg(test)]
pub use verify::verify;
pub use verify::verify_after;
pub use work::Work;
