//! Gets a type that a kernel of Micro lacks through one that it has. It has no BITCAST.

use super::kernels::kernel;
use crate::compose::{Casts, Formulas};
use crate::diagnostic::Result;
use crate::ir::DType::{Bool, F32, I8, I16, I32};
use crate::ir::{Builder, Pending, Value};
use crate::rule::{need, one, require};
use crate::target::kernels::element_slots;
use crate::target::legalize::through;
use crate::target::site::Site;
use crate::target::substitute::moves_elements;

/// Float32 holds the integers up to this.
const MAX_EXACT: f64 = (1 << 24) as f64;

pub fn carry(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (types, slots) =
        (need!(kernel(Site::pending(b, node).code)).types, Vec::from_iter(element_slots(node)));
    let dtype = b.dtype(node.inputs[*need!(slots.first())]);
    require!(moves_elements(node.op) && !types.contains(&dtype));
    let is_small = |&slot: &usize| {
        let all = b.tensor(node.inputs[slot]).and_then(|tensor| tensor.floats().ok());
        all.is_some_and(|all| all.iter().all(|x| x.abs() <= MAX_EXACT))
    };
    let carrier = match dtype {
        Bool if types.contains(&I8) => I8,
        Bool | I8 | I16 => F32,
        I32 if slots.iter().all(is_small) => F32,
        I32 => return in_halves(b, node, &slots),
        _ => return Ok(None),
    };
    through(b, node, |b, x| b.cast(x, carrier), |b, y| b.cast(y, dtype))
}

/// An int32 is the sum of its low 16 bits and the rest, and float32 holds either.
fn in_halves(b: &mut Builder, node: &Pending, slots: &[usize]) -> Result<Option<Vec<Value>>> {
    require!(node.results.len() == 1);
    let mut halves = [node.inputs.to_vec(), node.inputs.to_vec()];
    for &slot in slots {
        let low = b.cast(node.inputs[slot], I16)?;
        halves[0][slot] = b.cast(low, F32)?;
        halves[1][slot] =
            b.formula([node.inputs[slot], low], |[x, low]| (x - low.cast(I32)).cast(F32))?;
    }
    let [low, high] = halves.map(|inputs| b.push(node.op.clone(), &inputs));
    one(b.formula([low?, high?], |[low, high]| low.cast(I32) + high.cast(I32)))
}
