//! The scales that kernels take for their operands. Past these they abort, overflow or wrap around.

use super::{Emitter, quantized};
use crate::ir::operators::{Activation, Binary, Normalize, Unary, activation_mut};
use crate::ir::{Bits, DType, Node, Op, QuantParams, Tensor, Value};
use crate::support::diagnostic::Result;

/// Their fixed-point multipliers cannot express a finer one. No result of theirs can tell it from 0.
const FINEST: f32 = 1.0 / (1 << 22) as f32;

/// For 8 and for 16 bits. The multiplier of a 16-bit sigmoid is 12,288 times the scale, in an int16.
const COARSEST_FOR_SIGMOID: [f32; 2] = [4.0, 2.0];

/// The 16-bit SOFTMAX shifts each difference left, in an int32.
const COARSEST_FOR_SOFTMAX: f32 = 4.99;

/// The int8 LOG_SOFTMAX also needs the inverse of its multiplier.
const COARSEST_FOR_LOG_SOFTMAX: f32 = 7.99;

/// QUANTIZE too shifts left before it multiplies, so it refines by at most this factor.
pub const MAX_REFINEMENT: f32 = (1 << 14) as f32;

/// Past these, the bias of a QUANTIZE is below a thirtieth of a step.
const BIASED_FACTORS: std::ops::Range<f32> = 2.0..16.0;

/// Kernels count levels in an int32.
const MAX_LEVELS: f32 = (1 << 30) as f32;

/// So they do for the bound of a RELU6.
const FINEST_FOR_BOUNDS: f32 = 6.0 / MAX_LEVELS;

/// Below this size ELU is its operand, while Micro subtracts 1 from a power that rounds to 1.
const QUIET_ELU: f32 = 1e-3;

/// Takes out the bounds of an activation that lie too far beyond the `quant` of its result.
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

/// Whether a function changes no element on the `quant` of its operand, although its kernel would.
pub fn is_identity_on(op: &Op, quant: QuantParams) -> bool {
    match op.get() {
        Some(Unary::ReluN1To1) => quant.scale < FINEST_FOR_BOUNDS,
        Some(Unary::Elu) => quant.range().magnitude() < QUIET_ELU,
        _ => false,
    }
}

impl Emitter<'_, '_> {
    /// The quantization that a float32 `value` must pass through on its way `to` another, if any. QUANTIZE
    /// counts the levels in an int32 before it clips them.
    pub(super) fn stopover(&self, value: Value, to: QuantParams) -> Option<QuantParams> {
        let plan = self.shared.plan;
        let id = plan.model.values.id(self.old, value);
        let largest = plan.found.observed.get(&id)?.range(&Default::default(), 0.0).magnitude();
        plan.quant(id, to.bits())
            .filter(|own| largest / to.scale > MAX_LEVELS && own.scale > to.scale)
    }

    /// The other operand, if an ADD is to bring `x` to the quantization `to`. An int8 QUANTIZE that makes steps
    /// a few times coarser rounds twice, which adds up to a quarter of a step to each element.
    pub(super) fn zero_to_add(&mut self, x: Value, to: Option<QuantParams>) -> Option<Value> {
        let (plan, fact) = (self.shared.plan, self.new.fact(x));
        let (from, to) = (fact.quant?, to?);
        let is_biased = [from.dtype, to.dtype] == [DType::I8; 2]
            && BIASED_FACTORS.contains(&(to.scale / from.scale))
            && plan.model.options.target.integers().rounds_twice;
        let fits = is_biased && plan.found.calls > 0 && fact.rank().is_some_and(|rank| rank <= 4);
        let zero = Tensor::zeros(DType::F32, &[]).ok().filter(|_| fits)?;
        Some(self.new.add_value(quantized(&zero, QuantParams { zero: 0, ..from }).ok()?))
    }

    /// The first operand of `node`, on a quantization that its kernel takes.
    pub(super) fn within_limits(&mut self, node: &Node, x: Value) -> Result<Value> {
        let Some(quant) = self.new.fact(x).quant else { return Ok(x) };
        let saturates = matches!(node.op.get(), Some(Unary::Logistic | Unary::Tanh));
        let coarsest = match (node.op.get(), quant.bits()) {
            (_, bits) if saturates => COARSEST_FOR_SIGMOID[bits as usize],
            (Some(Normalize::Softmax), Bits::Eight) => f32::INFINITY,
            (Some(Normalize::Softmax), Bits::Sixteen) => COARSEST_FOR_SOFTMAX,
            (Some(Normalize::LogSoftmax), _) => COARSEST_FOR_LOG_SOFTMAX,
            _ => return Ok(x),
        };
        if quant.scale < FINEST {
            Ok(self.convert(x, Some(QuantParams { scale: FINEST, ..quant })))
        } else if quant.scale <= coarsest {
            Ok(x)
        } else if saturates {
            // A power of two keeps each level exact, up to where the function is flat.
            let scale = quant.scale / (quant.scale / coarsest).log2().ceil().exp2();
            Ok(self.convert(x, Some(QuantParams::new(quant.dtype, scale, 0))))
        } else {
            // The levels stay as they are. Scores that are a level apart are known no better than this.
            let factor = self.number(coarsest / quant.scale, quant.bits())?;
            self.step(Binary::Mul.plain(), &[x, factor], QuantParams { scale: coarsest, ..quant })
        }
    }
}
