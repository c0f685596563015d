//! Walks the graphs, and converts each operand to the type and scale that its reader wants.

use std::collections::HashMap;

use indexmap::IndexSet;

use super::limits::{MAX_REFINEMENT, without_far_bounds};
use crate::backends::Site;
use crate::backends::integer::Resizing;
use crate::ir::interpret::address;
use crate::ir::operators::*;
use crate::ir::prequantized::Sides;
use crate::ir::tensor::Scales;
use crate::ir::{
    Bits, DType, EntryPoint, Fact, Graph, Node, Op, Program, QuantParams, Range, Tensor, Value,
};
use crate::options::IoType;
use crate::quantize::analysis::Side;
use crate::quantize::analysis::relations::Handling;
use crate::quantize::analysis::values::{Id, is_real, reals};
use crate::quantize::integer::assignment::{Assignment, io_bits};
use crate::quantize::integer::roundings::Roundings;
use crate::support::diagnostic::{Diagnostic, Origin, Result, error};

/// Integers that stand for themselves.
const WHOLE_NUMBERS: QuantParams = QuantParams::new(DType::I32, 1.0, 0);
const BYTES: QuantParams = QuantParams::new(DType::U8, 1.0, 0);

/// Fails with each tensor that has no range.
pub fn emit(
    assignment: &Assignment,
    roundings: &mut Roundings,
) -> Result<Program, Vec<Diagnostic>> {
    let mut shared = Shared { assignment, roundings, missing: IndexSet::new() };
    let program = shared.program().map_err(|error| vec![error])?;
    let help = match assignment.found.calls {
        0 => {
            "pass samples with --calibration, train with a FakeQuant after it, or name it with --keep-float"
        }
        _ => "add a sample that reaches it, or name it with --keep-float",
    };
    let missing = shared.missing.iter().map(|&origin| {
        error!(InvalidOption, "{}: the result has no range", origin.op()).at(origin).with_help(help)
    });
    if shared.missing.is_empty() { Ok(program) } else { Err(missing.collect()) }
}

/// What all graphs are written with.
pub struct Shared<'a> {
    pub assignment: &'a Assignment<'a>,
    pub roundings: &'a mut Roundings,
    missing: IndexSet<&'a Origin>,
}

pub struct Emitter<'a, 's> {
    pub shared: &'s mut Shared<'a>,
    pub old: &'s Graph,
    pub new: Graph,
    /// For each old value, the new ones that hold it. The first is the one that its node gave.
    pub copies: Vec<Vec<Value>>,
    /// The last rounded form of each old value that is a layer's weights.
    pub weights: HashMap<Value, Value>,
    origin: Origin,
}

