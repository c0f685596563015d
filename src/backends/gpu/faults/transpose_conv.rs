//! It gets TRANSPOSE_CONV wrong with SAME padding.

use crate::ir::build::{Sizes, Slices};
use crate::ir::operators::*;
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, DType, Dim, Fact, Pending, Value, fixed_dims};
use crate::support::diagnostic::Result;

/// It works out SAME padding without regard to the stride.
pub fn cropped_transpose_conv(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &TransposeConv2d(window, activation) = need!(node.op.get());
    require!(window.padding == Padding::Same);
    let [input, filter] =
        [TransposeConv2d::INPUT, TransposeConv2d::FILTER].map(|slot| b.shape(node.inputs[slot]));
    let (mut shape, mut cuts) = (node.results[0].dims().to_vec(), vec![Cut::WHOLE; 4]);
    for axis in [1, 2] {
        let [rows, taps, wanted] = need!(
            fixed_dims(&[input[axis], filter[axis], shape[axis]])
                .and_then(|all| all.try_into().ok())
        );
        let whole = wanted.max((rows - 1) * window.strides[axis - 1] + taps);
        let start = (whole - wanted) / 2;
        (shape[axis], cuts[axis]) = (Dim::Fixed(whole), Cut::between(start, Some(start + wanted)));
    }
    let mut inputs = node.inputs.to_vec();
    inputs[TransposeConv2d::SHAPE] = b.dims_vector(&shape)?;
    let op = TransposeConv2d(Window { padding: Padding::Valid, ..window }, activation);
    let whole = b.push_as(op, &inputs, Fact::new(DType::F32, shape))?;
    one(b.cut(whole, cuts))
}
