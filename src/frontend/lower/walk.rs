//! Lowers a function node by node, inlining calls with a stack of its own.

use super::refusal::{any_refused, refuse};
use super::{Lowering, budget};

use super::float64::in_float32;
use super::source_op::{Args, Control, Rule, SourceOp, check_data};
use super::stablehlo::REGION;
use crate::fuse;
use crate::fuse::decision::{Decision, Decline, Declined, Finding};
use crate::ir::operators::Refused;
use crate::ir::source::{Body, Edge, Function, Name, Node};
use crate::ir::{Builder, DType, Fact, Graph, Value};
use crate::passes::prune::prune;
use crate::support::diagnostic::{Result, bail, ensure, error};
use crate::support::limits::MAX_CONTROL_DEPTH;
use crate::support::scope;

/// A function that is being inlined.
struct Frame<'a> {
    function: &'a Function,
    body: &'a Body,
    args: Vec<Value>,
    scope: Option<Name>,
    /// The results of the nodes lowered so far.
    results: Vec<Results>,
}

enum Results {
    Each(Vec<Value>),
    /// One value stands for all results of a refused node, however many it has.
    Refused(Value),
}

enum Step<'a> {
    Done(Vec<Value>),
    Inline(Frame<'a>),
    /// An operand comes from a refused node.
    Blocked,
}

impl<'a> Frame<'a> {
    fn new(function: &'a Function, args: Vec<Value>) -> Result<Self> {
        let (name, wanted, given) = (&function.name, function.params.len(), args.len());
        ensure!(wanted == given, InvalidModel, "`{name}` takes {wanted} arguments, not {given}");
        let Some(body) = &function.body else { bail!(UnsupportedUse, "`{name}` has no body") };
        Ok(Self {
            function,
            body,
            args,
            scope: None,
            results: Vec::with_capacity(body.nodes.len()),
        })
    }

    fn values(&self, b: &mut Builder, edges: &[Edge]) -> Result<Vec<Value>> {
        let value = |&edge: &Edge| match edge {
            Edge::Param(index) => Ok(self.args[index]),
            Edge::Result { node, output } => match &self.results[node] {
                Results::Each(values) if output < values.len() => Ok(values[output]),
                Results::Refused(value) => Ok(*value),
                Results::Each(_) => {
                    let node = &self.body.nodes[node];
                    let reason =
                        error!(UnsupportedUse, "{}: result {output} is not supported", node.op);
                    refuse(b, Some(reason.at(&node.origin(self.function))), &[], false)
                }
            },
        };
        edges.iter().map(value).collect()
    }
}

impl<'a> Lowering<'a> {
    /// Inlines `function` into `b`. Only a fault that ends the whole conversion is an `Err`.
    pub(super) fn run(
        &mut self,
        b: &mut Builder,
        function: &'a Function,
        args: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let caller = b.origin.clone();
        let mut frame =
            Frame { scope: scope::of_callee(&caller.path()), ..Frame::new(function, args)? };
        let mut callers: Vec<Frame> = Vec::new();
        loop {
            let Some(node) = frame.body.nodes.get(frame.results.len()) else {
                let returned = frame.values(b, &frame.body.returns)?;
                let Some(outer) = callers.pop() else {
                    b.origin = caller;
                    return Ok(returned);
                };
                frame = outer;
                frame.results.push(Results::Each(returned));
                continue;
            };
            let origin = node.origin(frame.function).in_scope(frame.scope.clone());
            b.origin = origin.clone();
            let inputs = frame.values(b, &node.inputs)?;
            let entry = super::entry(node).filter(|entry| !matches!(entry.rule, Rule::LeftOut));
            let step = match entry {
                Some(entry) => {
                    self.supported(b, entry, node, &inputs).map_err(|e| e.within(&node.op))
                }
                None => self.unsupported(b, node, &inputs),
            };
            self.visited += 1;
            if self.visited > self.max_nodes {
                return Err(budget::too_many_nodes(self.max_nodes));
            }
            let reason = match step {
                Ok(Step::Done(values)) => {
                    frame.results.push(Results::Each(values));
                    continue;
                }
                Ok(Step::Inline(callee)) => {
                    let callee = Frame { scope: scope::of_callee(&origin.path()), ..callee };
                    callers.push(std::mem::replace(&mut frame, callee));
                    continue;
                }
                Ok(Step::Blocked) => None,
                Err(reason) => Some(reason.at(&origin)),
            };
            let touches_state = inputs.iter().any(|&input| b.dtype(input) == DType::Resource);
            let effect = match entry {
                Some(SourceOp { rule: Rule::Control(_), .. }) | None => {
                    node.awaited || touches_state
                }
                Some(entry) => entry.effect,
            };
            if self.resources.initializing && effect {
                let unknown = error!(UnsupportedUse, "its initial value uses an unsupported op");
                let reason = reason.clone().unwrap_or(unknown.at(&origin));
                inputs
                    .iter()
                    .for_each(|&input| self.resources.record_failure(b.fact(input), &reason));
            }
            frame.results.push(Results::Refused(refuse(b, reason, &inputs, effect)?));
        }
    }

