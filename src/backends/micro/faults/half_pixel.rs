//! Before February 2026, RESIZE_NEAREST_NEIGHBOR ignores `half_pixel_centers`. That picks the same
//! pixels if an image grows by a whole factor. Otherwise, the centres are the odd places of an image
//! of twice the size.

use super::fault::{Fault, Remedy};
use crate::backends::micro::editor::{Editor, declared};
use crate::ir::operators::{ResizeNearest, Sampling};
use crate::ir::rule::one;
use crate::ir::{Node, Value};
use crate::support::diagnostic::Result;

const CORNERS: Sampling = Sampling { align_corners: false, half_pixel_centers: false };
const CENTRES: Sampling = Sampling { half_pixel_centers: true, ..CORNERS };

pub const FAULT: Fault = Fault {
    case: "with half-pixel centres, on older releases",
    is_met: |site| {
        let sizes = site.y.filter(|_| *site.op == ResizeNearest(CENTRES)).map(declared);
        sizes.is_some_and(|to| (1..3).any(|axis| differs(declared(&site.x[0])[axis], to[axis])))
    },
    remedy: Remedy::Form(odd_places),
    is_silent: true,
};

fn differs(from: i64, to: i64) -> bool {
    (0..to).any(|at| CORNERS.nearest(at, from, to) != CENTRES.nearest(at, from, to))
}

/// One axis at a time, so that no tensor has more than twice the size of an image.
fn odd_places(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let (mut x, wanted) = (node.inputs[ResizeNearest::IMAGES], e.sizes(node.outputs[0]));
    for axis in [1, 2] {
        let mut sizes = e.sizes(x);
        if sizes[axis] == wanted[axis] {
            continue;
        }
        let doubles = differs(sizes[axis], wanted[axis]);
        sizes[axis] = wanted[axis] << u32::from(doubles);
        let size = e.vector(&sizes[1..3]);
        x = e.add(ResizeNearest(CORNERS), &[x, size], x)?;
        x = e.sliced(x, doubles.then_some((axis, [1, sizes[axis], 2])).as_slice())?;
    }
    one(Ok(x))
}