impl Shared<'_> {
    fn program(&mut self) -> Result<Program> {
        let (analysis, mut program) = (self.assignment.analysis, Program::default());
        for entry in &analysis.program.entries {
            let old = &entry.graph;
            let mut quants = |side, all: &[Value]| {
                let of = |(slot, &x)| self.io_quant(old, x, analysis.io_type(entry, side, slot));
                all.iter().enumerate().map(of).collect::<Result<Vec<_>>>()
            };
            let (inputs, outputs) =
                (quants(Side::Input, &old.inputs)?, quants(Side::Output, &old.outputs)?);
            let graph = self.graph(old, &inputs, &outputs)?;
            let EntryPoint { key, aliases, inputs, outputs, .. } = entry;
            program.entries.push(EntryPoint {
                key: key.clone(),
                aliases: aliases.clone(),
                inputs: inputs.clone(),
                outputs: outputs.clone(),
                graph,
            });
        }
        program.initializer = analysis
            .program
            .initializer
            .as_ref()
            .map(|old| self.graph(old, &[], &[]))
            .transpose()?;
        Ok(program)
    }

    fn io_quant(
        &mut self,
        graph: &Graph,
        value: Value,
        (kind, stored): (IoType, Option<QuantParams>),
    ) -> Result<Option<QuantParams>> {
        let Some(bits) = io_bits(kind).filter(|_| is_real(graph, value)) else { return Ok(None) };
        let own = match (stored, graph.fact(value).tensor()) {
            (Some(stored), _) => stored,
            (None, Some(tensor)) => self.constant_quant(tensor, bits)?,
            (None, None) => self.quant(self.assignment.analysis.values.id(graph, value), bits),
        };
        Ok(Some(own.in_bytes_of(if kind == IoType::Uint8 { DType::U8 } else { DType::I8 })))
    }

    /// Gives 8-bit parameters the type of the model's 8-bit tensors.
    pub fn in_bytes(&self, quant: QuantParams) -> QuantParams {
        quant.in_bytes_of(self.assignment.analysis.bytes)
    }

    /// A constant keeps the parameters that the source gave it.
    pub fn constant_quant(&self, tensor: &Tensor, bits: Bits) -> Result<QuantParams> {
        let source = tensor
            .narrow_source()
            .filter(|_| self.assignment.analysis.options.prequantized.is_some());
        let stored = source.and_then(|source| {
            let (dtype, scales) = (source.tensor.dtype(), source.tensor.scales()?);
            let fits = scales.values.len() == 1 && dtype.size() == bits.dtype().size();
            fits.then(|| QuantParams::new(dtype, scales.values[0], scales.zero))
        });
        Ok(self.in_bytes(match stored {
            Some(stored) => stored,
            None => QuantParams::covering(
                Range::of(&tensor.splat_element().unwrap_or(tensor).f32s()?),
                bits,
            ),
        }))
    }

    pub fn quant(&mut self, id: Id, bits: Bits) -> QuantParams {
        self.assignment.quant(id, bits).map(|quant| self.in_bytes(quant)).unwrap_or_else(|| {
            let (analysis, class) =
                (self.assignment.analysis, self.assignment.analysis.relations.class_of[id]);
            self.missing.insert(analysis.values.origin(class));
            QuantParams::new(bits.dtype(), 1.0, 0)
        })
    }

    /// The quantization parameters with which a value is moved and carried.
    fn carried(&mut self, graph: &Graph, value: Value) -> Option<QuantParams> {
        let id = is_real(graph, value).then(|| self.assignment.analysis.values.id(graph, value))?;
        self.assignment.moved(id).map(|bits| self.quant(id, bits))
    }

    fn graph(
        &mut self,
        old: &Graph,
        inputs: &[Option<QuantParams>],
        outputs: &[Option<QuantParams>],
    ) -> Result<Graph> {
        let copies = vec![Vec::new(); old.value_count()];
        let mut emitter = Emitter {
            shared: self,
            old,
            new: Graph::default(),
            copies,
            weights: HashMap::new(),
            origin: Origin::default(),
        };
        for (&input, &quant) in old.inputs.iter().zip(inputs) {
            let copy = emitter.define(input, quant);
            emitter.new.inputs.push(copy);
        }
        for node in &old.nodes {
            emitter.origin = node.origin.clone();
            emitter.node(node).map_err(|error| error.at(&node.origin))?;
        }
        for (&output, &quant) in old.outputs.iter().zip(outputs) {
            let copy = emitter.on(output, quant)?;
            emitter.new.outputs.push(copy);
        }
        Ok(emitter.new)
    }
}

/// The quantized values of a constant. Like the constant, they stay on disk until they are written.
pub fn quantized(tensor: &Tensor, quant: QuantParams) -> Result<Fact> {
    let compute = move |x: &[Tensor], shape: &[i64]| {
        Tensor::from_ints(
            quant.dtype,
            shape,
            x[0].f32s()?.iter().map(|&x| quant.quantize(x).into()),
        )
    };
    let integers = Tensor::elementwise(quant.dtype, tensor.shape(), vec![tensor.clone()], compute)?;
    let integers =
        integers.map_or_else(|| compute(std::slice::from_ref(tensor), tensor.shape()), Ok)?;
    Ok(Fact::quantized(
        integers,
        Scales { values: vec![quant.scale], axis: None, zero: quant.zero },
    ))
}

