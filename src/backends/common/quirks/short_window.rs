//! XNNPACK gives one row where a VALID window is longer than its input, and should give none.
//!
//! With one more stride of input there is exactly one more row, which is then dropped. Both amounts
//! are constants, so no tensor becomes dynamic. A PAD in front of the window takes on the extra rows.

use super::empty_pad::Padded;
use crate::ir::build::{Pads, Slices};
use crate::ir::operators::{Conv2d, DepthwiseConv2d, Pad, Padding, Pool};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, Dim, Fact, Operator, Pending, Tensor, Value};
use crate::support::diagnostic::Result;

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
    let bare = Padded { source: inputs[0], border: [[0; 2]; 4], fill: None };
    let Padded { source, mut border, fill } = Padded::behind(b, inputs[0]).unwrap_or(bare);
    let border_gives_rows = size[0].fixed().is_none_or(|size| border[1][0] + border[1][1] >= size);
    for &axis in &axes {
        border[axis][1] += window.strides[axis - 1];
        shape[axis] = Dim::Unknown;
    }
    inputs[0] = if border_gives_rows {
        b.pad(source, &border, fill)?
    } else {
        // No row that is kept can come from the border alone, so `empty_pad` need not see this.
        let border = b.constant(Tensor::from_i32s(&[4, 2], border.as_flattened()));
        let operands = Vec::from_iter([source, border].into_iter().chain(fill));
        let results = Pad.infer(b.facts(&operands))?;
        node.pass_on(b, Pad, &operands, results)?[0]
    };
    let longer = vec![Fact::new(node.results[0].dtype, shape)];
    let longer = *need!(node.pass_on(b, node.op.clone(), &inputs, longer)?.first());
    Ok(Some(vec![b.without_last(longer, &axes)?]))
}
