//! XNNPACK gives one row where a VALID window is longer than its input, and should give none.
//!
//! With one more stride of input there is exactly one more row, which is then dropped. Both amounts
//! are constants, so no tensor becomes dynamic.

use crate::compose::{Pads, Slices};
use crate::diagnostic::Result;
use crate::ir::{Builder, Dim, Fact, Pending, Value};
use crate::operators::{Conv2d, DepthwiseConv2d, Padding, Pool};
use crate::rule::{need, require};

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let (window, size) = match (node.op.get(), node.op.get(), node.op.get()) {
        (Some(&Pool { window, size, .. }), ..) => (window, size.map(Dim::Fixed)),
        (_, Some(&Conv2d(window, _)), _) | (.., Some(&DepthwiseConv2d(window, _))) => {
            let filter = b.shape(node.inputs[Conv2d::FILTER]);
            (window, [filter[1], filter[2]])
        }
        _ => return Ok(None),
    };
    let (mut inputs, mut shape) = (node.inputs.to_vec(), node.results[0].dims().to_vec());
    let may_be_short = |&axis: &usize| shape[axis].fixed().is_none() && !size[axis - 1].is(1);
    let axes = Vec::from_iter([1, 2].into_iter().filter(may_be_short));
    require!(window.padding == Padding::Valid && !axes.is_empty());
    let mut border = [[0; 2]; 4];
    for &axis in &axes {
        (border[axis][1], shape[axis]) = (window.strides[axis - 1], Dim::Unknown);
    }
    inputs[0] = b.pad(inputs[0], &border, None)?;
    let longer = vec![Fact::new(node.results[0].dtype, shape)];
    let longer = *need!(node.pass_on(b, node.op.clone(), &inputs, longer)?.first());
    Ok(Some(vec![b.without_last(longer, &axes)?]))
}