impl Emitter<'_, '_> {
    fn node(&mut self, node: &Node) -> Result<()> {
        let (old, assignment) = (self.old, self.shared.assignment);
        let source =
            assignment.analysis.options.prequantized.as_ref().filter(|_| node.op.is::<Custom>());
        match assignment.analysis.handling_of[&address(node)] {
            _ if let Some(sides) = source.and_then(|source| source.of_custom(&node.origin)) => {
                self.as_in_source(node, sides)
            }
            // Its result depends on the parameters, so it gets those whatever its operand is stored in.
            _ if let Some(&QuantizedValues(quant)) = node.op.get() => {
                let x = self.on(node.inputs[QuantizedValues::INPUT], Some(quant))?;
                self.copy(node, node.op.clone(), vec![x], &[None]);
                Ok(())
            }
            Handling::Island if let Some(&Quantize(quant)) = node.op.get() => {
                self.pass_through(node, quant)
            }
            Handling::Untouched if node.op.subgraphs().next().is_some() => self.carry(node),
            Handling::Untouched | Handling::Island => self.uniform(node, None),
            Handling::Computes => self.compute(node),
            Handling::Carries => self.carry(node),
            // A copy of the state would not wait for the layer.
            Handling::Moves(state) if node.op.is::<OnState<Select>>() => {
                self.uniform(node, self.stored(state))
            }
            Handling::Moves(_) | Handling::Joins => {
                let Some(result) = reals(old, &node.outputs).next() else {
                    return self.uniform(node, None);
                };
                let id = assignment.analysis.values.id(old, result);
                let bits = self.state_bits(result).unwrap_or_else(|| {
                    let wanted = assignment.moved(id)?;
                    Some(
                        assignment
                            .analysis
                            .options
                            .target
                            .integers()
                            .way(&Site::of(old, node), wanted)
                            .map_or(wanted, |(bits, _)| bits),
                    )
                });
                let resizing =
                    Resizing::of(&Site::of(old, node)).filter(|sizes| !sizes.suits_the_kernel());
                match (bits.map(|bits| self.shared.quant(id, bits)), resizing) {
                    (Some(quant), _) if node.op.is::<Cast>() => self.cast(node, quant),
                    // Bytes with quantization parameters have no CAST.
                    (None, _) if node.op.is::<Cast>() && self.stored(node.inputs[0]).is_some() => {
                        self.cast(node, QuantParams::new(DType::I8, 1.0, -128))
                    }
                    (Some(quant), Some(resizing)) => self.exact_resize(node, resizing, quant),
                    (quant, _) => self.uniform(node, quant),
                }
            }
        }
    }

    /// If `value` is a recurrent kernel's state, the bits in which the kernel keeps it.
    fn state_bits(&self, value: Value) -> Option<Option<Bits>> {
        self.shared
            .assignment
            .analysis
            .states
            .get(&self.shared.assignment.analysis.values.id(self.old, value))
            .copied()
    }

    /// Copies a node with the same quantization parameters for all its reals, or in float32.
    fn uniform(&mut self, node: &Node, quant: Option<QuantParams>) -> Result<()> {
        let inputs = node.inputs.iter().map(|&x| self.on(x, quant)).collect::<Result<_>>()?;
        self.copy(node, node.op.clone(), inputs, &vec![quant; node.outputs.len()]);
        Ok(())
    }

    /// The operand already has these quantization parameters, or else gets a QUANTIZE.
    pub fn pass_through(&mut self, node: &Node, quant: QuantParams) -> Result<()> {
        self.copies[node.outputs[0].index()] =
            vec![self.on(node.inputs[Quantize::INPUT], Some(self.shared.in_bytes(quant)))?];
        Ok(())
    }

