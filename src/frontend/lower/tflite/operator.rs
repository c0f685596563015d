//! Adds one decoded operator to the graph. Its shapes are inferred again, since the inputs may be pinned.

use super::entries::{ABSENT, BATCHED, FIXED_BATCH, FLEX, OPERATOR};
use super::marks;
use super::workarounds::without_workaround;
use crate::frontend::lower::source_op::{Args, Rule, check_data};
use crate::frontend::lower::{Lowering, builtins, tensorflow};
use crate::ir::build::Reshapes;
use crate::ir::operators::{Custom, Foreign, KeptState, Quantize, Reshape};
use crate::ir::source::{Node, Writer};
use crate::ir::{Builder, DType, Dim, Fact, Known, Op, Role, Value, fixed_dims};
use crate::support::diagnostic::{Result, ensure, error};

impl Lowering<'_> {
    pub(in crate::frontend::lower) fn decoded(
        &mut self,
        b: &mut Builder,
        node: &Node,
        operands: &[Value],
    ) -> Result<Vec<Value>> {
        let op: &Op = node.attrs.get(OPERATOR)?;
        let mut inputs = operands.to_vec();
        for slot in node.attrs.get::<Vec<i64>>(ABSENT)? {
            inputs.insert(slot as usize, Value::ABSENT);
        }
        if self.module.prequantized.is_none() {
            return self.on_reals(b, node, op, inputs);
        }
        marks::mark_operands(b, node, op, &mut inputs)?;
        let results = match inputs[..] {
            [x] if op.is::<Quantize>() && b.dtype(x) == DType::F32 => inputs,
            _ => self.on_reals(b, node, op, inputs)?,
        };
        marks::mark_results(b, node, op, results)
    }

    fn on_reals(
        &mut self,
        b: &mut Builder,
        node: &Node,
        op: &Op,
        mut inputs: Vec<Value>,
    ) -> Result<Vec<Value>> {
        if let Some(custom) = op.get() {
            return self.custom(b, node, custom, &inputs);
        }
        let operands = Vec::from_iter(inputs.iter().copied().filter(|&x| x != Value::ABSENT));
        operands.iter().try_for_each(|&operand| check_data(b, operand, "an operand"))?;
        if node.attrs.raw(BATCHED).is_none() {
            return self.builtin(b, op, &inputs, &node.results);
        }
        let keeps_state = operands.iter().any(|&x| b.made_by::<KeptState>(x).is_some());
        resize_shape_operand(b, op, &mut inputs, &node.results);
        let has_batch = |b: &Builder, results: &Vec<Value>| {
            results.iter().zip(&node.results).all(|(&y, wanted)| b.fact(y).shape == wanted.shape)
        };
        let results = self.builtin(b, op, &inputs, &node.results).ok();
        let results = results.filter(|results| !keeps_state && has_batch(b, results));
        results.ok_or_else(|| error!(UnsupportedUse, "{FIXED_BATCH}"))
    }

    fn builtin(
        &mut self,
        b: &mut Builder,
        op: &Op,
        inputs: &[Value],
        declared: &[Fact],
    ) -> Result<Vec<Value>> {
        if let Some(results) = self.recurrent_layer(b, op, inputs, declared)? {
            return Ok(results);
        }
        if let Some(value) = without_workaround(b, op, inputs)? {
            return Ok(vec![value]);
        }
        let writer = self.module.container.as_ref().map_or(Writer::Other, |file| file.writer);
        // Our own operands have the forms that the passes assume, so the node can stand as it is.
        if writer == Writer::TfliteFuse
            && *op != Reshape
            && !op.is::<Foreign>()
            && let Ok(inferred) = op.infer(b.facts(inputs))
            && inferred.len() == declared.len()
            && inferred.iter().zip(declared).any(|(x, y)| narrowed(x, y, true).is_some())
        {
            let met =
                inferred.into_iter().zip(declared).map(|(x, y)| narrowed(&x, y, true).unwrap_or(x));
            return b.push_many_as(op.clone(), inputs, met.collect());
        }
        let results = builtins::lower(b, op, inputs)?;
        let (found, wanted) = (results.len(), declared.len());
        ensure!(found == wanted, InvalidModel, "gives {found} results, not {wanted}");
        let fit = |(result, declared): (Value, &Fact)| {
            let fact = b.fact(result);
            ensure!(fact.dtype == declared.dtype, InvalidModel, "gives {fact}, not {declared}");
            match narrowed(fact, declared, writer != Writer::Other) {
                Some(Fact { shape: Some(shape), .. }) => b.narrow_shape(result, shape),
                _ => Ok(result),
            }
        };
        results.into_iter().zip(declared).map(fit).collect()
    }

    /// A Flex operator becomes builtins if its op's rule takes it. Anything else passes through.
    fn custom(
        &mut self,
        b: &mut Builder,
        node: &Node,
        custom: &Custom,
        inputs: &[Value],
    ) -> Result<Vec<Value>> {
        let entry = custom.name.strip_prefix(FLEX).and_then(tensorflow::entry);
        let entry = entry
            .filter(|entry| matches!(entry.rule, Rule::One(_) | Rule::Many(_) | Rule::Stateful(_)));
        let mut reason = error!(
            UnsupportedUse,
            "a custom operator cannot take a variable, table or list that builtins use"
        );
        if let Some(entry) = entry.filter(|_| !inputs.contains(&Value::ABSENT)) {
            match self.apply(b, entry, &Args { op: entry.name, inputs, attrs: &node.attrs }) {
                Ok(results) => return Ok(results),
                Err(error) => reason = error,
            }
        }
        let is_tensor =
            |x: &Fact| matches!(x.known, Known::Nothing | Known::Constant(_) | Known::Dims(_));
        if !b.facts(inputs).iter().all(is_tensor) {
            return Err(reason);
        }
        let is_stock = custom.kernel_source.is_none();
        ensure!(
            is_stock || !self.options.portable,
            UnsupportedOp,
            "stock LiteRT lacks its kernel, and a portable model was asked for"
        );
        let custom = Custom { must_run: node.awaited, ..custom.clone() };
        let results = node.results.iter().map(|result| Fact { quant: None, ..result.clone() });
        b.push_many_as(custom, inputs, results.collect())
    }
}

