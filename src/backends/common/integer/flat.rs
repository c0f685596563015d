//! CONV_3D has no integer kernel. With a filter that is flat in time or in space, as in (2+1)-D
//! networks, it is a 2-D convolution.

use crate::ir::build::{Reshapes, Sizes, Slices, Transposes};
use crate::ir::operators::{Activation, Bound, Conv2d, Conv3d, Cut, DepthwiseConv2d, Window};
use crate::ir::rule::{need, one};
use crate::ir::{Builder, Pending, Tensor, Value, shape_of};
use crate::support::diagnostic::Result;

/// ```text
/// filter [1, h, w]:  each frame is an image of the batch
/// filter [t, 1, 1]:  each frame is a row of an image
/// ```
pub fn convolution(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &Conv3d(window, activation) = need!(node.op.get());
    let (x, filter) = (node.inputs[Conv3d::INPUT], node.inputs[Conv3d::FILTER]);
    let taps = need!(b.tensor(filter).map(Tensor::shape)).to_vec();
    let bias = node.inputs.get(Conv3d::BIAS).copied().filter(|&bias| bias != Value::ABSENT);
    let Window { padding, strides: [frames, down, across], dilations } = window;
    let (y, sizes) = match taps[..] {
        [1, height, width, depth, channels] => {
            let x = every(b, x, 1, frames)?;
            let images = b.merge_leading(x, 2)?;
            let filter = b.reshape_to(filter, &shape_of(&[height, width, depth, channels]))?;
            let dilations = [dilations[1], dilations[2]];
            let window = Window { padding, strides: [down, across], dilations };
            let y = in_2d(b, window, activation, [images, filter], bias)?;
            (y, [b.sizes(x, 0..2)?, b.sizes(y, 1..4)?].concat())
        }
        [time, 1, 1, depth, channels] => {
            let x = every(b, x, 2, down)?;
            let x = every(b, x, 3, across)?;
            let images = b.merge_axes(x, &[0..1, 1..2, 2..4, 4..5])?;
            let filter = b.reshape_to(filter, &shape_of(&[time, 1, depth, channels]))?;
            let window = Window { padding, strides: [frames, 1], dilations: [dilations[0], 1] };
            let y = in_2d(b, window, activation, [images, filter], bias)?;
            (y, [b.sizes(y, 0..2)?, b.sizes(x, 2..4)?, b.sizes(y, 3..4)?].concat())
        }
        _ => return Ok(None),
    };
    one(b.reshape_to_sizes(y, &sizes))
}

/// What a window of one element reads along an axis, with either padding. An NPU takes a stride only
/// along the height or the width of an image.
fn every(b: &mut Builder, x: Value, axis: usize, stride: i64) -> Result<Value> {
    if stride == 1 {
        return Ok(x);
    }
    let rows = b.collapse_around(x, axis)?;
    let image = b.expand_dims(rows, 0)?;
    let cut = Cut::Span { start: None, end: None, step: Bound::Constant(stride) };
    let kept = b.cut_axis(image, 2, cut)?;
    let mut sizes = b.sizes(x, 0..b.rank(x))?;
    sizes[axis] = b.dim(kept, 2)?;
    b.reshape_to_sizes(kept, &sizes)
}

/// The filter is `[height, width, in, out]`.
fn in_2d(
    b: &mut Builder,
    window: Window<2>,
    activation: Activation,
    [x, filter]: [Value; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let is_depthwise = b.shape(filter)[2].is(1) && !b.shape(x)[3].is(1);
    let filter = b.transpose(filter, if is_depthwise { &[2, 0, 1, 3] } else { &[3, 0, 1, 2] })?;
    let operands = Vec::from_iter([x, filter].into_iter().chain(bias));
    match is_depthwise {
        true => b.push(DepthwiseConv2d(window, activation), &operands),
        false => b.push(Conv2d(window, activation), &operands),
    }
}
