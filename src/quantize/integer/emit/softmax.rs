//! A 16-bit softmax of long rows.
//!
//! The kernel's table of exp ends at -10, so each score that is lower still, or masked, takes a share
//! of the sum. Those shares are dropped, and the rest is scaled back to a sum of 1:
//!
//! ```text
//! kept = SOFTMAX(x) * clamp(x - (max(x) - 10), 0, 1)
//! lost = 1 - sum(kept)
//! y = kept * (1 + lost) * (1 + lost²) * (1 + lost⁴) ...
//! ```
//! Every target has these operators in 16 bits, and no scale depends on the samples.

use super::emitter::Emitter;
use crate::ir::interpret::SOFTMAX_FLOOR;
use crate::ir::operators::*;
use crate::ir::{Bits, DType, Node, QuantParams, Value, fixed_dims};
use crate::support::diagnostic::Result;

/// How far below the peak of a row the table ends.
const REACH: f32 = 10.0;

/// Up to this many scores, the kernel alone is within 0.4%.
const SHORT_ROW: i64 = 64;

/// The length that a dynamic dimension is taken for.
const LONG_ROW: i64 = 1 << 16;

/// The product ends when it is this close to `1 / (1 - lost)`.
const TOLERANCE: f64 = 1e-3;

/// SUB cannot take coarser scores to the fine scale of the clamp.
const MAX_SCALE: f32 = 0.25;

/// For reals of up to this size.
fn reaching(size: f32) -> QuantParams {
    QuantParams::new(DType::I16, size / 32768.0, 0)
}

impl Emitter<'_, '_> {
    pub(super) fn wide_softmax(&mut self, node: &Node) -> Result<()> {
        let from = self.own_quant(node.inputs[Normalize::INPUT], Bits::Sixteen)?;
        let to = self.own_quant(node.outputs[0], Bits::Sixteen)?;
        let dims = self.old.fact(node.outputs[0]).dims();
        let (sizes, width) = (fixed_dims(dims), dims.last().and_then(|dim| dim.fixed()));
        if dims.is_empty()
            || width.is_some_and(|width| width <= SHORT_ROW)
            || from.scale > MAX_SCALE
        {
            return self.kernel(node, Bits::Sixteen);
        }
        let mut x = self.on(node.inputs[Normalize::INPUT], Some(from))?;
        let peaks = match sizes.as_deref().and_then(<[i64]>::split_last) {
            Some((&width, rows)) => {
                x = self.reshaped(x, &[rows.iter().product(), width])?;
                self.peaks_by_pooling(x, [rows.iter().product(), width], from)?
            }
            None => self.of_rows(Reduction::Max, x, from)?,
        };
        let wider = reaching(from.range().magnitude() + REACH);
        let reach = self.number(REACH - wider.scale, Bits::Sixteen)?;
        let floors = self.step(Binary::Sub.plain(), &[peaks, reach], wider)?;
        // The result saturates at 1.
        let is_above =
            self.step(Pairwise(Binary::Sub, Activation::Relu), &[x, floors], reaching(1.0))?;
        let shares = self.step(Normalize::Softmax, &[x], to)?;
        let kept = self.step(Binary::Mul.plain(), &[shares, is_above], to)?;
        let sums = self.sums(kept, width)?;
        let factors = self.reciprocals(sums, width.unwrap_or(LONG_ROW))?;
        let mut y = self.step(Binary::Mul.plain(), &[kept, factors], to)?;
        if let Some(sizes) = sizes {
            y = self.reshaped(y, &sizes)?;
        }
        self.stands_for(y, node.outputs[0]);
        Ok(())
    }

    /// TFLite Micro has no 16-bit REDUCE_MAX.
    fn peaks_by_pooling(
        &mut self,
        x: Value,
        [rows, width]: [i64; 2],
        quant: QuantParams,
    ) -> Result<Value> {
        let window = Window::PLAIN;
        let pool =
            Pool { kind: Pooling::Max, size: [1, width], window, activation: Activation::None };
        let image = self.reshaped(x, &[1, rows, width, 1])?;
        let peaks = self.step(pool, &[image], quant)?;
        self.reshaped(peaks, &[rows, 1])
    }

    /// Only the newest LiteRT has a 16-bit SUM.
    fn sums(&mut self, x: Value, width: Option<i64>) -> Result<Value> {
        let suits_old_releases =
            self.shared.assignment.analysis.options.target.integers().suits_old_releases;
        let Some(width) = width.filter(|_| suits_old_releases) else {
            return self.of_rows(Reduction::Sum, x, reaching(2.0));
        };
        let means = self.of_rows(Reduction::Mean, x, reaching(2.0 / width as f32))?;
        let width = self.number(width as f32, Bits::Sixteen)?;
        self.step(Binary::Mul.plain(), &[means, width], reaching(2.0))
    }

    fn reciprocals(&mut self, sums: Value, width: i64) -> Result<Value> {
        let floors = width as f64 * f64::from(SOFTMAX_FLOOR);
        let (one, mut reach) = (self.number(1.0, Bits::Sixteen)?, 2.0);
        let mut lost = self.step(Binary::Sub.plain(), &[one, sums], reaching(1.0))?;
        let mut product = self.step(Binary::Add.plain(), &[lost, one], reaching(reach))?;
        let mut error = (floors / (1.0 + floors)).powi(2);
        while error > TOLERANCE {
            (error, reach) = (error * error, reach * 2.0);
            lost = self.step(Binary::Mul.plain(), &[lost, lost], reaching(1.0))?;
            let factor = self.step(Binary::Add.plain(), &[lost, one], reaching(2.0))?;
            product = self.step(Binary::Mul.plain(), &[product, factor], reaching(reach))?;
        }
        Ok(product)
    }

    fn of_rows(&mut self, kind: Reduction, x: Value, quant: QuantParams) -> Result<Value> {
        let axis = self.ints(&[self.new.fact(x).dims().len() as i64 - 1]);
        self.step(Reduce { kind, keep_dims: true }, &[x, axis], quant)
    }
}
