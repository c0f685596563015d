//! Compares an annotated function's body with the fused form that its annotation asks for.
//!
//! Both are built as graphs of their own and run on the arguments of the fusion's
//! [`Probe`](crate::fuse::Probe). The first attempt shrinks large sizes, so its cost does not depend on
//! the model's. Only if that does not settle the matter are the true sizes tried, within a budget.

mod compare;
mod stub;

use super::Lowering;
use super::shrink::Shrinking;
use crate::fuse::decision::Finding;
use crate::fuse::{self, Argument, Draw, Plan, Probe};
use crate::ir::interpret::{Budget, Interpreter};
use crate::ir::operators::Refused;
use crate::ir::source::Function;
use crate::ir::{Builder, Fact, Graph, Tensor, Value};
use crate::passes::prune::prune;
use crate::support::diagnostic::{Code, Result, error};
use crate::support::seeded::Seeded;

/// For one attempt. It is about 10 ms, and 4 MB for a tensor.
const ATTEMPT: Budget = Budget { steps: 6 << 20, elements: 1 << 20 };

/// For all attempts at true sizes together.
const TRUE_SIZE_STEPS: i64 = 8 << 20;

/// The most source nodes that a body may have, its calls included.
const MAX_BODY_NODES: usize = 1 << 13;

/// The most elements that are read of each of the model's own weights.
const MAX_CORNER: i64 = 1 << 12;

#[derive(Clone, Copy, PartialEq)]
enum Trial {
    Moderate,
    Extreme,
    OwnWeights,
}

impl<'a> Lowering<'a> {
    /// The error says why a body that may compute anything could not be evaluated.
    pub(super) fn check(
        &mut self,
        function: &'a Function,
        args: &[Fact],
        plan: &Plan,
    ) -> Result<Finding, String> {
        let probe = match &plan.probe {
            _ if self.options.trust_annotations => {
                return Ok(Finding::unchecked("--trust-annotations was given"));
            }
            Ok(probe) => probe,
            Err(reason) => return Ok(Finding::unchecked(*reason)),
        };
        let scalar =
            |fact: &Fact| fact.tensor().filter(|tensor| tensor.len() == 1).map(Tensor::fingerprint);
        let key = (
            function.name.clone(),
            args.iter().map(|arg| (arg.to_string(), scalar(arg))).collect(),
        );
        if let Some(finding) = self.checks.findings.get(&key) {
            return finding.clone();
        }
        let finding = self.settle(function, args, probe).or_else(|error| {
            let reason = format!("its body cannot be evaluated: {}", error.message());
            // A body that is missing or contradicts itself has no result to differ from.
            let has_meaning = function.body.is_some() && error.code() != Code::InvalidModel;
            if has_meaning { Err(reason) } else { Ok(Finding::unchecked(reason)) }
        });
        self.checks.findings.entry(key).or_insert(finding).clone()
    }

    fn settle(&mut self, function: &'a Function, args: &[Fact], probe: &Probe) -> Result<Finding> {
        let shrinking = Shrinking::new(&probe.sizes);
        let small = self.attempt(function, args, probe, &shrinking, &mut { ATTEMPT });
        let faithful = shrinking.was_faithful();
        if shrinking.changes_nothing()
            || faithful
                && !shrinking.has_cut_data()
                && matches!(small, Ok(Finding::Agrees | Finding::Unchecked(_)))
        {
            return small;
        }
        let allowed = ATTEMPT.steps.min(TRUE_SIZE_STEPS - self.checks.spent_at_true_sizes);
        let mut budget = Budget { steps: allowed, ..ATTEMPT };
        let whole = self.attempt(
            function,
            args,
            probe,
            &Shrinking::of_dynamic_sizes(&probe.sizes),
            &mut budget,
        );
        self.checks.spent_at_true_sizes += allowed - budget.steps;
        whole.or_else(|error| small.ok().filter(|_| faithful).ok_or(error))
    }

