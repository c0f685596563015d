//! It gets arithmetic with some constants wrong.

use crate::backends::common::site::Site;
use crate::backends::gpu::kernels::{is_rounded, misreads_constant};
use crate::ir::build::{Arithmetic, Fills, Formulas, Reshapes, Sizes};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, FIRST_RELEASE, Pending, Value, element_count, fixed_dims};
use crate::passes::patterns::is_large;
use crate::support::diagnostic::Result;

/// It swaps the operands if the first is a constant of integers.
pub fn constant_last(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&Pairwise(kind, _), &[left, right]) = (need!(node.op.get()), node.inputs) else {
        return Ok(None);
    };
    require!(b.tensor(left).is_some() && b.tensor(right).is_none() && b.dtype(left) == DType::I32);
    let mirrored = match kind {
        Binary::Less => Binary::Greater,
        Binary::LessEqual => Binary::GreaterEqual,
        Binary::Greater => Binary::Less,
        Binary::GreaterEqual => Binary::LessEqual,
        _ => return Ok(None),
    };
    one(b.push_as(mirrored.plain(), &[right, left], node.results[0].clone()))
}

/// For a CPU, on which a BROADCAST_TO would take 50 times as long as the arithmetic: a RESHAPE makes the constant a
/// computed tensor.
pub fn hide_constant(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let y =
        need!(node.results.first().filter(|y| y.dtype == DType::F32 && node.op.is::<Pairwise>()));
    let (slot, mut inputs) =
        (need!(node.inputs.iter().position(|&x| b.tensor(x).is_some())), node.inputs.to_vec());
    require!(
        is_large(y)
            && b.shape(inputs[1 - slot]) != y.dims()
            && misreads_constant(&Site::pending(b, node), y)
    );
    for x in &mut inputs {
        *x = b.with_leading_ones(*x, y.dims().len())?;
    }
    let (sizes, fact) = (b.shape_tensor(inputs[slot])?, b.fact(inputs[slot]).without_value());
    inputs[slot] = b.push_as(AtVersion(Reshape, FIRST_RELEASE), &[inputs[slot], sizes], fact)?;
    one(b.push_as(node.op.clone(), &inputs, y.clone()))
}

/// Makes the computed operand as large as the result, and a constant computed where that is not enough.
pub fn stretch_for_constant(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (&op @ Pairwise(kind, _), mut inputs) = (need!(node.op.get()), node.inputs.to_vec());
    let slot = need!(inputs.iter().position(|&x| b.tensor(x).is_some()));
    let (constant, other, shape) = (inputs[slot], inputs[1 - slot], node.results[0].dims());
    require!(fixed_dims(shape).is_some() || b.shape(other) == shape);
    let is_swapped = slot == 0
        && b.dtype(other) == DType::I32
        && !kind.commutes()
        && !element_count(&b.shape(constant)).is(1);
    if b.shape(other) != shape {
        let sizes = b.dims_vector(shape)?;
        inputs[1 - slot] = b.broadcast_to(other, sizes)?;
    } else if is_rounded(b.fact(constant)) {
        let whole = b.uniform(constant).unwrap_or_default();
        let low = whole % f64::from(1 << 16);
        // Each of the two parts is exact in float32.
        inputs[slot] = b.formula([other], |[x]| x.min(0.0).max(0.0) + low)?;
        let high = b.scalar(DType::I32, (whole - low) / f64::from(1 << 16))?;
        let high = b.formula([other, high], |[x, high]| {
            (x.min(0.0).max(0.0) + high) * f64::from(1 << 16)
        })?;
        inputs[slot] = b.add(inputs[slot], high)?;
    } else if is_swapped {
        inputs[slot] =
            b.formula([other, constant], |[x, constant]| x.min(0.0).max(0.0) + constant)?;
    } else {
        return Ok(None);
    }
    one(b.push(op, &inputs))
}