/// What the `declared` fact adds to the `inferred` one, if anything. Its sizes count only if they are `trusted`.
fn narrowed(inferred: &Fact, declared: &Fact, trusted: bool) -> Option<Fact> {
    let sizes = declared.shape.as_ref().filter(|_| inferred.may_equal(declared))?;
    let size = |axis: usize| {
        let own = inferred.dims().get(axis).copied().unwrap_or(Dim::Unknown);
        if trusted && sizes[axis].fixed().is_some() { sizes[axis] } else { own }
    };
    let shape = Vec::from_iter((0..sizes.len()).map(size));
    let gains = inferred
        .shape
        .as_ref()
        .is_none_or(|own| own.iter().zip(&shape).any(|(a, b)| a.fixed() != b.fixed()));
    gains.then(|| Fact::new(inferred.dtype, shape))
}

/// Gives the new batch size to a constant operand that spells out the shape of the result.
fn resize_shape_operand(b: &mut Builder, op: &Op, inputs: &mut [Value], declared: &[Fact]) {
    let Some(sizes) = declared.first().and_then(|result| fixed_dims(result.dims())) else { return };
    let before = [&[1], &sizes[1..]].concat();
    let spells_shape = |&slot: &usize| {
        let given = b.facts(inputs).get(slot).and_then(Fact::ints);
        op.role(slot) == Role::Sizes && given.is_some_and(|given| *op == Reshape || given == before)
    };
    if let Some(slot) = (0..inputs.len()).find(spells_shape) {
        inputs[slot] = b.int_vector(&sizes);
    }
}
