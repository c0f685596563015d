//! Gets a type that a kernel lacks through one that it has.

use crate::backends::common::kernels::{Kernel, Types, element_slots};
use crate::ir::DType::{I8, I16, I32, I64};
use crate::ir::build::{Casts, Fills, Formulas, Gathers, Reshapes, wide_enough};
use crate::ir::rule::need;
use crate::ir::{Builder, DType, Fact, Pending, Value};
use crate::support::diagnostic::{Result, bail};

pub fn change(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let dtype = b.fact(node.inputs[need!(element_slots(node).next())]).computed_type();
    match Kernel::of(node.op, b.facts(node.inputs)).types {
        Types::Computed(types) if !types.contains(&dtype) => {
            let wide = wide_enough(dtype, types)?;
            through(b, node, |b, x| b.cast(x, wide), |b, y| b.cast(y, dtype))
        }
        Types::Moved(types) if !types.contains(&dtype) => carried(b, node, dtype, types),
        _ => Ok(None),
    }
}

/// Elements travel as integers with the same bits, and strings as their positions.
fn carried(
    b: &mut Builder,
    node: &Pending,
    dtype: DType,
    types: &[DType],
) -> Result<Option<Vec<Value>>> {
    if let (DType::String, &[slot]) = (dtype, &Vec::from_iter(element_slots(node))[..]) {
        let strings = b.flatten(node.inputs[slot])?;
        return through(b, node, Builder::positions, |b, moved| b.gather(strings, moved, 0, 0));
    }
    let Some(bits) = [I8, I16, I32, I64].into_iter().find(|bits| bits.size() == dtype.size())
    else {
        bail!(UnsupportedUse, "no builtin operator does this for {dtype}");
    };
    let carrier = if types.contains(&bits) { bits } else { I32 };
    through(
        b,
        node,
        |b, x| b.formula([x], |[x]| x.bitcast(bits).cast(carrier)),
        |b, y| b.formula([y], |[y]| y.cast(bits).bitcast(dtype)),
    )
}

/// Runs the node on what `enter` makes of its elements, and gives results of another type to `leave`.
pub fn through(
    b: &mut Builder,
    node: &Pending,
    enter: impl Fn(&mut Builder, Value) -> Result<Value>,
    leave: impl Fn(&mut Builder, Value) -> Result<Value>,
) -> Result<Option<Vec<Value>>> {
    let mut inputs = node.inputs.to_vec();
    for slot in element_slots(node) {
        inputs[slot] = enter(b, inputs[slot])?;
    }
    let inferred = node.op.infer(b.facts(&inputs))?.into_iter().zip(node.results);
    let facts =
        inferred.map(|(new, old)| Fact { dtype: new.dtype, ..old.without_value() }).collect();
    let results = b.push_inferred(node.op.clone(), &inputs, facts)?.into_iter().zip(node.results);
    let restore = |(new, old): (Value, &Fact)| {
        if b.dtype(new) == old.dtype { Ok(new) } else { leave(b, new) }
    };
    results.map(restore).collect::<Result<_>>().map(Some)
}
