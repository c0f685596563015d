//! What the operators with a 2-D window have in common.

use super::convolution::{Conv2d, DepthwiseConv2d};
use super::pool::Pool;
use super::transposed::TransposeConv2d;
use super::window::Window;
use crate::ir::Op;

pub fn window_mut(op: &mut Op) -> Option<&mut Window<2>> {
    match () {
        () if op.is::<Conv2d>() => op.get_mut().map(|Conv2d(window, _)| window),
        () if op.is::<Pool>() => op.get_mut().map(|Pool { window, .. }| window),
        () if op.is::<TransposeConv2d>() => op.get_mut().map(|TransposeConv2d(window, _)| window),
        () => op.get_mut().map(|DepthwiseConv2d(window, _)| window),
    }
}
