//! XNNPACK's STRIDED_SLICE does not clamp bounds to the axis, and reads an end of 0 as the whole
//! axis. So it is kept from taking such a slice.

use crate::ir::operators::{Bound, Cut, StridedSlice};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, Dim, Pending, Value};
use crate::support::diagnostic::Result;

/// A bit of the shrink mask past every axis. Kernels ignore it, and XNNPACK leaves the operator.
const NO_AXIS: i32 = 1 << 31;

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &op = need!(node.op.get::<StridedSlice>());
    let (cuts, shape) = (op.cuts(b.facts(node.inputs))?, b.shape(node.inputs[StridedSlice::INPUT]));
    let is_taken = |cut: &Cut<()>| matches!(cut, Cut::Span { step: Bound::Constant(1), .. });
    let is_inside = |(&cut, size): (&Cut<()>, &Dim)| {
        let kept = size.fixed().and_then(|size| cut.stride(size));
        cut == Cut::WHOLE || kept.is_some_and(|kept| kept.count > 0)
    };
    require!(cuts.iter().all(is_taken));
    require!(!cuts.iter().zip(&shape).all(is_inside));
    let op = StridedSlice { shrink_mask: NO_AXIS, ..op };
    node.pass_on(b, op, node.inputs, node.results.to_vec()).map(Some)
}
