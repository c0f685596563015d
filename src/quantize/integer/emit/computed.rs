//! The nodes that have a width of their own.

use super::emitter::{Emitter, quantized};
use super::limits::is_identity_on;
use crate::backends::integer::Way;
use crate::ir::operators::*;
use crate::ir::{Bits, Constants, DType, Fact, Node, Op, QuantParams, Scaling, Tensor, Value};
use crate::quantize::analysis::values::{activations, is_real};
use crate::quantize::calibration::ranges::is_quiet_tanh;
use crate::support::diagnostic::Result;

/// Within this many knots of 0, the lines of a 16-bit kernel miss a root or a logarithm.
const STEEP_KNOTS: i32 = 8;

impl Emitter<'_, '_> {
    pub(super) fn compute(&mut self, node: &Node) -> Result<()> {
        let (bits, way) = self.shared.assignment.way(self.old, node);
        match (way, node.op.get()) {
            (_, Some(&Quantize(quant))) => self.pass_through(node, quant),
            (Way::QuantizedValues, _) => self.compare_quantized(node, bits),
            _ if self.is_identity(node, bits)? => {
                let quant = self.own_quant(node.outputs[0], bits)?;
                self.pass_through(node, quant)
            }
            (Way::Table, _) => self.look_up(node, bits),
            _ if node.op.integers().scaling == Scaling::Layer => self.layer(node, bits),
            _ if bits == Bits::Sixteen && self.is_too_steep(node)? => self.look_up(node, bits),
            _ if bits == Bits::Sixteen && node.op == Normalize::Softmax => self.wide_softmax(node),
            _ => self.kernel(node, bits),
        }
    }

    /// The quantization parameters that suit a value's own range.
    pub(super) fn own_quant(&mut self, value: Value, bits: Bits) -> Result<QuantParams> {
        match self.old.fact(value).tensor() {
            Some(tensor) => self.shared.constant_quant(tensor, bits),
            None => Ok(self
                .shared
                .quant(self.shared.assignment.analysis.values.id(self.old, value), bits)),
        }
    }

    fn own_quants(&mut self, values: &[Value], bits: Bits) -> Result<Vec<Option<QuantParams>>> {
        values
            .iter()
            .map(|&x| is_real(self.old, x).then(|| self.own_quant(x, bits)).transpose())
            .collect()
    }

    pub(super) fn kernel(&mut self, node: &Node, bits: Bits) -> Result<()> {
        let (operands, mut results) =
            (self.own_quants(&node.inputs, bits)?, self.own_quants(&node.outputs, bits)?);
        let inputs = node.inputs.iter().zip(&operands).map(|(&x, &quant)| self.on(x, quant));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
        inputs[0] = self.within_limits(node, inputs[0])?;
        if let Scaling::Fixed(quants) = node.op.integers().scaling {
            results[0] = quants
                .into_iter()
                .find(|quant| quant.bits() == bits)
                .map(|quant| self.shared.in_bytes(quant))
                .or(results[0]);
        }
        let op: Op = match (node.op.get(), bits, operands[0], results[0]) {
            (
                Some(&function @ (Unary::Rsqrt | Unary::Exp | Unary::Log)),
                Bits::Sixteen,
                Some(from),
                Some(to),
            ) => Interpolated { function, quants: [from, to] }.into(),
            _ => node.op.clone(),
        };
        self.copy(node, op, inputs, &results);
        Ok(())
    }

    /// Whether the operand is so small that it is nearer to the result than the kernel would come.
    fn is_identity(&mut self, node: &Node, bits: Bits) -> Result<bool> {
        let (assignment, analysis) = (self.shared.assignment, self.shared.assignment.analysis);
        let class = || &analysis.relations.classes[analysis.class(self.old, node.outputs[0])];
        Ok(match node.op.get() {
            Some(Unary::Tanh) => is_quiet_tanh(assignment.found, class(), bits),
            Some(_) => is_identity_on(&node.op, self.own_quant(node.inputs[0], bits)?),
            None => false,
        })
    }

    /// Whether a table is worth its size, because the samples go where the kernel is wrong.
    fn is_too_steep(&mut self, node: &Node) -> Result<bool> {
        let assignment = self.shared.assignment;
        if !matches!(node.op.get(), Some(Unary::Rsqrt | Unary::Log))
            || !(assignment.analysis.options.target.integers().has_tables)(Bits::Sixteen)
        {
            return Ok(false);
        }
        let bound = self.own_quant(node.inputs[0], Bits::Sixteen)?.real(STEEP_KNOTS * KNOT_SPACING);
        let members = &assignment.analysis.relations.classes
            [assignment.analysis.class(self.old, node.inputs[0])]
        .members;
        Ok(members
            .iter()
            .filter_map(|id| assignment.found.histograms.get(id))
            .any(|histogram| histogram.share_below(bound) > 0.01))
    }

    /// ```text
    /// GATHER(table, CAST(x) - the least quantized value)
    /// ```
    fn look_up(&mut self, node: &Node, bits: Bits) -> Result<()> {
        let (from, to) =
            (self.own_quant(node.inputs[0], bits)?, self.own_quant(node.outputs[0], bits)?);
        let [first, last] = from.limits();
        let reals = Vec::from_iter((first..=last).map(|integer| from.real(integer)));
        let shape = [reals.len() as i64];
        let results =
            Constants::apply(node.op.clone(), &[&Tensor::from_f32s(DType::F32, &shape, reals)?])?
                .f32s()?;
        let results = results.iter().map(|&y| if y.is_nan() { 0.0 } else { y }).collect();
        let table =
            self.new.add_value(quantized(&Tensor::from_f32s(DType::F32, &shape, results)?, to)?);
        let integers = self.quantized_values(node.inputs[0], from)?;
        let offset = self.new.add_value(Fact::constant(Tensor::from_i32s(&[], &[(-first).into()])));
        let places =
            self.add(Binary::Add.plain(), vec![integers, offset], self.new.fact(integers).clone());
        self.copy(node, Gather::ROWS.into(), vec![table, places], &[Some(to)]);
        Ok(())
    }

    fn compare_quantized(&mut self, node: &Node, bits: Bits) -> Result<()> {
        let mut quants = Vec::new();
        for x in activations(self.old, &node.inputs) {
            quants.push(self.own_quant(x, bits)?);
        }
        let common = |a: QuantParams, b: QuantParams| {
            if a == b { a } else { QuantParams::covering(a.range().hull(b.range()), bits) }
        };
        let quant =
            quants.into_iter().reduce(common).unwrap_or(QuantParams::new(bits.dtype(), 1.0, 0));
        let inputs = node.inputs.iter().map(|&x| {
            if is_real(self.old, x) { self.quantized_values(x, quant) } else { self.on(x, None) }
        });
        let inputs = inputs.collect::<Result<_>>()?;
        self.copy(node, node.op.clone(), inputs, &[None]);
        Ok(())
    }

    /// As int32. Those of a constant do not saturate.
    fn quantized_values(&mut self, value: Value, quant: QuantParams) -> Result<Value> {
        let fact = self.old.fact(value);
        let Some(tensor) = fact.tensor() else {
            let x = self.on(value, Some(quant))?;
            return Ok(self.add(
                QuantizedValues(quant),
                vec![x],
                Fact::new(DType::I32, fact.dims()),
            ));
        };
        let integers = Constants::apply(
            QuantizedValues(QuantParams { dtype: DType::I32, ..quant }),
            &[tensor],
        )?;
        Ok(self.new.add_value(Fact::constant(integers)))
    }
}
