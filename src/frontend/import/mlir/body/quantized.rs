//! A value of a `!quant.uniform` type is float32 that has been rounded to the type's quantized values. The op
//! that does so is one that quantization-aware training uses, so an integer model keeps those values.

use super::values::Value;
use super::{Translated, Walk};
use crate::frontend::import::graph::new_node;
use crate::frontend::import::mlir::derived::fact;
use crate::frontend::import::mlir::fault::{At, fault};
use crate::frontend::import::mlir::syntax::{Type, Uniform};
use crate::ir::source::{Attr, Attrs, Edge, Node};
use crate::ir::{DType, Fact, Tensor};

/// With more bits, as a bias has, float32 is the coarser of the two.
const MAX_BITS: u32 = 16;

impl<'a> Walk<'_, '_, 'a> {
    /// `value`, rounded if its type `ty` is a quantized one.
    pub(super) fn rounded(
        &mut self,
        value: Value,
        ty: &Type,
        span: &'a str,
        name: &str,
    ) -> Translated<'a, Value> {
        let (Value::Data(x), Some(Uniform { limits: [first, last], axis, channels })) =
            (value, ty.quantization())
        else {
            return Ok(value);
        };
        let count = (last - first + 1).max(1) as u64;
        let (bits, is_narrow) = (count.next_power_of_two().ilog2(), !count.is_power_of_two());
        if bits > MAX_BITS {
            return Ok(value);
        }
        let is_sound = |&(scale, zero): &(f64, i64)| {
            (scale as f32).is_normal() && scale > 0.0 && (first..=last).contains(&&zero)
        };
        if !channels.iter().all(is_sound)
            || channels.is_empty()
            || axis.is_none() && channels.len() > 1
        {
            return Err(fault!(
                span,
                InvalidModel,
                "this quantized type needs positive scales, and zero points among its values"
            ));
        }
        if bits < 2 || count + u64::from(is_narrow) != 1 << bits {
            return Err(fault!(
                span,
                UnsupportedUse,
                "a quantized type needs 4 or more values, and a power of two or one less"
            ));
        }
        let mut attrs = Attrs::from_iter([
            ("num_bits", Attr::Int(bits.into())),
            ("narrow_range", Attr::Bool(is_narrow)),
        ]);
        let is_symmetric = channels.iter().all(|&(_, zero)| last - zero == (1 << (bits - 1)) - 1);
        let op = match *axis {
            None => "FakeQuantWithMinMaxVars",
            Some(axis) if Some(axis + 1) == fact(ty).rank() => "FakeQuantWithMinMaxVarsPerChannel",
            Some(axis) if is_symmetric => {
                attrs.set("axis", Attr::Int(axis as i64));
                attrs.set("range_given", Attr::Bool(true));
                "QuantizeAndDequantizeV2"
            }
            Some(_) => {
                return Err(fault!(
                    span,
                    UnsupportedUse,
                    "only the last axis can have a zero point for each index"
                ));
            }
        };
        let (mut inputs, shape) = (vec![x], Vec::from_iter(axis.map(|_| channels.len() as i64)));
        for integer in [first, last] {
            let ends = Tensor::from_floats(
                DType::F32,
                &shape,
                channels.iter().map(|(scale, zero)| (integer - zero) as f64 * scale),
            )
            .at(span)?;
            let (result, value) = (
                Fact::constant(ends.clone()).without_value(),
                Attrs::from_iter([("value", Attr::Tensor(ends))]),
            );
            inputs.push(self.add(name, "Const", Vec::new(), value, result));
        }
        Ok(Value::Data(self.add(name, op, inputs, attrs, fact(ty))))
    }

    fn add(&mut self, name: &str, op: &str, inputs: Vec<Edge>, attrs: Attrs, result: Fact) -> Edge {
        let node = Node { results: vec![result], ..new_node(name.into(), op, inputs, attrs) };
        Edge::Result { node: self.push(node, Vec::new()), output: 0 }
    }
}
