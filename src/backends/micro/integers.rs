//! Micro's rules and forms for integer models.

use super::faults::MAX_SIZE;
use super::kernels::{MAX_RANK, has_integer_kernel, overflows};
use super::nodes::obstacle;
use crate::backends::common::integer::forms::{PROMOTABLE_ON_CPU, is_fixed_real, is_real};
use crate::backends::common::integer::{Floats, Forms, IntegerKernels, PerTensorWeights};
use crate::backends::common::substitute;
use crate::ir::DType::I32;
use crate::ir::build::{Formulas, Joins, Reshapes, Slices};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Pending, Rewrite, Value};
use crate::support::diagnostic::Result;
use crate::support::schema::BuiltinOperator as B;

pub static INTEGERS: IntegerKernels = IntegerKernels {
    has_kernel: |site, bits| !overflows(site, bits) && has_integer_kernel(site.code, bits),
    has_tables: |bits| has_integer_kernel(B::GATHER, bits),
    orders_as_int32: |site| !site.op.is::<ArgExtreme>(),
    host: None,
    forms: Forms {
        wide: WIDE,
        before_sums: PROMOTABLE_ON_CPU,
        after_sums: &[],
        always: &[PADDED_BLOCKS, ALWAYS],
        last: &[],
    },
    floats: Floats::Costly { runtime: "TFLite Micro", obstacle },
    per_tensor_weights: PerTensorWeights::WhereHarmless,
    takes_int4: super::int4::takes_int4,
    suits_old_releases: false,
    casts_bytes: false,
    rounds_twice: true,
    keeps_lstm_state: false,
    centres_factors: false,
    takes_unsigned: false,
};

/// Micro's ELU takes only 8 bits, which the positive half need not pass through.
const WIDE: &[Rewrite] = &[|b, node| {
    let x = need!(node.inputs.first().filter(|_| *node.op == Unary::Elu && is_real(node)));
    require!(b.operands_of::<2>(*x, Binary::Minimum.plain()).is_none());
    one(b.formula([*x], |[x]| x.max(0.0) + x.min(0.0).unary(Unary::Elu)))
}];

/// Its float substitute for GELU would round after each of many steps.
const ALWAYS: &[Rewrite] = &[row_by_slicing, long_dense, |b, node| {
    require!(node.op.is::<Gelu>() && is_real(node));
    one(b.push(Tabulated { op: node.op.clone(), number: None }, node.inputs))
}];

/// Micro's SPACE_TO_BATCH_ND pads with the value 0, and not with the zero point.
pub const PADDED_BLOCKS: &[Rewrite] = &[|b, node| {
    require!(*node.op == SpaceToBatch && is_fixed_real(b, node));
    substitute::blocks(b, node)
}];

/// Micro has no 16-bit GATHER, so each step of a loop would narrow its whole sequence to pick one row.
fn row_by_slicing(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (Some(&Gather::ROWS), &[x, index]) = (node.op.get(), node.inputs) else { return Ok(None) };
    require!(is_fixed_real(b, node) && b.tensor(x).is_none() && b.rank(x) <= MAX_RANK);
    require!(b.rank(index) == 0 && b.dtype(index) == I32);
    let row = b.rows_from(x, index, 1)?;
    one(b.reshape_to(row, node.results[0].dims()))
}

/// The kernel libraries count a layer's inputs in 16 bits, so more are summed in halves.
fn long_dense(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&op, &[x, weights, bias]) = (need!(node.op.get::<FullyConnected>()), node.inputs) else {
        return Ok(None);
    };
    let depth = need!(b.shape(weights)[1].fixed().filter(|&depth| depth > MAX_SIZE));
    require!(is_fixed_real(b, node) && b.tensor(weights).is_some());
    let sizes = [depth / 2, depth - depth / 2];
    let (inputs, weights) = (b.split(x, b.rank(x) - 1, &sizes)?, b.split(weights, 1, &sizes)?);
    let plain = FullyConnected { activation: Activation::None, ..op };
    let first = b.push(plain, &[inputs[0], weights[0], bias])?;
    let second = b.push(plain, &[inputs[1], weights[1], Value::ABSENT])?;
    one(b.push(Pairwise(Binary::Add, op.activation), &[first, second]))
}
