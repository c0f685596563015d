//! Which values stream, how fast, and which of their frames a call can compute.
//!
//! Frames are numbered as the source has them: in the window, or in the signal at the first call. With each call
//! they move on by the value's rate.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::rule::{Kind, Reason, Rule};
use crate::ir::operators::{AssignVariable, Pad};
use crate::ir::{Graph, Node, Value};

/// Stands for a sequence's start, which the frames leave ever further behind.
const LONG_AGO: i64 = -1 << 40;

#[derive(Clone)]
pub struct Flow {
    pub axis: usize,
    /// The new frames in each call.
    pub rate: i64,
    /// In the source.
    pub length: i64,
    /// The frames that are known, and that will be the same when they have moved on. In a window, those before
    /// and after them depend on its edges.
    pub steady: Range<i64>,
    /// In a sequence, whether the frames before the signal's start are zeros. Otherwise they mean nothing.
    pub starts_from_zeros: bool,
}

/// Why a node does not stream.
#[derive(Clone, Copy)]
pub enum Cause {
    Operator(Reason),
    /// The hops would have to be so many times as long.
    Stride(i64),
}

pub struct Flows {
    pub is_sequence: bool,
    values: HashMap<Value, Flow>,
    /// For each node, if it streams.
    pub rules: Vec<Option<Rule>>,
    /// The first node that reads a stream and does not stream itself, and the first of those that a stride stops.
    pub first_stop: Option<(usize, Cause)>,
    pub first_stride: Option<(usize, i64)>,
}

impl Flows {
    /// `inputs` has the axis and the hop of each input that streams.
    pub fn of(graph: &Graph, inputs: &[(Value, usize, i64)], is_sequence: bool) -> Self {
        let (values, rules) = Default::default();
        let mut flows = Self { is_sequence, values, rules, first_stop: None, first_stride: None };
        let mut hops = 0;
        for &(x, axis, rate) in inputs {
            let length = graph.fact(x).dims()[axis].fixed().unwrap_or(0);
            let steady = if is_sequence { LONG_AGO..rate } else { 0..length };
            flows.values.insert(x, Flow { axis, rate, length, steady, starts_from_zeros: true });
            hops = length / rate;
        }
        // These may differ from call to call, so nothing that is computed from them can be kept in a window.
        let mut varying = HashSet::<Value>::from_iter(graph.inputs.iter().copied());
        let uses = graph.use_counts();
        for (index, node) in graph.nodes.iter().enumerate() {
            let mut rule = None;
            if node.operands().any(|x| flows.values.contains_key(&x)) {
                let is_given = |x: Value| varying.contains(&x) && !flows.values.contains_key(&x);
                let found = match is_sequence || !node.operands().any(is_given) {
                    true => flows.follow(graph, node, hops, &uses),
                    false => Err(Cause::Operator("reads what each call gives anew")),
                };
                if let Err(cause) = found {
                    flows.first_stop.get_or_insert((index, cause));
                }
                if let Err(Cause::Stride(factor)) = found {
                    flows.first_stride.get_or_insert((index, factor));
                }
                rule = found.ok();
            }
            if !node.op.is_pure() || node.operands().any(|x| varying.contains(&x)) {
                varying.extend(&node.outputs);
            }
            flows.rules.push(rule);
        }
        flows
    }

    pub fn get(&self, value: Value) -> Option<&Flow> {
        self.values.get(&value)
    }

    /// Gives the node's results their flows. A sequence is pinned to so many `hops`.
    fn follow(
        &mut self,
        graph: &Graph,
        node: &Node,
        hops: i64,
        uses: &[u32],
    ) -> Result<Rule, Cause> {
        if node.op.is::<AssignVariable>() {
            return Err(Cause::Operator("keeps state of its own, so the model streams already"));
        }
        let rule =
            Rule::of(graph, node, &|x| Some(self.values.get(&x)?.axis)).map_err(Cause::Operator)?;
        let is_read = |(y, axis): (&Value, &Option<usize>)| axis.is_none() && uses[y.index()] > 0;
        if rule.has_memory() && !self.is_sequence
            || node.outputs.iter().zip(&rule.axes).any(is_read)
        {
            return Err(Cause::Operator("gives its last state, which needs the whole signal"));
        }
        let (mut rates, mut steady, mut starts_from_zeros) =
            (HashSet::new(), LONG_AGO..i64::MAX, true);
        for follower in &rule.followers {
            let (flow, span) = (&self.values[&node.inputs[follower.slot]], follower.span);
            if flow.rate % span.stride != 0 {
                return Err(Cause::Stride(span.stride / num_integer::gcd(flow.rate, span.stride)));
            }
            let blocks = span.within(&flow.steady);
            rates.insert(flow.rate / span.stride * rule.block);
            let start = if self.is_sequence { LONG_AGO } else { blocks.start * rule.block };
            steady = steady.start.max(start)..steady.end.min(blocks.end * rule.block);
            let is_zero_pad = rule.kind == Kind::Pad && node.inputs.len() <= Pad::FILL;
            starts_from_zeros &= match rule.kind {
                Kind::Pad => is_zero_pad && (span.before > 0 || flow.starts_from_zeros),
                _ => flow.starts_from_zeros && span.before == 0 && span.extent <= span.stride,
            };
        }
        let Ok([rate]) = <[i64; 1]>::try_from(Vec::from_iter(rates)) else {
            return Err(Cause::Operator("joins signals whose hops do not agree"));
        };
        let (first, axis) = (node.outputs[0], rule.axes[0].unwrap_or(0));
        let length = graph.fact(first).dims()[axis].fixed().unwrap_or(0);
        if !self.is_sequence {
            steady = steady.start.max(0)..steady.end.min(length / rule.block * rule.block);
            if steady.is_empty() {
                return Err(Cause::Operator("depends on the window's edges throughout"));
            }
        } else if 2 * length < hops * rate {
            return Err(Cause::Operator("keeps only some frames of the signal"));
        } else if !rule.only_moves() {
            // No frame is computed ahead of the first call, and a recurrent layer starts with a call.
            steady.end = steady.end.min(rate);
            steady.end -= if rule.has_memory() { steady.end.rem_euclid(rate) } else { 0 };
            starts_from_zeros = steady.end == rate;
        }
        for (&y, axis) in node.outputs.iter().zip(&rule.axes) {
            let flow = |&axis: &usize| Flow {
                axis,
                rate,
                length,
                steady: steady.clone(),
                starts_from_zeros,
            };
            self.values.extend(axis.as_ref().map(|axis| (y, flow(axis))));
        }
        Ok(rule)
    }
}
