//! The parts of outputs that are joined from several sources, as a detector's pixels and scores are.
//!
//! The louder part would hide all noise of the other, so each is judged alone. To know which element is
//! whose, the nodes behind a join also run on tensors of labels.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;

use super::relations::{Handling, Relations};
use super::values::{Id, Values, activations, is_real};
use crate::ir::interpret::{Interpreter, address};
use crate::ir::operators::{Cast, Concat, Pack, Pairwise, Pool, Reduce, ResizeBilinear, Unary};
use crate::ir::{DType, Effect, Graph, Node, Program, Scaling, Tensor, Value};
use crate::support::diagnostic::{Origin, Result};

#[derive(Default)]
pub struct Parts {
    /// The source node of each label, from 1. The label 0 is for constants.
    pub sources: IndexSet<Origin>,
    /// By the address of each node whose results have labels.
    steps: HashMap<usize, Step>,
    /// The label of each operand of a join that has no parts itself.
    labels: HashMap<Id, usize>,
    /// For each output that has parts, the nodes that only move them there.
    pub tails: Vec<Tail>,
    /// The classes that are casts of integers.
    pub whole: HashSet<Id>,
}

#[derive(Default)]
pub struct Tail {
    /// The classes of their results, and those of the parts.
    pub joined: Vec<Id>,
    pub parts: Vec<Id>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Moves,
    /// Each element is computed from that in its place in this operand.
    Follows(Value),
}

impl Parts {
    pub fn of(program: &Program, values: &Values, relations: &Relations) -> Self {
        let mut parts = Self::default();
        for (&(graph, node), &handling) in values.nodes.iter().zip(&relations.handlings) {
            if node.op.is::<Cast>() && handling == Handling::Joins {
                parts.whole.insert(relations.class_of[values.id(graph, node.outputs[0])]);
            }
        }
        for graph in program.entries.iter().map(|entry| &entry.graph) {
            parts.add(graph, values, |x| relations.class_of[values.id(graph, x)]);
        }
        parts
    }

    fn add(&mut self, graph: &Graph, values: &Values, class: impl Fn(Value) -> Id) {
        let mut producers = HashMap::<Value, (&Node, Step)>::new();
        for node in &graph.nodes {
            let operands = activations(graph, &node.inputs);
            let sources =
                HashSet::<_>::from_iter(operands.clone().map(|x| values.origin(class(x))));
            let joins = is_join(node) && sources.len() > 1;
            if let Some(step) = step(graph, node)
                && (joins || operands.clone().any(|x| producers.contains_key(&x)))
            {
                producers.extend(activations(graph, &node.outputs).map(|y| (y, (node, step))));
            }
        }
        for &output in graph.outputs.iter().filter(|y| producers.contains_key(y)) {
            let (mut tail, mut open, mut seen) =
                (Tail::default(), vec![(output, true)], HashSet::new());
            while let Some((value, is_moved)) = open.pop() {
                let (node, step) = producers[&value];
                let is_moved = is_moved && step == Step::Moves;
                self.steps.insert(address(node), step);
                tail.joined.extend(is_moved.then(|| class(value)));
                for x in activations(graph, &node.inputs) {
                    if producers.contains_key(&x) {
                        open.extend(seen.insert((x, is_moved)).then_some((x, is_moved)));
                    } else if is_join(node) {
                        let (label, _) = self.sources.insert_full(values.origin(class(x)).clone());
                        self.labels.insert(values.id(graph, x), label + 1);
                    }
                    tail.parts.extend((is_moved && is_join(node)).then(|| class(x)));
                }
            }
            self.tails.push(tail);
        }
    }

    /// Adds the labels of the results of `node` to those that are `known`.
    pub fn follow(
        &self,
        (values, graph, node): (&Values, &Graph, &Node),
        operands: &[Option<Tensor>],
        known: &mut HashMap<Id, Tensor>,
    ) -> Result<()> {
        let results = match self.steps.get(&address(node)) {
            None => return Ok(()),
            Some(&Step::Follows(x)) => Vec::from_iter(known.get(&values.id(graph, x)).cloned()),
            Some(Step::Moves) => {
                let labelled = node.inputs.iter().zip(operands).map(|(&x, tensor)| match tensor {
                    Some(tensor) if is_real(graph, x) => {
                        let id = values.id(graph, x);
                        let own = self.labels.get(&id).map_or(0.0, |&label| label as f32);
                        let all = || vec![own; tensor.len() as usize];
                        let uniform = || Tensor::from_f32s(DType::F32, tensor.shape(), all());
                        known.get(&id).cloned().map_or_else(uniform, Ok).map(Some)
                    }
                    _ => Ok(tensor.clone()),
                });
                node.op.eval(labelled.collect::<Result<Vec<_>>>()?, &mut Interpreter::fast())?
            }
        };
        known.extend(node.outputs.iter().map(|&y| values.id(graph, y)).zip(results));
        Ok(())
    }
}

fn is_join(node: &Node) -> bool {
    node.op.is::<Concat>() || node.op.is::<Pack>()
}

fn step(graph: &Graph, node: &Node) -> Option<Step> {
    let op = &node.op;
    let compares = op.is::<Pairwise>() || op.is::<Unary>() || op.is::<Pool>() || op.is::<Reduce>();
    if op.integers().scaling == Scaling::Moves && !compares && !op.is::<ResizeBilinear>() {
        return Some(Step::Moves);
    }
    let [x] = Vec::from_iter(activations(graph, &node.inputs))[..] else { return None };
    (op.effect() == Effect::ELEMENTWISE
        && graph.fact(x).dims() == graph.fact(node.outputs[0]).dims())
    .then_some(Step::Follows(x))
}