    /// A custom kernel gets the tensors that it had in the source.
    fn as_in_source(&mut self, node: &Node, [operands, results]: &Sides) -> Result<()> {
        let operand =
            |(slot, &x): (usize, &Value)| self.on(x, operands.get(slot).copied().flatten());
        let inputs = node.inputs.iter().enumerate().map(operand).collect::<Result<_>>()?;
        self.copy(node, node.op.clone(), inputs, results);
        Ok(())
    }

    fn cast(&mut self, node: &Node, quant: QuantParams) -> Result<()> {
        let (x, fact) = (self.on(node.inputs[Cast::INPUT], None)?, self.old.fact(node.outputs[0]));
        let whole = match self.new.fact(x).quant {
            Some(_) => x,
            None => {
                let whole = Fact { quant: Some(WHOLE_NUMBERS), ..fact.without_value() };
                self.add(node.op.clone(), vec![x], whole)
            }
        };
        self.copies[node.outputs[0].index()] = vec![self.convert(whole, Some(quant))];
        Ok(())
    }

    fn carry(&mut self, node: &Node) -> Result<()> {
        let (old, values) = (self.old, &self.shared.assignment.analysis.values);
        let mut quants_of = |graph: &Graph, all: &[Value]| {
            Vec::from_iter(all.iter().map(|&x| self.shared.carried(graph, x)))
        };
        let results = quants_of(old, &node.outputs);
        let (op, operands) = if let Some(While { cond, body }) = node.op.get() {
            let (cond, body) = (
                self.shared.graph(cond, &results, &[None])?,
                self.shared.graph(body, &results, &results)?,
            );
            (While { cond: cond.into(), body: body.into() }.into(), results.clone())
        } else if let Some(If { then, otherwise }) = node.op.get() {
            let inputs = quants_of(then, &then.inputs);
            let (then, otherwise) = (
                self.shared.graph(then, &inputs, &results)?,
                self.shared.graph(otherwise, &inputs, &results)?,
            );
            (
                If { then: then.into(), otherwise: otherwise.into() }.into(),
                [&[None], &inputs[..]].concat(),
            )
        } else if node.op.is::<AssignVariable>() && is_real(old, node.inputs[AssignVariable::VALUE])
        {
            let variable = values.variable(old, node);
            (
                node.op.clone(),
                vec![
                    None,
                    self.shared
                        .assignment
                        .moved(variable)
                        .map(|bits| self.shared.quant(variable, bits)),
                ],
            )
        } else {
            (node.op.clone(), node.inputs.iter().map(|&x| self.stored(x)).collect())
        };
        let inputs = node
            .inputs
            .iter()
            .zip(operands)
            .map(|(&x, quant)| self.on(x, quant))
            .collect::<Result<_>>()?;
        self.copy(node, op, inputs, &results);
        Ok(())
    }

    /// The quantization parameters with which its node gave a value.
    pub fn stored(&self, value: Value) -> Option<QuantParams> {
        self.new.fact(*self.copies[value.index()].first()?).quant
    }

    /// An old value quantized by `quant`, or in float32. One that is not real is given as it is.
    pub fn on(&mut self, value: Value, quant: Option<QuantParams>) -> Result<Value> {
        if value == Value::ABSENT {
            return Ok(value);
        }
        let (fact, quant) = (self.old.fact(value), quant.filter(|_| is_real(self.old, value)));
        let copies = &self.copies[value.index()];
        let fits =
            |&&copy: &&Value| !is_real(self.old, value) || self.new.fact(copy).quant == quant;
        if let Some(&copy) = copies.iter().find(fits) {
            return Ok(copy);
        }
        let copy = match (fact.tensor(), quant) {
            (Some(tensor), Some(quant)) => self.new.add_value(quantized(tensor, quant)?),
            (Some(_), None) => self.new.add_value(fact.clone()),
            (None, _) => {
                let (first, is_float) = (copies[0], self.stored(value).is_none());
                let stopover = quant.filter(|_| is_float).and_then(|to| self.stopover(value, to));
                let from = stopover.map_or(first, |own| self.convert(first, Some(own)));
                self.convert(from, quant)
            }
        };
        self.copies[value.index()].push(copy);
        Ok(copy)
    }

