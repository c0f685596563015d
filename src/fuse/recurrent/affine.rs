//! Reduces the values of a step to affine forms: `bias + Σ source · weightsᵀ`.
//!
//! Cells spell a gate in many ways: one product that is then split, a product for each gate, a bias
//! added before or after, inputs joined first. All of them reduce to one form.

use std::collections::HashMap;

use super::scan::Scan;

use crate::ir::build::{Arithmetic, Fills, Joins, Reshapes, Slices};
use crate::ir::operators::{
    Activation, Binary, Concat, FullyConnected, Pairwise, Slice, Split, SplitV, StridedSlice, Unary,
};
use crate::ir::{Builder, Copier, DType, Dim, Node, Role, Value};
use crate::support::diagnostic::Result;

/// The sources are values of the step. Weights `[out, in]` and the bias `[out]` are constants of
/// the graph around the loop.
#[derive(Clone, Default)]
pub struct Affine {
    pub terms: Vec<(Value, Value)>,
    pub bias: Option<Value>,
}

impl Affine {
    /// Applies a change along the output axis, which is the first of the weights and of the bias.
    fn map(
        &self,
        b: &mut Builder,
        change: impl Fn(&mut Builder, Value) -> Result<Value>,
    ) -> Result<Self> {
        let terms = self.terms.iter().map(|&(source, weights)| Ok((source, change(b, weights)?)));
        let terms = terms.collect::<Result<_>>()?;
        Ok(Self { terms, bias: self.bias.map(|bias| change(b, bias)).transpose()? })
    }

    fn plus(mut self, b: &mut Builder, other: Self) -> Result<Self> {
        for (source, weights) in other.terms {
            match self.terms.iter_mut().find(|term| term.0 == source) {
                Some(term) => term.1 = b.add(term.1, weights)?,
                None => self.terms.push((source, weights)),
            }
        }
        self.bias = match (self.bias, other.bias) {
            (Some(one), Some(other)) => Some(b.add(one, other)?),
            (one, other) => one.or(other),
        };
        Ok(self)
    }
}

/// A cell's gate has two sources. Not following larger sums keeps this linear.
const MAX_TERMS: usize = 8;

/// The affine form of each float32 matrix of the step that has one.
pub fn analyse(b: &mut Builder, scan: &Scan) -> Result<HashMap<Value, Affine>> {
    let mut analysis = Analysis { scan, constants: Copier::new(&scan.step), forms: HashMap::new() };
    for node in &scan.step.nodes {
        let width =
            |&output: &Value| match (scan.step.fact(output).dtype, scan.step.fact(output).dims()) {
                (DType::F32, [_, Dim::Fixed(width)]) => Some(*width),
                _ => None,
            };
        if let Some(widths) = node.outputs.iter().map(width).collect::<Option<Vec<_>>>() {
            let forms = analysis.results(b, node, &widths)?;
            let forms = node.outputs.iter().copied().zip(forms);
            analysis.forms.extend(forms.filter(|(_, form)| form.terms.len() <= MAX_TERMS));
        }
    }
    Ok(analysis.forms)
}

struct Analysis<'a> {
    scan: &'a Scan<'a>,
    constants: Copier<'a>,
    forms: HashMap<Value, Affine>,
}

