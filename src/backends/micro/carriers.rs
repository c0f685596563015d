//! Gets a type that a kernel of Micro lacks through one that it has. It has no BITCAST, and an
//! integer model must stay in integers.

use super::kernels::kernel;
use crate::backends::common::kernels::element_slots;
use crate::backends::common::legalize::through;
use crate::backends::common::site::Site;
use crate::backends::common::substitute::moves_elements;
use crate::ir::DType::{Bool, F32, I8, I16, I32};
use crate::ir::build::{Arithmetic, Casts, Formulas};
use crate::ir::operators::{Binary, Select};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Pending, Value};
use crate::support::diagnostic::Result;

pub fn carry(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (types, slots) =
        (need!(kernel(Site::pending(b, node).code)).types, Vec::from_iter(element_slots(node)));
    let dtype = b.dtype(node.inputs[*need!(slots.first())]);
    require!(moves_elements(node.op) && !types.contains(&dtype));
    let digit = [I16, I8].into_iter().find(|digit| types.contains(digit));
    let carrier = match (dtype, digit) {
        (I32, _) if *node.op == Select => return one(select_by_products(b, node)),
        (Bool, _) if types.contains(&I8) => I8,
        (I16 | I32, Some(digit)) => return in_digits(b, node, &slots, digit),
        (Bool | I8 | I16, _) => F32,
        _ => return Ok(None),
    };
    through(b, node, |b, x| b.cast(x, carrier), |b, y| b.cast(y, dtype))
}

/// One of the two products is 0, so nothing overflows.
fn select_by_products(b: &mut Builder, node: &Pending) -> Result<Value> {
    let operands = [0, Select::THEN, Select::OTHERWISE].map(|slot| node.inputs[slot]);
    b.formula(operands, |[condition, then, otherwise]| {
        let is_true = condition.cast(I32);
        then * is_true + otherwise * (1.0 - is_true)
    })
}

/// Moves each signed `digit` of the elements by itself. Small constants have fewer.
fn in_digits(
    b: &mut Builder,
    node: &Pending,
    slots: &[usize],
    digit: DType,
) -> Result<Option<Vec<Value>>> {
    require!(node.results.len() == 1);
    let (dtype, base) = (node.results[0].dtype, (1 << digit.bits()) as f64);
    let mut rests = node.inputs.to_vec();
    for &slot in slots {
        rests[slot] = b.cast(rests[slot], I32)?;
    }
    let mut moved = Vec::new();
    for _ in 0..dtype.bits() / digit.bits() {
        let mut digits = rests.clone();
        for &slot in slots {
            digits[slot] = b.cast(rests[slot], digit)?;
            let rest = b.formula([rests[slot], digits[slot]], |[x, low]| x - low.cast(I32))?;
            rests[slot] = b.with_scalar(Binary::Div, rest, base)?;
        }
        moved.push(b.push(node.op.clone(), &digits)?);
        let is_zero = |&slot: &usize| {
            let all = b.tensor(rests[slot]).and_then(|tensor| tensor.ints().ok());
            all.is_some_and(|all| all.iter().all(|&x| x == 0))
        };
        if slots.iter().all(is_zero) {
            break;
        }
    }
    let mut whole = b.cast(need!(moved.pop()), I32)?;
    for low in moved.into_iter().rev() {
        whole = b.formula([whole, low], |[high, low]| high * base + low.cast(I32))?;
    }
    one(b.cast(whole, dtype))
}
