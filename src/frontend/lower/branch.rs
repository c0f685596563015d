//! `If` and `Case`. A `Case` becomes a balanced tree of `IF`s.

use super::equal_signatures::are_the_same;
use super::form::{self, Form};
use super::source_op::{Args, Control};
use super::values::Conditions;
use super::{Lowering, refusal};
use crate::ir::build::{Arithmetic, Reshapes};
use crate::ir::operators::{Binary, If};
use crate::ir::source::{Function, Name};
use crate::ir::{Builder, DType, Value};
use crate::support::diagnostic::{Result, ensure};

/// What picks the branch: a bool for `If`, and an int32 for `Case`.
pub fn index(b: &mut Builder, control: Control, selector: Value) -> Result<Value> {
    match control {
        _ if b.fact(selector).is_refused() => Ok(selector),
        Control::If => b.truth(selector),
        _ => {
            ensure!(b.dtype(selector) == DType::I32, InvalidModel, "the index must be an int32");
            b.reshape_to(selector, &[])
        }
    }
}

impl<'a> Lowering<'a> {
    /// The branch that a constant picks, or that stands for all. As in TensorFlow, an index out of
    /// range picks the last.
    pub(super) fn known_choice(
        &self,
        b: &Builder,
        index: Value,
        branches: &[&'a Function],
    ) -> Option<&'a Function> {
        let (&first, others) = branches.split_first()?;
        let is_same = |other: &&Function| are_the_same(self.module, [&first.name, &other.name]);
        if others.iter().all(is_same) {
            return Some(first);
        }
        let number = *b.ints(index)?.first()?;
        let position = if b.dtype(index) == DType::Bool { 1 - number } else { number };
        usize::try_from(position).ok().and_then(|at| branches.get(at)).or(branches.last()).copied()
    }

    pub(super) fn branches(&self, control: Control, node: &Args) -> Result<Vec<&'a Function>> {
        let names: Vec<&Name> = match control {
            Control::If => vec![node.attrs.get("then_branch")?, node.attrs.get("else_branch")?],
            _ => node.attrs.get("branches")?,
        };
        ensure!(!names.is_empty(), InvalidModel, "there is no branch");
        names.into_iter().map(|name| self.function(name)).collect()
    }

    pub(super) fn branch(
        &mut self,
        b: &mut Builder,
        index: Value,
        branches: &[&'a Function],
        args: &[Value],
    ) -> Result<Vec<Value>> {
        let mut args = args.to_vec();
        args.push(index);
        self.choose(b, branches, 0, args)
    }

    /// Picks among `branches`, the first of which has number `first`, by the last of `args`.
    fn choose(
        &mut self,
        b: &mut Builder,
        branches: &[&'a Function],
        first: usize,
        mut args: Vec<Value>,
    ) -> Result<Vec<Value>> {
        if let [only] = branches {
            args.pop();
            return self.run_nested(b, only, args);
        }
        let middle = branches.len() / 2;
        let cond = is_among(b, args[args.len() - 1], (first + middle) as i64)?;
        let inputs = args.iter().map(|&arg| Form::of(b, arg)).collect::<Result<Vec<_>>>()?;
        let mut lower = |branches, first| -> Result<(Builder, Vec<Value>)> {
            let (mut inner, args) = form::enter(b, &inputs)?;
            let results = self.choose(&mut inner, branches, first, args)?;
            Ok((inner, results))
        };
        let (mut then, mut then_results) = lower(&branches[..middle], first)?;
        let (mut otherwise, other_results) = lower(&branches[middle..], first + middle)?;
        ensure!(
            then_results.len() == other_results.len(),
            InvalidModel,
            "the branches differ in results"
        );

        let mut outputs = Vec::new();
        for (one, &other) in then_results.iter_mut().zip(&other_results) {
            let merged = Form::of(&then, *one).and_then(|form| {
                let mut form = form.without_value();
                form.forget_inner_symbols(b);
                form.widen(&Form::of(&otherwise, other)?, b)?;
                Ok(form)
            });
            // Branches often differ in results that only gradients use, so this is not final.
            outputs.push(match merged {
                Ok(form) => form,
                Err(reason) => {
                    let reason = reason.within(b.origin.op()).at(&b.origin);
                    *one = refusal::refuse(&mut then, Some(reason), &[], false)?;
                    Form::refused()
                }
            });
        }
        let then_results = form::take_all_apart(&mut then, &outputs, &then_results)?;
        let other_results = form::take_all_apart(&mut otherwise, &outputs, &other_results)?;
        let op = If {
            then: then.finish(then_results).into(),
            otherwise: otherwise.finish(other_results).into(),
        };
        let operands = [vec![cond], form::take_all_apart(b, &inputs, &args)?].concat();
        let results = b.push_many_as(op, &operands, form::facts(&outputs))?;
        Ok(form::assemble_all(b, &outputs, results))
    }
}

/// Whether `index` picks one of the branches before number `end`.
fn is_among(b: &mut Builder, index: Value, end: i64) -> Result<Value> {
    if b.dtype(index) != DType::I32 {
        return Ok(index);
    }
    let (zero, end) = (b.int(0), b.int(end));
    let below = b.binary(Binary::Less, index, end)?;
    let valid = b.binary(Binary::GreaterEqual, index, zero)?;
    b.binary(Binary::And, valid, below)
}
