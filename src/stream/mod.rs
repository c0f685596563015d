//! Makes a model over time a streaming one, which takes a few new frames in each call.
//!
//! 1. `request` checks the flags, and pins a sequence to some great length. `prepare` gives its operators plain forms.
//! 2. `flow` finds the values that stream, by the `rule` of each node.
//! 3. `demand` finds the frames of each that a call computes, and those that it keeps.
//! 4. `emit` writes the graph of a call, with each node's `part` and the variables of `state`.
//! 5. After quantization, `interface` lets the app reset those, or makes them inputs and outputs.

mod demand;
mod emit;
mod flow;
mod interface;
mod marks;
mod part;
mod prepare;
mod request;
mod rule;
mod state;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::Range;

use crate::fuse::recurrent::Stepped;
use crate::ir::interpret::Interpreter;
use crate::ir::samples::Call;
use crate::ir::tensor::Stride;
use crate::ir::{Builder, Graph, Program, Tensor, Value, fixed_dims};
use crate::options::{Options, StreamStorage};
use crate::passes::prune::prune;
use crate::passes::rewrite;
use crate::report::{Stream, StreamedInput, StreamedOutput};
use crate::support::diagnostic::{Diagnostic, Result, error};
use demand::Frames;
use flow::{Cause, Flows};
use state::Variable;

pub use request::Request;

/// No hop that is looked for is longer than this.
const MAX_HOP: i64 = 1 << 24;

/// What streaming has done to a program.
#[derive(Clone)]
pub struct Streamed {
    report: Stream,
    variables: Vec<Variable>,
    pub note: Option<String>,
}

/// For a program of one signature, whose shapes are pinned as the `inputs` need.
pub fn stream(
    program: &mut Program,
    inputs: &[StreamedInput],
    storage: StreamStorage,
) -> Result<Streamed> {
    let (entry, is_sequence) = (&mut program.entries[0], inputs[0].window.is_none());
    if is_sequence {
        Stepped::lift(&mut entry.graph)?;
        rewrite(&mut entry.graph, prepare::REWRITES, &|_| true);
    }
    let graph = &entry.graph;
    let place = |input: &StreamedInput| {
        entry.inputs.iter().position(|name| *name == input.name).unwrap_or(0)
    };
    let sources =
        Vec::from_iter(inputs.iter().map(|it| (graph.inputs[place(it)], it.axis, it.hop as i64)));
    let flows = Flows::of(graph, &sources, is_sequence);
    if let Some((node, cause)) = flows.first_stop.filter(|_| is_sequence) {
        return Err(stopped(graph, node, cause, &sources));
    }
    let note = flows.first_stride.and_then(|(node, _)| {
        let (node, least) = (graph.nodes[node].origin.node(), least_hop(graph, &sources, false)?);
        Some(format!("The strides do not divide the hop at `{node}`, so each call computes the rest for the whole window. A multiple of {least} would stream further."))
    });
    let outputs = output_frames(graph, &flows);
    let frames = demand::frames(graph, &flows, &outputs);
    let initial = if is_sequence { HashMap::new() } else { of_silence(graph, &flows, &frames)? };
    let plan =
        emit::Plan { graph, flows: &flows, frames: &frames, initial: &initial, outputs: &outputs };
    let (call, mut variables, first) = emit::emit(&plan, storage == StreamStorage::Variables)?;
    let output = |(name, y): (&String, &Value)| {
        let (flow, (_, frames)) =
            (flows.get(*y).filter(|_| is_sequence)?, outputs.iter().find(|(it, _)| it == y)?);
        Some(StreamedOutput {
            name: name.clone(),
            axis: flow.axis,
            frames: flow.rate as u64,
            delay: -frames.start as u64,
        })
    };
    let outputs = Vec::from_iter(entry.outputs.iter().zip(&graph.outputs).filter_map(output));
    let report = Stream {
        inputs: inputs.to_vec(),
        delay: outputs.first().map_or(0, |output| output.delay),
        outputs,
        state_bytes: 0,
        work: work_of(&call),
        window_work: (!is_sequence).then(|| work_of(graph)),
        states: Vec::new(),
        reset: None,
    };
    entry.graph = call;
    let (mut b, earlier) =
        Builder::reopen(program.initializer.take().unwrap_or_default(), &[], false);
    earlier.into_iter().for_each(|node| b.keep(node));
    first.iter().try_for_each(|variable| variable.assign_initial(&mut b))?;
    program.initializer = Some(b.finish(Vec::new())).filter(|graph| !graph.nodes.is_empty());
    variables.extend(first.into_iter().filter(|variable| &*variable.name == state::CALLS));
    Ok(Streamed { report, variables, note })
}

impl Streamed {
    /// For a program that is quantized if it is to be.
    pub fn finish(&self, program: &mut Program, options: &Options) -> Result<Stream> {
        let mut report = self.report.clone();
        report.state_bytes = interface::state_bytes(&program.entries[0].graph, &self.variables);
        match options.stream_state {
            StreamStorage::Io => report.states = interface::expose(program, &self.variables)?,
            StreamStorage::Variables if options.target.profile().has_signatures => {
                report.reset = Some(interface::add_reset(program)?)
            }
            StreamStorage::Variables => {}
        }
        Ok(report)
    }
}

