//! The ops of the dialect, and the attributes that the import gives them.

use super::marks::mark_carried;
use crate::frontend::lower::source_op::{Args, Control, SourceOp, control, decoded, op};
use crate::ir::build::Reshapes;
use crate::ir::source::Node;
use crate::ir::{Builder, DType, Tensor, Value};
use crate::support::diagnostic::{Result, ensure};

// The ops that the import adds.
pub const CONSTANT: &str = "constant";
pub const CONDITION: &str = "condition";
pub const WITH_RANK: &str = "with_rank";

pub const OPERATOR: &str = "_operator";
/// The positions of the operands that are left out.
pub const ABSENT: &str = "_absent";
/// Marks a node whose declared results have a batch size that the file did not have.
pub const BATCHED: &str = "_batched";

/// What the name of a custom operator starts with that stands for an op of TensorFlow.
pub const FLEX: &str = "Flex";

pub const FIXED_BATCH: &str =
    "the file was made for a batch size of 1, and this operator cannot be given another";

const ENTRIES: &[SourceOp] = &[
    op(CONSTANT, constant),
    op(CONDITION, condition),
    op(WITH_RANK, with_rank),
    control("IF", Control::If),
    control("STABLEHLO_COMPOSITE", Control::Call),
    control("WHILE", Control::While),
];

pub fn entry(node: &Node) -> Option<&'static SourceOp> {
    const PURE: SourceOp = decoded(false);
    const WITH_EFFECT: SourceOp = decoded(true);
    match node.attrs.raw(OPERATOR) {
        Some(_) => Some(if node.awaited { &WITH_EFFECT } else { &PURE }),
        None => ENTRIES.iter().find(|entry| entry.name == &*node.op),
    }
}

fn constant(b: &mut Builder, node: &Args) -> Result<Value> {
    Ok(b.constant(node.attrs.get::<&Tensor>("value")?.clone().load_if_small()?))
}

/// The runtime reads the one element of a tensor of any rank.
fn condition(b: &mut Builder, node: &Args) -> Result<Value> {
    let [x] = node.operands()?;
    ensure!(b.dtype(x) == DType::Bool, InvalidModel, "{} is not a condition", b.fact(x));
    b.reshape_to(x, &[])
}

/// Adds or drops leading axes of size 1.
fn with_rank(b: &mut Builder, node: &Args) -> Result<Value> {
    let ([x], rank) = (node.operands()?, node.attrs.get::<i64>("rank")? as usize);
    let x = mark_carried(b, node.attrs, x)?;
    let x = b.with_leading_ones(x, rank)?;
    b.squeeze(x, &Vec::from_iter(0..b.rank(x) - rank))
}
