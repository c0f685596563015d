//! A builder on a finished graph, which `crate::passes` hands that graph's nodes one by one.

use super::{Builder, Rewriting};
use crate::ir::{Fact, Graph, Node, Op, Rewrite, Value};
use crate::support::diagnostic::Result;

/// How many optional rules may follow one another on one node.
const MAX_OPTIONAL_DEPTH: usize = 8;

impl Builder {
    /// A builder that has the values of `graph` but none of its nodes, and those nodes.
    pub fn reopen(
        mut graph: Graph,
        rewrites: &'static [Rewrite],
        are_optional: bool,
    ) -> (Self, Vec<Node>) {
        let nodes = std::mem::take(&mut graph.nodes);
        graph.nodes.reserve(nodes.len());
        let producers = vec![None; graph.value_count()];
        let rewriting = Rewriting { rewrites, are_optional, ..Rewriting::default() };
        let mut b = Self { graph, producers, rewriting, unindexed: true, ..Self::default() };
        b.graph.inputs.clone().into_iter().for_each(|input| b.note_input(input));
        (b, nodes)
    }

    /// What the first rewrite that applies gives for one of those nodes.
    pub fn replacement_of(&mut self, node: &Node) -> Result<Option<Vec<Value>>> {
        let results = self.graph.results(node);
        self.origin = node.origin.clone();
        self.replacement(self.rewriting.rewrites, &node.op, &node.inputs, &results)
    }

    /// Adds a node as it is, such as one of those.
    pub fn keep(&mut self, node: Node) {
        node.outputs.iter().for_each(|&output| self.note_symbols(output));
        self.append(node);
    }

    /// As far as it has been built.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn fact_mut(&mut self, value: Value) -> &mut Fact {
        self.graph.fact_mut(value)
    }

    /// For an optional rule: adds a pure node, or whatever the first rule that applies makes of it.
    pub fn emit(&mut self, op: impl Into<Op>, inputs: &[Value], result: Fact) -> Result<Value> {
        let Rewriting { rewrites, depth, .. } = self.rewriting;
        let rules = if depth < MAX_OPTIONAL_DEPTH { rewrites } else { &[] };
        Ok(self.offer(rules, op.into(), inputs, vec![result])?[0])
    }

    /// Adds a twin of the node that computes `value`. Its operands are the same, twins, or constants.
    pub fn amend(&mut self, value: Value, op: Op, inputs: &[Value]) -> Result<Value> {
        let own = self.origin.clone();
        if let Some(layer) = self.producer(value) {
            self.origin = own.clone().merged_into(&layer.origin);
        }
        let twin = self.copy(op, inputs, vec![self.fact(value).without_value()]);
        self.origin = own;
        let twin = twin?[0];
        self.rewriting.amended.push([value, twin]);
        Ok(twin)
    }
}