impl Analysis<'_> {
    /// The forms of a node's results, or none.
    fn results(&mut self, b: &mut Builder, node: &Node, widths: &[i64]) -> Result<Vec<Affine>> {
        let form = match (node.op.get(), &node.inputs[..]) {
            _ if node
                .op
                .get()
                .is_some_and(|op: &FullyConnected| op.activation == Activation::None) =>
            {
                self.product(b, node)?
            }
            (Some(Pairwise(op, Activation::None)), &[x, y]) => {
                self.binary(b, *op, [x, y], widths[0])?
            }
            _ if node.op.is::<Split>() || node.op.is::<SplitV>() => {
                let whole = node.inputs[node.op.slot(Role::Data).unwrap_or_default()];
                let columns: i64 = widths.iter().sum();
                let Some(form) = self.form(whole, columns) else { return Ok(Vec::new()) };
                let mut end = 0;
                let piece = |&width: &i64| {
                    end += width;
                    form.map(b, |b, all| b.slice_axis(all, 0, end - width, Some(end)))
                };
                return widths.iter().map(piece).collect();
            }
            _ if node.op == Slice || node.op.is::<StridedSlice>() => {
                self.columns(b, node, widths[0])?
            }
            _ => None,
        };
        Ok(form.into_iter().collect())
    }

    fn form(&self, value: Value, width: i64) -> Option<Affine> {
        self.forms.get(&value).filter(|_| self.scan.step.fact(value).dims()[1].is(width)).cloned()
    }

    fn constant(&mut self, b: &mut Builder, value: Value) -> Option<Value> {
        let is_constant = value != Value::ABSENT && self.scan.step.fact(value).tensor().is_some();
        is_constant.then(|| self.constants.value(b, value))
    }

    fn product(&mut self, b: &mut Builder, node: &Node) -> Result<Option<Affine>> {
        let (x, given) = (
            node.inputs[0],
            node.inputs.get(FullyConnected::BIAS).filter(|&&bias| bias != Value::ABSENT),
        );
        let bias = given.and_then(|&bias| self.constant(b, bias));
        let Some(weights) = self.constant(b, node.inputs[FullyConnected::WEIGHTS]) else {
            return Ok(None);
        };
        if given.is_some() != bias.is_some() || self.scan.step.fact(x).rank() != Some(2) {
            return Ok(None);
        }
        let joined = self.scan.producer(x).filter(|join| join.op == Concat { axis: 1 });
        let sources = joined.map_or(&node.inputs[..1], |join| &join.inputs);
        let widths = sources.iter().map(|&source| self.scan.step.fact(source).dims()[1].fixed());
        let Some(widths) = widths.collect::<Option<Vec<_>>>() else { return Ok(None) };
        let mut form = Affine { terms: Vec::new(), bias };
        for (&source, weights) in
            sources.iter().zip(b.split(weights, 1, &widths)?).take(MAX_TERMS + 1)
        {
            form = form.plus(b, Affine { terms: vec![(source, weights)], bias: None })?;
        }
        Ok(Some(form).filter(|_| sources.len() <= MAX_TERMS))
    }

    /// A constant that is the same for each row of the batch, as a vector `[width]`.
    fn vector(&mut self, b: &mut Builder, value: Value, width: i64) -> Result<Option<Value>> {
        let Some(constant) = self.constant(b, value) else { return Ok(None) };
        if !b.shape(constant).iter().rev().skip(1).all(|dim| dim.is(1)) {
            return Ok(None);
        }
        let (flat, shape) = (b.flatten(constant)?, b.int_vector(&[width]));
        b.broadcast_to(flat, shape).map(Some)
    }

    fn binary(
        &mut self,
        b: &mut Builder,
        op: Binary,
        [x, y]: [Value; 2],
        width: i64,
    ) -> Result<Option<Affine>> {
        let mut operand = |value| -> Result<Option<Affine>> {
            let bias = self.vector(b, value, width)?;
            Ok(self
                .form(value, width)
                .or(bias.map(|bias| Affine { terms: Vec::new(), bias: Some(bias) })))
        };
        let (Some(x), Some(y)) = (operand(x)?, operand(y)?) else { return Ok(None) };
        let factor = |form: &Affine| form.bias.filter(|_| form.terms.is_empty());
        Ok(Some(match (op, factor(&x), factor(&y)) {
            (Binary::Add, ..) => x.plus(b, y)?,
            (Binary::Sub, ..) => {
                let negated = y.map(b, |b, all| b.unary(Unary::Neg, all))?;
                x.plus(b, negated)?
            }
            (Binary::Mul, _, Some(factors)) if survives(b, &x, factors)? => scaled(b, &x, factors)?,
            (Binary::Mul, Some(factors), _) if survives(b, &y, factors)? => scaled(b, &y, factors)?,
            _ => return Ok(None),
        }))
    }

    /// A slice that keeps every row and a run of columns.
    fn columns(&mut self, b: &mut Builder, node: &Node, width: i64) -> Result<Option<Affine>> {
        let step = &self.scan.step;
        let ints = |at: usize| step.fact(*node.inputs.get(at)?).tensor()?.ints().ok();
        let (Some(form), Some(&[_, start])) =
            (self.forms.get(&node.inputs[0]), ints(Slice::BEGIN).as_deref())
        else {
            return Ok(None);
        };
        let start = match node.op.get() {
            Some(StridedSlice { .. }) if ints(StridedSlice::STRIDES) != Some(vec![1, 1]) => {
                return Ok(None);
            }
            Some(StridedSlice { begin_mask, .. }) if begin_mask & 2 != 0 => 0,
            _ => start,
        };
        if start < 0 || step.fact(node.inputs[0]).dims()[0] != step.fact(node.outputs[0]).dims()[0]
        {
            return Ok(None);
        }
        form.map(b, |b, all| b.slice_axis(all, 0, start, Some(start + width))).map(Some)
    }
}

fn scaled(b: &mut Builder, form: &Affine, factors: Value) -> Result<Affine> {
    form.map(b, |b, all| {
        if let (Some(weights), Some(factors)) = (b.tensor(all), b.tensor(factors))
            && let Some(product) = weights.scale(0, factors.f32s()?.to_vec())?
        {
            return Ok(b.constant(product));
        }
        let factors = if b.rank(all) == 2 { b.expand_dims(factors, 1)? } else { factors };
        b.mul(all, factors)
    })
}

/// Whether the weights stay in float32's range when each row is multiplied by its factor.
fn survives(b: &mut Builder, form: &Affine, factors: Value) -> Result<bool> {
    let Some(factors) = b.tensor(factors) else { return Ok(true) };
    let (factors, mut fits) = (factors.f32s()?.to_vec(), true);
    for weights in form.terms.iter().map(|term| term.1).chain(form.bias) {
        fits &= b.tensor(weights).map_or(Ok(true), |weights| weights.survives(0, &factors))?;
    }
    Ok(fits)
}