    fn attempt(
        &self,
        function: &'a Function,
        given: &[Fact],
        probe: &Probe,
        shrinking: &Shrinking,
        budget: &mut Budget,
    ) -> Result<Finding> {
        let most = budget.elements.min(budget.steps / 8);
        let draw = |trial: Trial| {
            let mut draw =
                Draw { numbers: Seeded::new(trial as u64), extreme: trial == Trial::Extreme, most };
            (probe.arguments)(&shrinking.sizes, &mut draw)
        };
        let first = draw(Trial::Moderate)?;
        let facts = Vec::from_iter(first.iter().map(|argument| match argument {
            Argument::Constant(tensor) => Fact::constant(tensor.clone()),
            Argument::Drawn(tensor) | Argument::Weights(tensor) => {
                Fact::constant(tensor.clone()).without_value()
            }
        }));
        let mut body = self.body_alone(function, &facts, Some(shrinking))?;
        body.outputs.truncate(probe.compared);
        prune(&mut body);
        if stub::ignores_inputs(&body) {
            return Ok(Finding::unchecked(stub::REASON));
        }
        if let Some(reason) = Refused::reasons([&body]).into_iter().next() {
            return Err(reason);
        }
        let plan = fuse::plan_for_probe(function, &facts, self.options)
            .map_err(|declined| error!(FusionDeclined, "{}", declined.reason))?;
        let (mut b, args) = arguments(&facts)?;
        let results = (plan.build)(&mut b, &args)?;
        let fused = b.finish(results);

        let mut trials = vec![inputs(&first, None), inputs(&draw(Trial::Extreme)?, None)];
        if given.iter().zip(&first).any(|pair| corner(pair).is_some()) {
            trials.push(inputs(&draw(Trial::OwnWeights)?, Some(given)));
        }
        let mut interpreter = Interpreter::reproducible(*budget);
        let both = |inputs: Vec<Tensor>| {
            Ok([interpreter.run(&body, inputs.clone())?, interpreter.run(&fused, inputs)?])
        };
        let outcomes = trials.into_iter().map(both).collect::<Result<Vec<_>>>();
        *budget = interpreter.budget;
        compare::judge(&outcomes?, &plan.operator)
    }

    /// Whether the function's results depend on none of its arguments.
    pub(super) fn is_stub(&mut self, function: &'a Function, args: &[Fact]) -> bool {
        if let Some(&known) = self.checks.stubs.get(&function.name) {
            return known;
        }
        let facts = Vec::from_iter(args.iter().map(Fact::without_value));
        let only_data = facts.iter().all(|fact| fact.dtype.is_data());
        let is_stub = only_data
            && self
                .body_alone(function, &facts, None)
                .is_ok_and(|body| stub::ignores_inputs(&body));
        *self.checks.stubs.entry(function.name.clone()).or_insert(is_stub)
    }

    /// The graph of what the source computes, in which no call is fused.
    fn body_alone(
        &self,
        function: &'a Function,
        facts: &[Fact],
        shrinking: Option<&Shrinking>,
    ) -> Result<Graph> {
        let mut lowering = Lowering {
            max_nodes: MAX_BODY_NODES,
            fuses: false,
            shrinking,
            ..Lowering::new(self.module, self.options, Default::default())
        };
        let (mut b, args) = arguments(facts)?;
        let results = lowering.run(&mut b, function, args)?;
        Ok(b.finish(results))
    }
}

/// A builder in which each of the `facts` is a constant, or else an input.
fn arguments(facts: &[Fact]) -> Result<(Builder, Vec<Value>)> {
    let mut b = Builder::default();
    let value = |fact: &Fact| match fact.tensor() {
        Some(tensor) => Ok(b.constant(tensor.clone())),
        None => b.input(fact.clone()),
    };
    let values = facts.iter().map(value).collect::<Result<_>>()?;
    Ok((b, values))
}

/// The arguments that are not constants, with the `given` weights where there are such.
fn inputs(arguments: &[Argument], given: Option<&[Fact]>) -> Vec<Tensor> {
    let input = |(at, argument): (usize, &Argument)| match argument {
        Argument::Constant(_) => None,
        Argument::Drawn(drawn) | Argument::Weights(drawn) => {
            let own = given.and_then(|given| corner((&given[at], argument))?.peek().ok());
            // Where the one-hot product spreads a NaN, a lookup does not.
            let is_finite =
                |own: &Tensor| own.f32s().is_ok_and(|all| all.iter().all(|x| x.is_finite()));
            Some(own.filter(is_finite).unwrap_or_else(|| drawn.clone()))
        }
    };
    arguments.iter().enumerate().filter_map(input).collect()
}

/// As much of a constant as stands for it in the probe, not yet read.
fn corner((given, argument): (&Fact, &Argument)) -> Option<Tensor> {
    let (Some(whole), Argument::Weights(drawn)) = (given.tensor(), argument) else { return None };
    (drawn.len() <= MAX_CORNER).then(|| whole.corner(drawn.shape()))?
}
