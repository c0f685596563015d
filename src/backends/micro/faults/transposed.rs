//! A quantized TRANSPOSE_CONV drops its activation, on CMSIS-NN and before February 2026. The int8
//! kernel of CMSIS-NN also counts its rows rightly only without padding at the top and with a result
//! of the natural size, and sizes its buffer by the wrong stride.

use super::fault::{Fault, Remedy, gives, is_quantized};
use crate::backends::common::site::Site;
use crate::backends::micro::editor::{Editor, declared};
use crate::ir::operators::*;
use crate::ir::rule::{need, one};
use crate::ir::tensor::Scales;
use crate::ir::{DType, Dim, Fact, Node, Tensor, Value};
use crate::support::diagnostic::Result;

pub const ROWS: Fault = Fault {
    case: "at these sizes in int8, on CMSIS-NN",
    is_met: |site| {
        axes(site).filter(|_| gives(site, DType::I8)).is_some_and(|[rows, columns]| {
            let fits_buffer = columns.stride <= columns.taps.max(rows.stride);
            !(rows.before == 0 && rows.is_natural() && columns.is_natural() && fits_buffer)
        })
    },
    remedy: Remedy::Form(as_convolution),
    is_silent: true,
};

pub const ACTIVATION: Fault = Fault {
    case: "with an activation, on CMSIS-NN and older releases",
    is_met: |site| {
        is_quantized(site)
            && site.op.get().is_some_and(|&TransposeConv2d(_, fused)| fused != Activation::None)
    },
    remedy: Remedy::Form(separate_activation),
    is_silent: true,
};

/// The geometry along the height or the width.
#[derive(Clone, Copy)]
struct Axis {
    input: i64,
    taps: i64,
    stride: i64,
    output: i64,
    /// How many places are cut off the front of the full result.
    before: i64,
}

impl Axis {
    fn is_natural(self) -> bool {
        let full = (self.input - 1) * self.stride + self.taps.max(self.stride);
        self.output == self.input * self.stride || self.output == full
    }

    /// How many taps reach one place of the result.
    fn reach(self) -> i64 {
        (self.taps + self.stride - 1) / self.stride
    }

    /// The zeros around the input, so that the convolution covers just the wanted places.
    fn padding(self) -> [i64; 2] {
        let end = (self.before + self.output + self.stride - 1) / self.stride;
        [self.reach() - 1 - self.before / self.stride, end - self.input]
    }

    /// The source's tap that is `tap` of the convolution for the places at this `phase`.
    fn source_tap(self, phase: i64, tap: i64) -> Option<i64> {
        Some(phase + (self.reach() - 1 - tap) * self.stride).filter(|&tap| tap < self.taps)
    }
}

fn axes(site: &Site) -> Option<[Axis; 2]> {
    let &TransposeConv2d(window, _) = site.op.get()?;
    let facts = [&site.x[TransposeConv2d::INPUT], &site.x[TransposeConv2d::FILTER], site.y?];
    let sizes = facts.map(declared);
    Some([0, 1].map(|axis| {
        let ([input, taps, output], stride) =
            (sizes.each_ref().map(|sizes| sizes[axis + 1]), window.strides[axis]);
        let excess = ((input - 1) * stride + taps - output).max(0);
        Axis { input, taps, stride, output, before: excess / 2 }
    }))
}

fn separate_activation(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let &TransposeConv2d(window, activation) = need!(node.op.get());
    let y = e.add(TransposeConv2d(window, Activation::None), &node.inputs, node.outputs[0])?;
    let quant = need!(e.fact(y).quant);
    // A range that starts at 0 rectifies by itself.
    match activation == Activation::Relu && quant.range().low == 0.0 {
        true => one(Ok(y)),
        false => one(e.clamped(y, activation, y)),
    }
}

/// The sub-pixel form: a CONV_2D with channels for each phase of the strides, which are then spread out.
pub fn as_convolution(e: &mut Editor, node: &Node) -> Result<Option<Vec<Value>>> {
    let &TransposeConv2d(_, activation) = need!(node.op.get());
    let axes @ [rows, columns] = need!(axes(&e.site(node)));
    let [filter, bias] = parameters(e, node, axes)?;
    let (x, padding) = (node.inputs[TransposeConv2d::INPUT], axes.map(Axis::padding));
    let is_same = axes.iter().all(|axis| axis.padding() == [(axis.reach() - 1) / 2; 2])
        && axes.iter().all(|axis| axis.reach() % 2 == 1);
    let (x, padding) = match is_same {
        true => (x, Padding::Same),
        false => (e.padded(x, padding)?, Padding::Valid),
    };
    let op = Conv2d(Window { padding, ..Window::PLAIN }, activation);
    let phases = e.add(op, &[x, filter, bias], node.outputs[0])?;
    let [batch, height, width, _] = e.fact(phases).of_rank("the phases")?;
    let ([down, across], channels) =
        (axes.map(|axis| Dim::Fixed(axis.stride)), e.dims(node.outputs[0])[3]);
    let spread = if rows.stride == 1 {
        phases
    } else if rows.stride == columns.stride {
        e.add(DepthToSpace { block: rows.stride }, &[phases], phases)?
    } else {
        let blocks = e.reshaped(phases, &[batch * height, width, down, across * channels])?;
        e.transposed(blocks, &[0, 2, 1, 3])?
    };
    let whole = e.reshaped(spread, &[batch, height * down, width * across, channels])?;
    let cuts = (1..).zip(axes).filter(|&(at, axis)| e.sizes(whole)[at] != axis.output);
    let cuts = Vec::from_iter(cuts.map(|(at, axis)| {
        let start = axis.before % axis.stride;
        (at, [start, start + axis.output, 1])
    }));
    one(e.sliced(whole, &cuts))
}

/// The filter and the bias of that convolution.
fn parameters(e: &mut Editor, node: &Node, [rows, columns]: [Axis; 2]) -> Result<[Value; 2]> {
    let [filter, bias] = [TransposeConv2d::FILTER, TransposeConv2d::BIAS].map(|at| node.inputs[at]);
    let ((weights, filter_scales), (biases, bias_scales)) =
        (e.quantized(filter)?, e.quantized(bias)?);
    let (channels, depth) = (e.sizes(filter)[0], e.sizes(filter)[3]);
    let (phases, reach) = (rows.stride * columns.stride, rows.reach() * columns.reach());
    let zeros = vec![0; depth as usize];
    let taps = (0..phases * channels * reach).flat_map(|at| {
        let (phase, channel, tap) = (at / reach / channels, at / reach % channels, at % reach);
        let row = rows.source_tap(phase / columns.stride, tap / columns.reach());
        let column = columns.source_tap(phase % columns.stride, tap % columns.reach());
        row.zip(column).map_or(&zeros[..], |(row, column)| {
            let start = ((channel * rows.taps + row) * columns.taps + column) * depth;
            &weights[start as usize..][..depth as usize]
        })
    });
    let shape = [phases * channels, rows.reach(), columns.reach(), depth];
    let filter = Tensor::from_ints(DType::I8, &shape, taps.copied())?;
    let bias = Tensor::from_ints(DType::I32, &shape[..1], biases.repeat(phases as usize))?;
    Ok([(filter, filter_scales), (bias, bias_scales)].map(|(tensor, scales)| {
        let values = scales.values.repeat(phases as usize);
        e.constant(Fact::quantized(tensor, Scales { values, ..scales }))
    }))
}
