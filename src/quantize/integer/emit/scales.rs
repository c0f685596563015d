//! The scales that kernels take for their operands. Past these they abort, overflow or wrap around.

use super::emitter::{Emitter, quantized};
use super::limits::MAX_QUANTIZED;
use crate::ir::operators::{Binary, Normalize, Unary};
use crate::ir::{Bits, DType, Node, QuantParams, Tensor, Value};
use crate::support::diagnostic::Result;

/// Their fixed-point multipliers cannot express a finer one. No result of theirs can tell it from 0.
const FINEST: f32 = 1.0 / (1 << 22) as f32;

/// For 8 and for 16 bits. The multiplier of a 16-bit sigmoid is 12,288 times the scale, in an int16.
const COARSEST_FOR_SIGMOID: [f32; 2] = [4.0, 2.0];

/// The 16-bit SOFTMAX shifts each difference left, in an int32.
const COARSEST_FOR_SOFTMAX: f32 = 4.99;

/// The int8 LOG_SOFTMAX also needs the inverse of its multiplier.
const COARSEST_FOR_LOG_SOFTMAX: f32 = 7.99;

/// Past these, the bias of a QUANTIZE is below a thirtieth of a step.
const BIASED_FACTORS: std::ops::Range<f32> = 2.0..16.0;

impl Emitter<'_, '_> {
    /// The coarser scale, if any, that a float32 `value` must take before it gets `to`. QUANTIZE
    /// holds the quantized value in an int32 before it clips it.
    pub(super) fn stopover(&self, value: Value, to: QuantParams) -> Option<QuantParams> {
        let assignment = self.shared.assignment;
        let id = assignment.analysis.values.id(self.old, value);
        let largest =
            assignment.found.histograms.get(&id)?.range(&Default::default(), 0.0).magnitude();
        assignment
            .quant(id, to.bits())
            .filter(|own| largest / to.scale > MAX_QUANTIZED && own.scale > to.scale)
    }

    /// The other operand, if an ADD is to requantize `x` to `to`. An int8 QUANTIZE that makes steps
    /// a few times coarser rounds twice, which adds up to a quarter of a step to each element.
    pub(super) fn zero_to_add(&mut self, x: Value, to: Option<QuantParams>) -> Option<Value> {
        let (assignment, fact) = (self.shared.assignment, self.new.fact(x));
        let (from, to) = (fact.quant?, to?);
        let is_biased = [from.dtype, to.dtype] == [DType::I8; 2]
            && BIASED_FACTORS.contains(&(to.scale / from.scale))
            && assignment.analysis.options.target.integers().rounds_twice;
        let fits =
            is_biased && assignment.found.calls > 0 && fact.rank().is_some_and(|rank| rank <= 4);
        let zero = Tensor::zeros(DType::F32, &[]).ok().filter(|_| fits)?;
        Some(self.new.add_value(quantized(&zero, QuantParams { zero: 0, ..from }).ok()?))
    }

    /// The first operand of `node`, with a scale that its kernel takes.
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
            // A power of two keeps each value exact, up to where the function is flat.
            let scale = quant.scale / (quant.scale / coarsest).log2().ceil().exp2();
            Ok(self.convert(x, Some(QuantParams::new(quant.dtype, scale, 0))))
        } else {
            // The integers stay as they are. Scores one step apart are known no better than this.
            let factor = self.number(coarsest / quant.scale, quant.bits())?;
            self.step(Binary::Mul.plain(), &[x, factor], QuantParams { scale: coarsest, ..quant })
        }
    }
}
