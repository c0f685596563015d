//! SOFTMAX and LOG_SOFTMAX crash on rows of no elements. They take no rows of one element.

use crate::ir::build::{Arithmetic, Joins, Reshapes, Sizes};
use crate::ir::operators::{Binary, Normalize, Reshape};
use crate::ir::rule::{one, require};
use crate::ir::{Builder, Dim, Fact, Pending, Value, may_be_empty};
use crate::support::diagnostic::Result;

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(matches!(node.op.get(), Some(Normalize::Softmax | Normalize::LogSoftmax)));
    let x = node.inputs[Normalize::INPUT];
    let last = b.rank(x) - 1;
    require!(may_be_empty(&b.shape(x)[last..]));
    let (length, any) = (b.dim(x, last)?, b.int(-1));
    let length = b.with_scalar(Binary::Maximum, length, 1.0)?;
    let sizes = b.pack(&[any, length], 0)?;
    let rows = b.push_as(Reshape, &[x, sizes], Fact::new(b.dtype(x), [Dim::Unknown; 2]))?;
    let fact = b.fact(rows).without_value();
    let rows = node.pass_on(b, node.op.clone(), &[rows], vec![fact])?[0];
    one(b.reshape_like(rows, x))
}
