//! The limits of the kernels' int32 arithmetic, and the activations that must give way to them.

use crate::ir::operators::{Activation, Unary, activation_mut};
use crate::ir::{Op, QuantParams};

/// QUANTIZE shifts left before it multiplies, so it refines by at most this factor.
pub const MAX_REFINEMENT: f32 = (1 << 14) as f32;

/// Kernels hold quantized values in an int32.
pub const MAX_QUANTIZED: f32 = (1 << 30) as f32;

/// So they do for the bound of a RELU6.
const FINEST_FOR_BOUNDS: f32 = 6.0 / MAX_QUANTIZED;

/// Below this size ELU is its operand, while Micro subtracts 1 from a power that rounds to 1.
const QUIET_ELU: f32 = 1e-3;

/// Takes out the bounds of an activation that lie too far beyond the range of its result.
pub fn without_far_bounds(mut op: Op, quant: Option<QuantParams>) -> Op {
    if quant.is_some_and(|quant| quant.scale < FINEST_FOR_BOUNDS) {
        match activation_mut(&mut op) {
            Some(fused @ Activation::Relu6) => *fused = Activation::Relu,
            Some(fused @ Activation::ReluN1To1) => *fused = Activation::None,
            _ => {}
        }
        if op == Unary::Relu6 {
            return Unary::Relu.into();
        }
    }
    op
}

/// Whether a function changes no element in the range of its operand, although its kernel would.
pub fn is_identity_on(op: &Op, quant: QuantParams) -> bool {
    match op.get() {
        Some(Unary::ReluN1To1) => quant.scale < FINEST_FOR_BOUNDS,
        Some(Unary::Elu) => quant.range().magnitude() < QUIET_ELU,
        _ => false,
    }
}