    /// Runs `function` as the body of a loop or a branch, in that subgraph's builder.
    pub(super) fn run_nested(
        &mut self,
        b: &mut Builder,
        function: &'a Function,
        args: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let initializing = std::mem::take(&mut self.resources.initializing);
        let results = self.deeper(|this| this.run(b, function, args));
        self.resources.initializing = initializing;
        results
    }

    pub(super) fn deeper<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let limit = MAX_CONTROL_DEPTH;
        ensure!(self.depth < limit, Limit, "loops and branches are nested more than {limit} deep");
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn supported(
        &mut self,
        b: &mut Builder,
        entry: &SourceOp,
        node: &Node,
        inputs: &[Value],
    ) -> Result<Step<'a>> {
        let shrunk = self.shrinking.map(|shrinking| shrinking.attrs(node)).transpose()?.flatten();
        let args = Args { op: &node.op, inputs, attrs: shrunk.as_ref().unwrap_or(&node.attrs) };
        if let Rule::Control(control) = entry.rule {
            return self.control(b, control, &args);
        }
        if any_refused(b, inputs) {
            return Ok(Step::Blocked);
        }
        Ok(Step::Done(match entry.rule {
            Rule::Decoded => self.decoded(b, node, inputs)?,
            _ => self.apply(b, entry, &args)?,
        }))
    }

    /// Runs the rule that `entry` has as a function.
    pub(super) fn apply(
        &mut self,
        b: &mut Builder,
        entry: &SourceOp,
        args: &Args,
    ) -> Result<Vec<Value>> {
        for &input in args.inputs.iter().filter(|_| !entry.takes_anything) {
            check_data(b, input, "an operand")?;
        }
        let lower = |b: &mut Builder, args: &Args| match entry.rule {
            Rule::One(lower) => Ok(vec![lower(b, args)?]),
            Rule::Many(lower) => lower(b, args),
            _ => unreachable!("the other rules need more than the builder"),
        };
        match entry.rule {
            Rule::WithRegion(lower) => {
                let region = self.region(b, self.function(args.attrs.get(REGION)?)?)?;
                lower(b, args, &region)
            }
            Rule::Stateful(lower) => lower(b, &mut self.resources, args),
            _ if self.options.float64_as_float32 && !entry.takes_anything => {
                in_float32(b, args, lower)
            }
            _ => lower(b, args),
        }
    }

    /// A region of StableHLO as a graph of its own. A complex sum stays one operator there, as a real one.
    fn region(&mut self, b: &Builder, function: &'a Function) -> Result<Graph> {
        let scalar = |param: &Fact| {
            Fact::new(if param.dtype.is_complex() { DType::F32 } else { param.dtype }, [])
        };
        let (mut inner, args) = b.subgraph(&Vec::from_iter(function.params.iter().map(scalar)))?;
        let results = self.run_nested(&mut inner, function, args)?;
        let mut graph = inner.finish(results);
        prune(&mut graph);
        Refused::reasons([&graph]).into_iter().next().map_or(Ok(graph), Err)
    }

    fn unsupported(&mut self, b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Step<'a>> {
        if self.options.allow_custom_ops && !self.resources.initializing {
            return Ok(match any_refused(b, inputs) {
                true => Step::Blocked,
                false => {
                    Step::Done(fuse::custom_node(b, node, inputs).map_err(|e| e.within(&node.op))?)
                }
            });
        }
        let help = match super::entry(node) {
            Some(entry) => entry.note,
            None => {
                "if the app has a kernel for it, write it as a custom op with --allow-custom-ops"
            }
        };
        Err(error!(UnsupportedOp, "{} is not supported", node.op).with_help(help))
    }

    fn control(&mut self, b: &mut Builder, control: Control, node: &Args) -> Result<Step<'a>> {
        match (control, node.inputs) {
            (Control::Call, args) | (Control::CallOnDevice, [args @ .., _]) => {
                self.call(b, self.function(node.attrs.get("f")?)?, args)
            }
            (Control::While, _) => self.while_loop(b, node).map(Step::Done),
            (Control::LayerHint, inputs) if any_refused(b, inputs) => Ok(Step::Blocked),
            (Control::LayerHint, _) => self.layer_hint(b, node).map(Step::Done),
            (Control::If | Control::Case, [selector, args @ ..]) => {
                let branches = self.branches(control, node)?;
                let index = super::branch::index(b, control, *selector)?;
                match self.known_choice(b, index, &branches) {
                    Some(function) => Ok(Step::Inline(Frame::new(function, args.to_vec())?)),
                    None => self.branch(b, index, &branches, args).map(Step::Done),
                }
            }
            (_, []) => bail!(InvalidModel, "takes an operand"),
        }
    }

    fn layer_hint(&mut self, b: &mut Builder, node: &Args) -> Result<Vec<Value>> {
        let (layer, form) = (super::layer_hint::hinted_layer(b, node)?, self.options.recurrence());
        let (outcome, outputs) = layer.emit_any(b, form)?;
        self.decisions.push(Decision::on_layer(&b.origin, node.op, outcome));
        let unproduced = error!(UnsupportedUse, "{}: only `Output` is produced", node.op);
        let unproduced = refuse(b, Some(unproduced.at(&b.origin)), &[], false)?;
        let mut results = vec![unproduced; layer.state().len()];
        results.push(outputs.sequence);
        Ok(results)
    }

    fn call(
        &mut self,
        b: &mut Builder,
        function: &'a Function,
        args: &[Value],
    ) -> Result<Step<'a>> {
        let facts = Vec::from_iter(args.iter().map(|&arg| b.fact(arg).clone()));
        let verdict = self.fuses.then(|| fuse::consider(function, &facts, self.options)).flatten();
        let Some(mut verdict) = verdict else {
            return Ok(Step::Inline(Frame::new(function, args.to_vec())?));
        };
        // The body of a function that may fuse is full of ops that would be listed for nothing.
        let fusable = !matches!(&verdict.outcome, Err(d) if d.kind == Decline::Unknown);
        if fusable && any_refused(b, args) {
            return Ok(Step::Blocked);
        }
        let finding = match &mut verdict.outcome {
            Ok(plan) => self.check(function, &facts, plan).unwrap_or_else(|reason| {
                let advice = format!("{reason}. --trust-annotations fuses it unchecked");
                verdict.outcome = Err(Declined::new(Decline::Mismatch, advice));
                Finding::Unchecked(reason)
            }),
            Err(declined) => {
                if fusable && declined.kind != Decline::Fatal && self.is_stub(function, &facts) {
                    declined.kind = Decline::Fatal;
                }
                Finding::unchecked("it was not going to fuse by its annotation")
            }
        };
        if let Finding::Differs(difference) = &finding {
            verdict.outcome = Err(Declined::new(Decline::Mismatch, difference));
        }
        self.decisions.push(verdict.decision(function, Some(b.origin.clone()), finding));
        match verdict.outcome {
            Ok(plan) => self.resources.with_state(b, &plan.state, args, plan.build).map(Step::Done),
            Err(Declined { kind: Decline::Fatal, reason }) => {
                bail!(
                    FusionDeclined,
                    "`{}` must fuse, because its body is only a stub, but {reason}",
                    function.name
                )
            }
            Err(_) => Ok(Step::Inline(Frame::new(function, args.to_vec())?)),
        }
    }
}
