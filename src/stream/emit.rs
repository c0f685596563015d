//! Writes the graph of one call.

use std::collections::HashMap;
use std::ops::Range;

use super::demand::Frames;
use super::flow::{Flow, Flows};
use super::marks::marks;
use super::part::{Part, fill};
use super::rule::{Kind, Rule};
use super::state::{State, Variable, assign};
use crate::fuse::recurrent::Stepped;
use crate::ir::build::{Arithmetic, Fills, Joins, Pads, Reshapes, Slices};
use crate::ir::operators::{Pool, Pooling};
use crate::ir::{Builder, Copier, DType, Dim, Fact, Graph, Node, Tensor, Value, fixed_dims};
use crate::passes::prune::prune;
use crate::support::diagnostic::{Result, error};

/// All that is known of a graph before it is written.
pub struct Plan<'a> {
    pub graph: &'a Graph,
    pub flows: &'a Flows,
    pub frames: &'a HashMap<Value, Frames>,
    /// What a value keeps before the first call, if that is not zeros.
    pub initial: &'a HashMap<Value, Tensor>,
    /// The frames of each output that streams.
    pub outputs: &'a [(Value, Range<i64>)],
}

struct Emitter<'a> {
    plan: &'a Plan<'a>,
    b: Builder,
    copier: Copier<'a>,
    state: State,
    marks: HashMap<Value, &'a Node>,
    /// For each value that streams, tensors with some of its frames, in ascending order.
    pieces: HashMap<Value, Vec<(Range<i64>, Value)>>,
}

/// Gives the graph, all of its variables, and those of them that an initializer must fill.
pub fn emit(plan: &Plan, resets_itself: bool) -> Result<(Graph, Vec<Variable>, Vec<Variable>)> {
    let (graph, flows) = (plan.graph, plan.flows);
    let facts = graph.inputs.iter().map(|&x| match flows.get(x) {
        Some(flow) => with_frames(graph.fact(x), flow, flow.rate),
        None => graph.fact(x).clone(),
    });
    let (mut b, inputs) = Builder::default().subgraph(&Vec::from_iter(facts))?;
    b.origin = graph.nodes.first().map(|node| node.origin.clone()).unwrap_or_default();
    let state = State::start(&mut b, resets_itself)?;
    let (copier, marks) = (Copier::new(graph), marks(graph));
    let mut e = Emitter { plan, b, copier, state, marks, pieces: HashMap::new() };
    for (&old, new) in graph.inputs.iter().zip(inputs) {
        match flows.get(old) {
            Some(flow) => {
                e.remember(old, vec![(flow.steady.end - flow.rate..flow.steady.end, new)])?
            }
            None => e.copier.bind(&e.b, old, new),
        }
    }
    for (node, rule) in graph.nodes.iter().zip(&flows.rules) {
        e.b.origin = node.origin.clone();
        let written = match rule {
            Some(rule) => e.stream(node, rule),
            None => e.copy(node),
        };
        written.map_err(|error| error.at(&node.origin))?;
    }
    let output = |&y: &Value| match plan.outputs.iter().find(|(streamed, _)| *streamed == y) {
        Some((_, frames)) => e.fetch(y, frames.clone()),
        None => Ok(e.copier.value(&mut e.b, y)),
    };
    let outputs = graph.outputs.iter().map(output).collect::<Result<_>>()?;
    let (mut graph, first) = e.state.finish(e.b, outputs)?;
    prune(&mut graph);
    Ok((graph, e.state.variables, first))
}

fn with_frames(fact: &Fact, flow: &Flow, count: i64) -> Fact {
    let mut shape = fact.dims().to_vec();
    shape[flow.axis] = Dim::Fixed(count);
    Fact::new(fact.dtype, shape)
}

