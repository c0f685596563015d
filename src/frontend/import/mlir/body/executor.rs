//! The `tf_executor` dialect, which spells out a GraphDef's control edges and TF1 control flow.

use std::mem::{replace, take};

use super::values::{Value, split};
use super::{Translated, Walk};
use crate::frontend::import::graph::new_node;
use crate::frontend::import::mlir::derived;
use crate::frontend::import::mlir::fault::fault;
use crate::frontend::import::mlir::syntax::{Operation, Region};
use crate::ir::source::{Attrs, Edge, Name, Node};

impl<'a> Walk<'_, '_, 'a> {
    /// Of a graph's nodes, only those run that its `fetch` needs.
    pub(super) fn executor_graph(&mut self, op: &Operation<'a>) -> Translated<'a> {
        let (results, targets) = split(self.block(only_region(op)?, Vec::new())?);
        self.frame.graph.targets.extend(targets);
        Ok(results.into_iter().map(Value::Data).collect())
    }

    /// An island runs whole or not at all, after its control operands. Its last result is a token.
    pub(super) fn island(&mut self, op: &Operation<'a>) -> Translated<'a> {
        let region = only_region(op)?;
        let name = Name::from(op.results.first().map_or("island", |(name, _)| name));
        let wrapped = region.ops.first().filter(|_| op.wraps);
        let mut controls = split(self.operands(op)?).1;
        if !controls.is_empty() && wrapped.is_none_or(|wrapped| !wrapped.regions.is_empty()) {
            controls = vec![self.join(&name, controls)];
        }

        let first = self.frame.graph.nodes.len();
        let outer_controls = replace(&mut self.frame.waits_for, controls);
        let outer_name = self.frame.island.replace(name.clone());
        let targets = take(&mut self.frame.graph.targets);
        let mut results = match wrapped {
            Some(wrapped) => self.operation(wrapped)?,
            None => self.block(region, Vec::new())?,
        };
        let mut done = first;
        if self.frame.graph.nodes.len() != first + 1 || results != self.results_of(first) {
            let (edges, mut controls) = split(results);
            controls.extend(first..self.frame.graph.nodes.len());
            done = self.join(&name, controls);
            results = edges.into_iter().map(|edge| self.after(&name, done, edge)).collect();
        }
        (self.frame.waits_for, self.frame.island) = (outer_controls, outer_name);
        self.frame.graph.targets = targets;
        results.push(Value::Token(done));
        Ok(results)
    }

    /// Switch, Merge, Enter and their kin.
    pub(super) fn executor_op(&mut self, name: &str, op: &Operation<'a>) -> Translated<'a> {
        let (inputs, controls) = split(self.operands(op)?);
        // A NextIteration is written in two halves, so that the text has no cycle.
        let (kind, tokens) = match name {
            "NextIteration.Source" => ("NextIteration", 2),
            "NextIteration.Sink" => return self.close_loop(op, inputs, &controls),
            _ => (name, 1),
        };
        let mut attrs = self.symbols.attrs(&op.attrs)?;
        derived::restore(kind, &[], &op.result_types, &mut attrs);
        let node = self.push(self.node(op, kind, inputs, attrs), controls);
        Ok([self.results_of(node), vec![Value::Token(node); tokens]].concat())
    }

    fn close_loop(
        &mut self,
        sink: &Operation<'a>,
        inputs: Vec<Edge>,
        tokens: &[usize],
    ) -> Translated<'a> {
        let graph = &mut self.frame.graph;
        let is_open = |node: &Node| &*node.op == "NextIteration" && node.inputs.is_empty();
        match tokens.split_first() {
            Some((&source, controls)) if is_open(&graph.nodes[source]) => {
                graph.nodes[source].inputs = inputs;
                graph.controls[source].extend(controls);
                Ok(Vec::new())
            }
            _ => Err(fault!(sink.span, InvalidModel, "this sink has no source of its own")),
        }
    }

    /// A node that waits for all of `controls`.
    fn join(&mut self, name: &Name, controls: Vec<usize>) -> usize {
        self.push(new_node(name.clone(), "NoOp", Vec::new(), Attrs::default()), controls)
    }

    /// The value of `edge`, once the node `done` has run.
    fn after(&mut self, name: &Name, done: usize, edge: Edge) -> Value {
        let copy = new_node(name.clone(), "Identity", vec![edge], Attrs::default());
        let copy = Node { results: vec![self.frame.fact(edge).clone()], ..copy };
        Value::Data(Edge::Result { node: self.push(copy, vec![done]), output: 0 })
    }
}

fn only_region<'o, 'a>(op: &'o Operation<'a>) -> Translated<'a, &'o Region<'a>> {
    match &op.regions[..] {
        [region] => Ok(region),
        _ => Err(fault!(op.span, InvalidModel, "this op must have one region")),
    }
}
