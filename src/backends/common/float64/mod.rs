//! Arithmetic in float64, for which LiteRT has no kernels.
//!
//! What Python computes from sizes is done exactly, in integers, because a last bit can decide a shape.
//! True float64 tensors are left for legalization to refuse, unless the user accepts float32.

mod emulated;
mod quotient;

use super::kernels::{Kernel, Types, element_slots};
use super::legalize::through;
use crate::ir::DType::{F32, F64};
use crate::ir::build::Casts;
use crate::ir::operators::RealFunction;
use crate::ir::rule::require;
use crate::ir::{Builder, Pending, Program, Rewrite, Value};
use crate::passes::rewrite;
use crate::support::diagnostic::Result;

/// It runs before legalization, which hides where a value comes from.
pub fn replace_float64(program: &mut Program, accepts_float32: bool) {
    let rewrites: &'static [Rewrite] =
        if accepts_float32 { &[emulated::expand, narrow] } else { &[emulated::expand] };
    for graph in program.graphs_mut() {
        let mut found = false;
        graph.walk(&mut |graph, node| found |= node.operands().any(|x| graph.fact(x).dtype == F64));
        if found {
            // These look back at a division, so it must still be there.
            rewrite(graph, &[quotient::of_integers], &|_| true);
            rewrite(graph, rewrites, &|_| true);
        }
    }
}

/// Lowering has narrowed most ops. This takes the rest, such as updates of variables.
fn narrow(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    require!(element_slots(node).any(|slot| b.dtype(node.inputs[slot]) == F64));
    let computes = matches!(Kernel::of(node.op, b.facts(node.inputs)).types, Types::Computed(_));
    require!(computes || node.op.is::<RealFunction>());
    through(b, node, |b, x| b.cast(x, F32), |b, y| b.cast(y, F64))
}