impl<'a> Emitter<'a> {
    fn flow(&self, value: Value) -> Result<&'a Flow> {
        self.plan.flows.get(value).ok_or_else(|| error!(UnsupportedUse, "a value does not stream"))
    }

    fn zeros(&self, value: Value, count: i64) -> Result<Tensor> {
        let fact = with_frames(self.plan.graph.fact(value), self.flow(value)?, count);
        Tensor::zeros(fact.dtype, &fixed_dims(fact.dims()).unwrap_or_default())
    }

    /// Gives `x`, which holds frames of `value`, the trained range of that.
    fn marked(&mut self, value: Value, x: Value) -> Result<Value> {
        let Some(&mark) = self.marks.get(&value) else { return Ok(x) };
        let mut inputs = self.copier.values(&mut self.b, &mark.inputs[1..]);
        inputs.insert(0, x);
        self.b.push(mark.op.clone(), &inputs)
    }

    fn joined(&mut self, value: Value, parts: &[Value]) -> Result<Value> {
        let whole = self.b.concat(parts, self.flow(value)?.axis)?;
        if parts.len() > 1 { self.marked(value, whole) } else { Ok(whole) }
    }

    /// Takes the frames of a value that were computed, and puts the kept ones in front of the last of those.
    fn remember(&mut self, value: Value, mut pieces: Vec<(Range<i64>, Value)>) -> Result<()> {
        let (flow, kept) = (self.flow(value)?, self.plan.frames[&value].kept.clone());
        if let Some((frames, newest)) = pieces.last_mut().filter(|_| !kept.is_empty()) {
            let count = kept.end - kept.start;
            let initial = self
                .plan
                .initial
                .get(&value)
                .cloned()
                .map_or_else(|| self.zeros(value, count), Ok)?;
            let (name, past) = self.state.add(&mut self.b, &initial)?;
            let past = self.marked(value, past)?;
            (frames.start, *newest) = (kept.start, self.joined(value, &[past, *newest])?);
            let next = self.b.slice_axis(*newest, flow.axis, flow.rate, Some(flow.rate + count))?;
            assign(&mut self.b, &name, next)?;
        }
        self.pieces.insert(value, pieces);
        Ok(())
    }

    fn fetch(&mut self, value: Value, wanted: Range<i64>) -> Result<Value> {
        let (axis, mut parts) = (self.flow(value)?.axis, Vec::new());
        for (frames, piece) in &self.pieces[&value] {
            let [start, end] = [wanted.start.max(frames.start), wanted.end.min(frames.end)]
                .map(|at| at - frames.start);
            if start < end {
                parts.push(self.b.slice_axis(*piece, axis, start, Some(end))?);
            }
        }
        self.joined(value, &parts)
    }

    /// Like [`Self::fetch`], with `fill` or zeros where the frames lie outside the signal.
    fn fetch_padded(
        &mut self,
        value: Value,
        wanted: Range<i64>,
        fill: Option<Value>,
    ) -> Result<Value> {
        let (flow, count) = (self.flow(value)?, wanted.end - wanted.start);
        if self.plan.flows.is_sequence {
            let x = self.fetch(value, wanted.clone())?;
            if wanted.start >= 0 || flow.starts_from_zeros && fill.is_none() {
                return Ok(x);
            }
            let has_started = self.has_started(value, wanted)?;
            let own_fill = fill.map_or_else(|| self.b.scalar_like(x, 0.0), Ok)?;
            let padded = self.b.select(has_started, x, own_fill)?;
            return if fill.is_none() { self.marked(value, padded) } else { Ok(padded) };
        }
        let inside = wanted.start.max(0)..wanted.end.min(flow.length);
        if inside.is_empty() {
            let zeros = self.zeros(value, count).map(|zeros| self.b.constant(zeros))?;
            return fill.map_or(Ok(zeros), |fill| self.b.broadcast_like(fill, zeros));
        }
        let x = self.fetch(value, inside.clone())?;
        let mut border = vec![[0; 2]; self.b.rank(x)];
        border[flow.axis] = [inside.start - wanted.start, wanted.end - inside.end];
        let padded = self.b.pad(x, &border, fill)?;
        if padded != x && fill.is_none() { self.marked(value, padded) } else { Ok(padded) }
    }

    /// It broadcasts to those frames of a sequence.
    fn has_started(&mut self, value: Value, frames: Range<i64>) -> Result<Value> {
        let flow = self.flow(value)?;
        let flags = self.state.has_started(&mut self.b, frames, flow.rate)?;
        self.b.vector_on_axis(flags, flow.axis, self.plan.graph.fact(value).dims().len())
    }

    /// 1 for each of the `frames` that lies inside the signal and 0 for the others, if there are any.
    fn present(&mut self, value: Value, frames: Range<i64>) -> Result<Option<Value>> {
        let (flow, rank) = (self.flow(value)?, self.plan.graph.fact(value).dims().len());
        if frames.start >= 0 && frames.end <= flow.length {
            return Ok(None);
        }
        if self.plan.flows.is_sequence {
            let has_started = self.has_started(value, frames)?;
            let [one, zero] = [self.b.scalar(DType::F32, 1.0)?, self.b.scalar(DType::F32, 0.0)?];
            return self.b.select(has_started, one, zero).map(Some);
        }
        let flags = frames.clone().map(|frame| f64::from((0..flow.length).contains(&frame)));
        let flags =
            self.b.constant(Tensor::from_floats(DType::F32, &[frames.end - frames.start], flags)?);
        self.b.vector_on_axis(flags, flow.axis, rank).map(Some)
    }

    /// A node that does not stream gets all frames of its operands.
    fn copy(&mut self, node: &Node) -> Result<()> {
        for (x, flow) in node.operands().filter_map(|x| Some((x, self.plan.flows.get(x)?))) {
            let whole = self.fetch(x, 0..flow.length)?;
            self.copier.bind(&self.b, x, whole);
        }
        let Some(stepped) = node.op.get::<Stepped>() else {
            return self.copier.copy(&mut self.b, node);
        };
        let inputs = self.copier.values(&mut self.b, &node.inputs);
        for (&old, new) in node.outputs.iter().zip(stepped.emit(&mut self.b, &inputs)?) {
            self.copier.bind(&self.b, old, new);
        }
        Ok(())
    }

    fn stream(&mut self, node: &Node, rule: &Rule) -> Result<()> {
        let mut pieces = vec![Vec::new(); node.outputs.len()];
        for frames in &self.plan.frames[&node.outputs[0]].computed {
            let blocks = rule.blocks(frames);
            for (own, y) in pieces.iter_mut().zip(self.compute(node, rule, blocks.clone())?) {
                own.push((blocks.start * rule.block..blocks.end * rule.block, y));
            }
        }
        let results =
            node.outputs.iter().zip(pieces).filter(|(y, _)| self.plan.flows.get(**y).is_some());
        results.into_iter().try_for_each(|(&y, pieces)| self.remember(y, pieces))
    }

    fn compute(&mut self, node: &Node, rule: &Rule, blocks: Range<i64>) -> Result<Vec<Value>> {
        let (graph, flows, first) = (self.plan.graph, self.plan.flows, rule.followers[0]);
        let given = |&x: &Value| {
            if flows.get(x).is_some() { Value::ABSENT } else { self.copier.value(&mut self.b, x) }
        };
        let mut inputs = Vec::from_iter(node.inputs.iter().map(given));
        for &[slot, axis] in &rule.constants {
            inputs[slot] =
                self.b.slice_axis(inputs[slot], axis, 0, Some(blocks.end - blocks.start))?;
        }
        let fill = fill(&mut self.b, node, &inputs)?;
        for follower in &rule.followers {
            let (x, needed) = (node.inputs[follower.slot], follower.span.needed(&blocks));
            // In a sequence, only padding lets a frame of the signal read one from before it.
            inputs[follower.slot] = match flows.is_sequence && follower.span.before <= 0 {
                true => self.fetch(x, needed)?,
                false => self.fetch_padded(x, needed, fill)?,
            };
        }
        let x = node.inputs[first.slot];
        let is_average = matches!(node.op.get(), Some(Pool { kind: Pooling::Average, .. }));
        let counts = is_average && (!flows.is_sequence || first.span.before > 0);
        let present = if counts { self.present(x, first.span.needed(&blocks))? } else { None };
        let part = Part { graph, node, rule, inputs, axis: self.flow(x)?.axis, blocks };
        if rule.has_memory() { self.with_memory(part) } else { part.compute(&mut self.b, present) }
    }

    /// A recurrent layer or a running sum goes on from where the last call left it.
    fn with_memory(&mut self, mut part: Part) -> Result<Vec<Value>> {
        let (node, rate) = (part.node, part.blocks.end - part.blocks.start);
        // So many calls pass before the signal's first frame arrives here.
        let idle = -part.blocks.start / rate;
        let resume = |e: &mut Self, first: Value, zeros: Tensor| -> Result<_> {
            let known =
                e.b.tensor(first)
                    .filter(|_| idle == 0)
                    .map(|it| it.broadcast(zeros.shape()))
                    .transpose()?;
            let (name, last) = e.state.add(&mut e.b, known.as_ref().unwrap_or(&zeros))?;
            if known.is_some() {
                return Ok((name, last));
            }
            let is_running = e.state.is_past(&mut e.b, idle, zeros.shape().len())?;
            Ok((name, e.b.select(is_running, last, first)?))
        };
        let Kind::Recurrent(states) = &part.rule.kind else {
            let (axis, zeros) = (part.axis, self.zeros(node.outputs[0], 1)?);
            let zero = self.b.scalar(zeros.dtype(), 0.0)?;
            let (name, before) = resume(self, zero, zeros)?;
            let sums = part.compute(&mut self.b, None)?[0];
            let sums = self.b.add(sums, before)?;
            let last = self.b.slice_axis(sums, axis, rate - 1, None)?;
            return assign(&mut self.b, &name, last).map(|()| vec![sums]);
        };
        let mut names = Vec::new();
        for &[slot, result] in states {
            let fact = part.graph.fact(node.outputs[result]);
            let zeros = Tensor::zeros(fact.dtype, &fixed_dims(fact.dims()).unwrap_or_default())?;
            let (name, value) = resume(self, part.inputs[slot], zeros)?;
            part.inputs[slot] = value;
            names.push((name, result));
        }
        let results = match node.op.get::<Stepped>() {
            Some(stepped) => stepped.emit(&mut self.b, &part.inputs)?,
            None => part.compute(&mut self.b, None)?,
        };
        names.iter().try_for_each(|(name, result)| assign(&mut self.b, name, results[*result]))?;
        Ok(results)
    }
}
