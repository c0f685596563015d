//! Writes one node as several, whose quantization parameters follow from its own.

use super::emitter::{Emitter, quantized};
use crate::ir::operators::Reshape;
use crate::ir::{Bits, DType, Dim, Fact, Op, QuantParams, Tensor, Value, fixed_dims};
use crate::support::diagnostic::Result;

impl Emitter<'_, '_> {
    pub(super) fn step(
        &mut self,
        op: impl Into<Op>,
        inputs: &[Value],
        quant: QuantParams,
    ) -> Result<Value> {
        let op = op.into();
        let result = op.infer(self.new.facts(inputs))?[0].without_value();
        Ok(self.add(op, inputs.to_vec(), Fact { quant: Some(quant), ..result }))
    }

    /// A size of -1 is the first of `x`.
    pub(super) fn reshaped(&mut self, x: Value, sizes: &[i64]) -> Result<Value> {
        let fact = self.new.fact(x);
        if fixed_dims(fact.dims()).is_some_and(|own| own == sizes) {
            return Ok(x);
        }
        let dim = |&size: &i64| if size < 0 { fact.dims()[0] } else { Dim::Fixed(size) };
        let result = Fact { shape: Some(sizes.iter().map(dim).collect()), ..fact.without_value() };
        let sizes = self.ints(sizes);
        Ok(self.add(Reshape, vec![x, sizes], result))
    }

    /// An int32 vector.
    pub(super) fn ints(&mut self, elements: &[i64]) -> Value {
        self.new.add_value(Fact::constant(Tensor::from_i32s(&[elements.len() as i64], elements)))
    }

    /// A real scalar.
    pub(super) fn number(&mut self, number: f32, bits: Bits) -> Result<Value> {
        let tensor = Tensor::from_f32s(DType::F32, &[], vec![number])?;
        Ok(self.new.add_value(quantized(&tensor, self.shared.constant_quant(&tensor, bits)?)?))
    }

    /// Makes the result of the last step that of the old node.
    pub(super) fn stands_for(&mut self, new: Value, old: Value) {
        self.copies[old.index()] = vec![new];
    }
}