/// Fails if two programs that were streamed from sequences of different lengths differ, as after a division by the length.
pub fn check_same(one: &Program, other: &Program) -> Result<()> {
    let [mut ours, mut theirs] = [Vec::new(), Vec::new()];
    one.entries[0].graph.walk(&mut |graph, node| ours.push((graph, node)));
    other.entries[0].graph.walk(&mut |graph, node| theirs.push((graph, node)));
    for (at, &(graph, node)) in ours.iter().enumerate() {
        let mut is_same = theirs.get(at).is_some_and(|(_, other)| {
            format!("{:?}", node.op) == format!("{:?}", other.op)
                && node.inputs.len() == other.inputs.len()
        });
        for (x, y) in theirs.get(at).iter().flat_map(|(other, twin)| {
            graph.facts(&node.inputs).iter().zip(other.facts(&twin.inputs).iter())
        }) {
            is_same &= match (x.tensor(), y.tensor()) {
                (Some(x), Some(y)) => x.shape() == y.shape() && x.has_same_elements(y)?,
                (x_is, y_is) => x_is.is_none() && y_is.is_none() && x.may_equal(y),
            };
        }
        if !is_same {
            let error = error!(
                UnsupportedUse,
                "--stream: {} depends on the length of the signal",
                node.origin.op()
            );
            return Err(error.at(&node.origin).with_help(WINDOW_HELP));
        }
    }
    let [ours, theirs] = [one, other].map(|program| program.entries[0].graph.to_string());
    crate::support::diagnostic::ensure!(
        ours == theirs,
        UnsupportedUse,
        "--stream: an output depends on the length of the signal"
    );
    Ok(())
}

const WINDOW_HELP: &str = "pin the axis with --input-shape to stream a window of that length, or cut the model with --outputs";

fn stopped(
    graph: &Graph,
    node: usize,
    cause: Cause,
    sources: &[(Value, usize, i64)],
) -> Diagnostic {
    let origin = &graph.nodes[node].origin;
    match cause {
        Cause::Operator(reason) => {
            error!(UnsupportedUse, "--stream: {} {reason}", origin.op()).with_help(WINDOW_HELP)
        }
        Cause::Stride(factor) => {
            let hop = sources[0].2;
            let least = least_hop(graph, sources, true).unwrap_or(hop * factor);
            let error = error!(
                InvalidOption,
                "--stream: the strides up to this {} do not divide a hop of {hop}",
                origin.op()
            );
            error.with_help(format!(
                "the hops that work are {least}, {}, {} and so on",
                2 * least,
                3 * least
            ))
        }
    }
    .at(origin)
}

/// Of the first input, the least that all strides divide, with the others' in proportion.
fn least_hop(graph: &Graph, sources: &[(Value, usize, i64)], is_sequence: bool) -> Option<i64> {
    let common = sources.iter().fold(0, |common, &(.., hop)| num_integer::gcd(hop, common));
    let mut sources = Vec::from_iter(sources.iter().map(|&(x, axis, hop)| (x, axis, hop / common)));
    while let Some((_, factor)) = Flows::of(graph, &sources, is_sequence).first_stride {
        sources.iter_mut().for_each(|(.., hop)| *hop *= factor);
        let fits = |&(x, axis, hop): &(Value, usize, i64)| {
            Some(hop) <= graph.fact(x).dims()[axis].fixed().min(Some(MAX_HOP))
        };
        sources.iter().all(fits).then_some(())?;
    }
    Some(sources[0].2)
}

/// A window's outputs are whole. Those of a sequence are all late by the same time.
fn output_frames(graph: &Graph, flows: &Flows) -> Vec<(Value, Range<i64>)> {
    let streamed = Vec::from_iter(graph.outputs.iter().filter_map(|&y| Some((y, flows.get(y)?))));
    let frames = |&(y, own): &(Value, &flow::Flow)| {
        let delays = streamed.iter().map(|(_, other)| {
            ((other.rate - other.steady.end).max(0) as u64 * own.rate as u64)
                .div_ceil(other.rate as u64)
        });
        let delay = delays.max().unwrap_or(0) as i64;
        (y, if flows.is_sequence { -delay..own.rate - delay } else { 0..own.length })
    };
    streamed.iter().map(frames).collect()
}

/// What each value keeps after a window of zeros.
fn of_silence(
    graph: &Graph,
    flows: &Flows,
    frames: &HashMap<Value, Frames>,
) -> Result<HashMap<Value, Tensor>> {
    let mut silent = graph.clone();
    silent.outputs =
        frames.iter().filter(|(_, frames)| !frames.kept.is_empty()).map(|(&y, _)| y).collect();
    silent.nodes.retain(|node| node.op.is_pure());
    prune(&mut silent);
    let zeros = graph.facts(&graph.inputs).iter().map(|fact| {
        let sizes = Vec::from_iter(fact.dims().iter().map(|dim| dim.fixed().unwrap_or(1)));
        Tensor::zeros(fact.dtype, &sizes)
    });
    let results =
        Interpreter::reproducible(Call::BUDGET).run(&silent, zeros.collect::<Result<_>>()?)?;
    let kept = silent.outputs.iter().zip(results).filter_map(|(&y, whole)| {
        let (flow, kept) = (flows.get(y)?, &frames[&y].kept);
        fixed_dims(graph.fact(y).dims())?;
        let range = Stride { start: kept.start + flow.rate, count: kept.end - kept.start, step: 1 };
        Some(whole.slice_axis(flow.axis, range).map(|tensor| (y, tensor)))
    });
    kept.collect()
}

/// A loop counts as one of its steps. What gives the initial values does not count.
fn work_of(graph: &Graph) -> u64 {
    let of_node = |node: &crate::ir::Node| {
        let inner = node
            .op
            .subgraphs()
            .filter(|_| !node.op.is::<crate::ir::operators::If>() || !node.has_effect());
        graph.work(node).total() as u64 + inner.map(work_of).sum::<u64>()
    };
    graph.nodes.iter().map(of_node).sum()
}
