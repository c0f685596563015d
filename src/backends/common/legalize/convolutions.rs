//! Convolutions with options that their kernels lack.

use crate::ir::build::{Joins, Pads, Reshapes, Slices};
use crate::ir::operators::{Conv3d, TransposeConv2d, Window, groups};
use crate::ir::rule::{need, one, require};
use crate::ir::{Builder, Dim, Pending, Value};
use crate::support::diagnostic::{Result, bail, ensure};

/// CONV_3D has no groups, so each becomes an operator.
const MAX_3D_GROUPS: i64 = 1 << 12;

pub fn grouped_3d(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &op = need!(node.op.get::<Conv3d>());
    let (x, filter) = (node.inputs[Conv3d::INPUT], node.inputs[Conv3d::FILTER]);
    let [.., depth, channels] = b.shape_of_rank::<5>(filter, "the filter")?;
    let groups = need!(groups(b.fact(x), depth, channels)?.filter(|&groups| groups > 1));
    ensure!(groups <= MAX_3D_GROUPS, Limit, "there are more than {MAX_3D_GROUPS} groups");
    ensure!(
        channels.fixed().is_some(),
        UnsupportedUse,
        "a filter with groups must have a fixed number of channels"
    );
    let (inputs, filters) = (b.split_evenly(x, 4, groups)?, b.split_evenly(filter, 4, groups)?);
    let biases = match node.inputs.get(Conv3d::BIAS).filter(|&&bias| bias != Value::ABSENT) {
        Some(&bias) => b.split_evenly(bias, 0, groups)?,
        None => Vec::new(),
    };
    let part = |at: usize| {
        b.push(
            op,
            &Vec::from_iter([inputs[at], filters[at]].into_iter().chain(biases.get(at).copied())),
        )
    };
    let parts = (0..inputs.len()).map(part).collect::<Result<Vec<_>>>()?;
    one(b.concat(&parts, 4))
}

/// TRANSPOSE_CONV has no dilation, so zeros go between the filter's taps.
pub fn dilated_transpose(b: &mut Builder, node: &Pending) -> Result<Option<Vec<Value>>> {
    let &TransposeConv2d(window, activation) = need!(node.op.get());
    require!(window.dilations != [1; 2]);
    let mut inputs = node.inputs.to_vec();
    let filter = &mut inputs[TransposeConv2d::FILTER];
    for (axis, dilation) in (1..).zip(window.dilations).filter(|(_, dilation)| *dilation > 1) {
        let mut shape = b.shape(*filter);
        let Some(taps) = shape[axis].fixed() else {
            bail!(UnsupportedUse, "a dilated filter must have a fixed size");
        };
        let mut gaps = [[0; 2]; 5];
        gaps[axis + 1][1] = dilation - 1;
        shape[axis] = Dim::Fixed(taps * dilation);
        *filter = b.expand_dims(*filter, axis + 1)?;
        *filter = b.pad(*filter, &gaps, None)?;
        *filter = b.reshape_to(*filter, &shape)?;
        *filter = b.slice_axis(*filter, axis, 0, Some(window.extent(axis - 1, taps)))?;
    }
    one(b.push(TransposeConv2d(Window { dilations: [1; 2], ..window }, activation), &inputs))
}
