//! Bilinear resizing by a step that the integer kernel would round.
//!
//! For each axis in turn, a GATHER puts the two neighbours of each new pixel side by side, and a
//! depthwise convolution with a channel for each new pixel blends them. All tensors share one scale.

use super::emitter::Emitter;
use crate::backends::integer::Resizing;
use crate::ir::operators::*;
use crate::ir::tensor::Scales;
use crate::ir::{Bits, DType, Fact, Node, QuantParams, Tensor, Value};
use crate::support::diagnostic::Result;

const MAX_WEIGHT: i64 = 127;

impl Emitter<'_, '_> {
    pub(super) fn exact_resize(
        &mut self,
        node: &Node,
        Resizing { sampling, from, to }: Resizing,
        quant: QuantParams,
    ) -> Result<()> {
        let mut x = self.on(node.inputs[ResizeBilinear::IMAGES], Some(quant))?;
        let mut axes = Vec::from_iter((1..3).filter(|&axis| from[axis - 1] != to[axis - 1]));
        // The axis that grows least goes first, which leaves less for the other.
        if to[0] * from[1] > to[1] * from[0] {
            axes.reverse();
        }
        let mut layout = [0, 1, 2, 3];
        for axis in axes {
            x = self.rearranged(x, &mut layout, [0, 3, 3 - axis, axis], quant)?;
            x = self.resize_last_axis(x, sampling, [from[axis - 1], to[axis - 1]], quant)?;
        }
        let y = self.rearranged(x, &mut layout, [0, 1, 2, 3], quant)?;
        self.stands_for(y, node.outputs[0]);
        Ok(())
    }

    /// A layout lists the image's axes in the order in which a tensor has them.
    fn rearranged(
        &mut self,
        x: Value,
        layout: &mut [usize; 4],
        wanted: [usize; 4],
        quant: QuantParams,
    ) -> Result<Value> {
        let order = wanted.map(|axis| layout.iter().take_while(|&&at| at != axis).count() as i64);
        *layout = wanted;
        let order = self.ints(&order);
        self.step(Transpose, &[x, order], quant)
    }

    fn resize_last_axis(
        &mut self,
        x: Value,
        sampling: Sampling,
        [from, to]: [i64; 2],
        quant: QuantParams,
    ) -> Result<Value> {
        let [batch, outer, inner] =
            [0, 1, 2].map(|axis| self.new.fact(x).dims()[axis].fixed().unwrap_or(-1));
        let positions = Vec::from_iter((0..to).map(|at| {
            (at as f32 + sampling.centre()) * sampling.step(from, to) - sampling.centre()
        }));
        let neighbours = [f32::floor, f32::ceil]
            .iter()
            .flat_map(|round| positions.iter().map(|&at| (round(at) as i64).clamp(0, from - 1)));
        let neighbours = self.ints(&Vec::from_iter(neighbours));
        let pairs = self.step(Gather { axis: 3, batch_dims: 0 }, &[x, neighbours], quant)?;
        let pairs = self.reshaped(pairs, &[batch, outer * inner, 2, to])?;
        let [filter, bias] = blending(&positions, quant)?.map(|fact| self.new.add_value(fact));
        let window = Window::PLAIN;
        let blended =
            self.step(DepthwiseConv2d(window, Activation::None), &[pairs, filter, bias], quant)?;
        self.reshaped(blended, &[batch, outer, inner, to])
    }
}

/// The filter and the bias. Each pair of weights has a sum of exactly 1.
fn blending(positions: &[f32], quant: QuantParams) -> Result<[Fact; 2]> {
    let weights =
        Vec::from_iter(positions.iter().map(|at| weight_pair(f64::from(at - at.floor()))));
    let scales = |unit: f32, axis| Scales {
        values: weights.iter().map(|[near, far]| unit / (near + far) as f32).collect(),
        axis: Some(axis),
        zero: 0,
    };
    let filter = [0, 1].into_iter().flat_map(|side| weights.iter().map(move |pair| pair[side]));
    let count = positions.len() as i64;
    let sums = if quant.bits() == Bits::Eight { DType::I32 } else { DType::I64 };
    Ok([
        Fact::quantized(Tensor::from_ints(DType::I8, &[1, 1, 2, count], filter)?, scales(1.0, 3)),
        Fact::quantized(Tensor::zeros(sums, &[count])?.load()?, scales(quant.scale, 0)),
    ])
}

/// The two int8 weights of which the second comes closest to this `share` of their sum.
fn weight_pair(share: f64) -> [i64; 2] {
    let pairs = (2..=2 * MAX_WEIGHT).rev().map(|sum| {
        let far = (share * sum as f64).round() as i64;
        [sum - far, far]
    });
    let error = |&[near, far]: &[i64; 2]| (far as f64 / (near + far) as f64 - share).abs();
    pairs
        .filter(|pair| pair.iter().all(|&weight| weight <= MAX_WEIGHT))
        .min_by(|a, b| error(a).total_cmp(&error(b)))
        .expect("a sum of 2 always fits")
}
