//! The two programs that a conversion passes through.
//!
//! - [`source`] holds what a reader found: functions of TensorFlow ops, named by open strings,
//!   because a body that is about to be fused may hold ops that are never supported.
//! - [`Graph`] holds what will be written: [`Operator`]s, with a [`Fact`] for each value.

pub mod build;
mod builder;
mod copier;
mod decoding;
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
mod print;
mod quant_params;
pub mod rule;
mod run;
pub mod samples;
pub mod source;
pub mod tensor;
#[cfg(test)]
pub mod testing;
mod types;
mod value;
mod verify;

pub use builder::{Builder, Pending, Rewrite};
pub use copier::Copier;
pub use decoding::{Encoded, Field, OptionTable, from_front};
pub(crate) use decoding::{no_effect, option, vector};
pub(crate) use encoding::options;
pub use encoding::{
    Builtin, Encoding, FIRST_RELEASE, Sink, Table, Union, Version, dtype_of, tensor_type,
};
pub use fact::{Fact, Known, List};
pub use fold::{fold, fold_up_to};
pub use graph::{EntryPoint, Graph, Node, Program, Subgraph};
pub use integers::{Integers, Scaling};
pub use op::Op;
pub(crate) use operands::operands;
pub use operands::{Arity, Operand, Operands, Role, Takes};
pub use operator::{Effect, Folding, Operator};
pub use quant_params::{Bits, LEAST_SCALE, QuantParams, ROUNDING, Range};
pub use run::{Constants, Machine, PIECE, Run, zeros};
pub use tensor::Tensor;
pub use types::{DType, Dim, Dims, Shape, element_count, fixed_dims, shape_of};
pub use types::{check_shape, may_be_empty, may_equal, resolve_axis};
pub use value::Value;
#[cfg(test)]
pub use verify::verify;
pub use verify::verify_after;
