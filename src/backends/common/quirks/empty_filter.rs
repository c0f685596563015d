//! CONV_3D of TensorFlow Lite 2.14 leaves its result unwritten if its filter is empty, as that of a
//! gradient can be. So a dynamic axis of the filter gets one more tap, which is zero.

use crate::ir::build::Pads;
use crate::ir::operators::{Conv3d, Padding};
use crate::ir::rule::{need, require};
use crate::ir::{Builder, Pending, Value};
use crate::support::diagnostic::Result;

pub fn avoid(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &op @ Conv3d(window, _) = need!(node.op.get());
    let mut inputs = node.inputs.to_vec();
    let filter = b.shape(inputs[Conv3d::FILTER]);
    let dynamic = Vec::from_iter((0..3).filter(|&axis| filter[axis].fixed().is_none()));
    require!(window.padding == Padding::Valid && !dynamic.is_empty());
    let (mut taps, mut elements) = ([[0; 2]; 5], [[0; 2]; 5]);
    for axis in dynamic {
        (taps[axis][1], elements[axis + 1][1]) = (1, window.dilations[axis]);
    }
    inputs[Conv3d::INPUT] = b.pad(inputs[Conv3d::INPUT], &elements, None)?;
    inputs[Conv3d::FILTER] = b.pad(inputs[Conv3d::FILTER], &taps, None)?;
    node.pass_on(b, op, &inputs, node.results.to_vec()).map(Some)
}