    pub fn convert(&mut self, mut value: Value, quant: Option<QuantParams>) -> Value {
        // No kernel goes straight from uint8 to int16, or back.
        if let (Some(from), Some(to)) = (self.new.fact(value).quant, quant)
            && let Some(unsigned) = [from, to].into_iter().find(|quant| quant.dtype == DType::U8)
            && from.bits() != to.bits()
        {
            value = self.convert(value, Some(unsigned.in_bytes_of(DType::I8)));
        }
        if let Some(to) = quant {
            // Whole numbers in an int32 have bits to spare.
            let is_too_coarse = |from: &QuantParams| {
                from.dtype != DType::I32 && from.scale > MAX_REFINEMENT * to.scale
            };
            while let Some(from) = self.new.fact(value).quant.filter(is_too_coarse) {
                let zero = if from.dtype == DType::U8 { 128 } else { 0 };
                let finer = QuantParams::new(from.dtype, from.scale / MAX_REFINEMENT * 2.0, zero);
                value = self.convert(value, Some(finer));
            }
        }
        // Only the newest runtimes go from int8 to int16, but all go there from int32.
        let suits_old_releases =
            self.shared.assignment.analysis.options.target.integers().suits_old_releases;
        if let (Some(from), Some(to)) = (self.new.fact(value).quant, quant)
            && (from.dtype, to.dtype, suits_old_releases) == (DType::I8, DType::I16, true)
        {
            let fact = Fact {
                quant: Some(QuantParams { dtype: DType::I32, ..from }),
                ..self.new.fact(value).without_value()
            };
            value = self.add(AtVersion(Cast { to: DType::F32 }, (3, "2.8.0")), vec![value], fact);
        }
        let fact = Fact { dtype: DType::F32, quant, ..self.new.fact(value).without_value() };
        if let Some(zero) = self.zero_to_add(value, quant) {
            return self.add(Binary::Add.plain(), vec![value, zero], fact);
        }
        self.add(
            quant.map_or(Dequantize.into(), |quant| Op::from(Quantize(quant))),
            vec![value],
            fact,
        )
    }

    fn define(&mut self, old: Value, quant: Option<QuantParams>) -> Value {
        let analysis = self.shared.assignment.analysis;
        // TFLite Micro has no CAST for uint8, but a QUANTIZE.
        let is_bytes = self.old.fact(old).dtype == DType::U8
            && !self.old.outputs.contains(&old)
            && !analysis.options.target.integers().casts_bytes;
        let quant = quant.filter(|_| is_real(self.old, old)).or(is_bytes.then_some(BYTES));
        let copy = self.new.add_value(Fact { quant, ..self.old.fact(old).clone() });
        self.copies[old.index()] = vec![copy];
        copy
    }

    /// Adds `op` in the place of `node`, with these quantization parameters for its results.
    pub fn copy(
        &mut self,
        node: &Node,
        op: Op,
        inputs: Vec<Value>,
        quants: &[Option<QuantParams>],
    ) {
        let op = without_far_bounds(op, quants.first().copied().flatten());
        let outputs =
            node.outputs.iter().zip(quants).map(|(&y, &quant)| self.define(y, quant)).collect();
        self.new.nodes.push(Node { op, inputs, outputs, origin: self.origin.clone() });
    }

    /// Adds a node that the float program lacks.
    pub fn add(&mut self, op: impl Into<Op>, inputs: Vec<Value>, result: Fact) -> Value {
        let result = self.new.add_value(result);
        self.new.nodes.push(Node {
            op: op.into(),
            inputs,
            outputs: vec![result],
            origin: self.origin.clone(),
        });
        result
    }
}
