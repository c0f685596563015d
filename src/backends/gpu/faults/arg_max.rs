//! It gets some forms of ARG_MAX wrong, so the CPU must run those.

use crate::ir::build::Casts;
use crate::ir::operators::*;
use crate::ir::rule::{need, one};
use crate::ir::{Builder, DType, Fact, Pending, Value};
use crate::support::diagnostic::Result;

/// It takes ARG_MAX at any version, but not with a result in int64.
pub fn wide_indices(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &op: &ArgExtreme = need!(node.op.get());
    let fact = Fact { dtype: DType::I64, ..node.results[0].without_value() };
    let wide = b.push_as(ArgExtreme { dtype: DType::I64, ..op }, node.inputs, fact)?;
    one(b.cast(wide, op.dtype))
}
